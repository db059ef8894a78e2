/* Threads for system calls that may block indefinitely, which the process never joins. */
#ifndef MS_BASE_THREAD_H
#define MS_BASE_THREAD_H

#include "base/base.h"

/* Runs `run(context)` on a new detached thread that receives no process-directed signal.
 * Returns 0 or an errno value. */
int ms__start_detached_thread(void *(*run)(void *context), void *context);

#endif
