/* The default destination of log records, for a `log_sink` that only decorates or copies them. */
#ifndef MOONSTAGE_LOG_H
#define MOONSTAGE_LOG_H

#include "moonstage.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Only from a `log_sink`. Copies one record to the bounded queue for stderr, and never blocks. */
MS_API void ms_log_to_stderr(const char *text, size_t size);

#ifdef __cplusplus
}
#endif
#endif
