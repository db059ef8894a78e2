/* Waiting, for attached threads and engines.
 *
 * Each ms_wait_* function returns MS_PENDING if it has suspended the current actor, or MS_OK if
 * there is nothing to wait for. After MS_PENDING, an attached thread calls ms_block; an engine
 * calls ms_next, which later returns MS_EVENT_RESUME. */
#ifndef MOONSTAGE_WAIT_H
#define MOONSTAGE_WAIT_H

#include "message.h"

#ifdef __cplusplus
extern "C" {
#endif

MS_API int ms_wait_until(ms_domain *domain, int64_t deadline);
MS_API int ms_wait_reply(ms_domain *domain, ms_token request, int64_t deadline);
/* Waits for a new message, after a scan that found none. */
MS_API int ms_wait_message(ms_domain *domain, int64_t deadline);
/* After a send that returned MS_SLOW: waits until the backpressure ends. */
MS_API int ms_wait_room(ms_domain *domain);
MS_API bool ms_wait_expired(const ms_domain *domain);

/* Blocks an attached thread during its wait. Returns MS_OK when the wait has ended, MS_PENDING if
 * it continues after `slice` or ms_unblock, or MS_EDEADLOCK if nothing can end it. */
MS_API int ms_block(ms_domain *domain, int64_t slice);
/* Makes ms_block on `/user` return early. */
MS_API void ms_unblock(ms_system *system);
MS_API void ms_wait_cancel(ms_domain *domain);

/* For attached threads: a blocking ask, and a blocking receive of the oldest message. The caller
 * owns `*reply`, which is set unless there is no memory. `*message` is valid until the next
 * receive. */
MS_API int ms_ask(ms_domain *domain, ms_id to, ms_msg *msg, int64_t timeout, ms_msg **reply);
MS_API int ms_receive(ms_domain *domain, int64_t timeout, ms_reader *message);

#ifdef __cplusplus
}
#endif
#endif
