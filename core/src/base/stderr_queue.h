/* The process's bounded queue of log records for stderr.
 *
 * While stderr accepts data, the thread that logs writes its own record, so the record is out when
 * the call returns. Otherwise a background thread writes. A full queue drops new records, and a
 * later record reports their count. The queue is flushed at exit, within a deadline. */
#ifndef MS_BASE_STDERR_QUEUE_H
#define MS_BASE_STDERR_QUEUE_H

#include "base/base.h"

/* Any thread, under any lock. Copies `record`, and performs no I/O.
 * ms__stderr_dispatch must follow. */
void ms__stderr_enqueue(const char *record, size_t size);

/* Any thread. Starts writing the queued records. If `may_wait`, it also waits for them, but only
 * while stderr makes progress; otherwise it performs no I/O and returns immediately. */
void ms__stderr_dispatch(bool may_wait);

#endif
