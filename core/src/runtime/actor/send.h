/* Sending messages and signals to local and remote actors. */
#ifndef MS_RUNTIME_ACTOR_SEND_H
#define MS_RUNTIME_ACTOR_SEND_H

#include "runtime/system.h"

/* Delivers `msg` regardless of limits. It takes only the scheduler's lock, so it may be called
 * under any other. */
void ms__deliver(ms_domain *domain, ms_id to, ms_msg *msg);
/* Like ms__deliver, but after the messages for `to` that are already in its domain's inbox. */
void ms__deliver_after_inbox(ms_domain *domain, ms_id to, ms_msg *msg);
/* Delivers a message with no values from the current actor. */
void ms__send_signal(ms_domain *domain, ms_id to, ms__kind kind, ms_token token);
/* Sends a tell or an ask, subject to the receiver's send policy and limits. A rejected ask gets an
 * error reply. */
int ms__submit(ms_domain *domain, ms_id to, ms_msg *msg, bool direct);
/* Like ms__submit, from a router to a local actor that has no send policy. */
int ms__try_submit_routed(ms_domain *domain, ms_id to, ms_msg *msg);
/* Dispatches a message in its receiver's domain. */
void ms__dispatch_message(ms_domain *domain, ms_msg *msg);
/* Creates a tell of `tag`, a ref to `subject`, and the values of `rest`, which may be nullptr. */
ms_msg *ms__create_notification(ms_domain *domain, const char *tag, ms_id subject,
                                const ms_msg *rest);

/* Frees a tell or an ask that `to` did not accept, fails the ask, and returns `status`. */
int ms__reject_message(ms_domain *domain, ms_id to, ms_msg *msg, int status);

#endif
