/* The core's functions on the I/O loop. They are called under the loop's lock unless noted. */
#ifndef MS_RUNTIME_EVENT_LOOP_H
#define MS_RUNTIME_EVENT_LOOP_H

#include "runtime/system.h"

/* Flushes the messages and the cluster output that callbacks and senders have queued. */
void ms__loop_run_pending(ms_system *system);
void ms__loop_close(ms_system *system);
/* Under any lock or none. Flushes the cluster's output, unless another thread holds the loop's
 * lock. */
void ms__loop_try_flush(ms_system *system);

extern thread_local bool ms__holds_loop __attribute__((tls_model("initial-exec")));

#endif
