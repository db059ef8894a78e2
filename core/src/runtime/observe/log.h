/* The core's logging functions. */
#ifndef MS_RUNTIME_OBSERVE_LOG_H
#define MS_RUNTIME_OBSERVE_LOG_H

#include "runtime/system.h"

/* Records that share `dedup_key` count as repeats of each other. */
void ms__log(ms_domain *domain, ms_log_level level, ms_id actor, uint64_t dedup_key,
             const char *text, size_t size);
void ms__logf(ms_domain *domain, ms_log_level level, ms_id actor, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
/* Writes the pending counts of suppressed repeats. */
void ms__log_flush(ms_system *system);

#endif
