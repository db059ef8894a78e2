/* The local event stream, and the reporting of dead letters. */
#ifndef MS_RUNTIME_OBSERVE_EVENT_STREAM_H
#define MS_RUNTIME_OBSERVE_EVENT_STREAM_H

#include "runtime/system.h"

/* Disposes of an undeliverable message: fails its ask, and counts, logs and publishes it. */
void ms__report_dead_letter(ms_domain *domain, ms_id to, ms_msg *msg, int status);
/* Whether the message's tag starts with "$", which the libraries reserve. */
bool ms__is_internal_msg(const ms_msg *msg);
bool ms__has_subscribers(ms_system *system, const char *topic);
/* Publishes a system event, without backpressure. */
void ms__publish_notification(ms_domain *domain, ms_msg *msg);

#endif
