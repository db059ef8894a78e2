/* Mailboxes with a capacity and an overflow policy. */
#ifndef MS_ROUTING_BOUNDED_MAILBOX_H
#define MS_ROUTING_BOUNDED_MAILBOX_H

#include "routing/send_policy.h"

/* Under the policy's lock. Delivers `msg`, or applies the overflow policy, which may move a message
 * to `dropped`. Returns MS_OK, MS_SLOW or MS_EFULL. */
int ms__bounded_mailbox_try_admit(ms_domain *domain, ms__send_policy *policy, ms_id to, ms_msg *msg,
                                  bool routed, ms__queue *dropped);
/* Forwards from a router. It runs under the router's lock, so that a stop that follows a change of
 * routees cannot overtake the message. Returns false, and does nothing, unless `to` has a bounded
 * mailbox. */
bool ms__bounded_mailbox_try_forward(ms_domain *domain, ms_id to, ms_msg *msg, ms__queue *deferred,
                                     int *status);
/* Returns the message for a placeholder, now counted in the mailbox size, or nullptr. */
ms_msg *ms__bounded_mailbox_take_buffered(ms_domain *domain, ms__actor *actor);
/* Adds `change` to the count, when a message with MS__COUNTED leaves the mailbox. */
void ms__bounded_mailbox_add_count(ms_domain *domain, ms__actor *actor, int change);

#endif
