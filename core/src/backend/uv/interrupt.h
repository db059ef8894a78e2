/* Interrupting the handler that a worker thread is running, with SIGURG.
 *
 * A signal sent from another thread can arrive during a blocking system call, and poll, nanosleep
 * and sockets with timeouts then fail with EINTR despite SA_RESTART. So the signal comes from a
 * timer on the worker's own CPU-time clock. Linux expires such a timer only while the thread runs,
 * and raises its signal on the return to user mode, when no system call is in progress. */
#ifndef MS_BACKEND_UV_INTERRUPT_H
#define MS_BACKEND_UV_INTERRUPT_H

#include "backend/uv/platform.h"

/* Called by the worker's thread, before it runs any domain and after it has run its last. */
void ms__interrupt_open(ms__worker *worker);
void ms__interrupt_close(ms__worker *worker);

/* Makes the thread call its engine's `interrupt` at the next scheduler tick during which it runs.
 * The caller holds the pool's lock, and has observed a current domain in `worker`. */
void ms__interrupt_request(ms__worker *worker);

#endif
