/* The event stream, cluster-wide topics and the log. moonstage.h states the conventions. */
#ifndef MOONSTAGE_EVENTS_H
#define MOONSTAGE_EVENTS_H

#include "system.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Topics that the system publishes itself. */
#define MS_TOPIC_DEAD_LETTER "dead_letter"
#define MS_TOPIC_FAILURE "failure"
#define MS_TOPIC_LOG "log"
/* While tracing is on, each message that an actor receives is published here, as three strings: the
 * actor's path, "tell" or "ask", and a description of the values. Any thread may switch it. */
#define MS_TOPIC_TRACE "$trace"
MS_API void ms_trace(ms_system *system, bool on);

/* Subscribes the current actor, until it restarts or stops. */
MS_API int ms_subscribe(ms_domain *domain, const char *topic, size_t size);
MS_API void ms_unsubscribe(ms_domain *domain, const char *topic, size_t size);
/* Sends a copy to each subscriber of the topic that is the first value. Results as for ms_send. */
MS_API int ms_publish(ms_domain *domain, ms_msg *msg);

/* The same three functions for cluster-wide topics, which have a separate namespace. */
MS_API int ms_topic_subscribe(ms_domain *domain, const char *topic, size_t size);
MS_API void ms_topic_unsubscribe(ms_domain *domain, const char *topic, size_t size);
MS_API int ms_topic_publish(ms_domain *domain, ms_msg *msg);

MS_API bool ms_log_enabled(const ms_system *system, ms_log_level level);
MS_API void ms_log_set_level(ms_system *system, ms_log_level level);
/* Logs under the path of `actor`, which may be 0. Repeats are counted instead of written. */
MS_API void ms_log(ms_domain *domain, ms_log_level level, ms_id actor, const char *text,
                   size_t size);

#ifdef __cplusplus
}
#endif
#endif
