/* An actor's mailbox and stash. Only its owner domain calls these functions. */
#ifndef MS_RUNTIME_ACTOR_MAILBOX_H
#define MS_RUNTIME_ACTOR_MAILBOX_H

#include "runtime/system.h"

void ms__mailbox_put(ms_domain *domain, ms__actor *actor, ms_msg *msg);
/* Removes the oldest valid user message or stop marker. A user message becomes the current one. */
ms_msg *ms__mailbox_take(ms_domain *domain, ms__actor *actor);
/* Ends the newest current message. An unanswered ask gets `error`, or else the default. */
void ms__mailbox_finish(ms_domain *domain, ms__actor *actor, const ms_msg *error);
void ms__mailbox_stash(ms__actor *actor, ms_msg *msg);
void ms__mailbox_unstash(ms__actor *actor);
/* Removes and returns the queued and stashed messages in order, except for the tells if
 * `keeps_tells`. */
ms__queue ms__mailbox_take_all(ms_domain *domain, ms__actor *actor, bool keeps_tells);
/* Turns the queued messages, or only the asks, into dead letters. */
void ms__mailbox_dead_letter_all(ms_domain *domain, ms__actor *actor, bool asks_only);
/* Frees the queued messages without reporting dead letters. */
void ms__mailbox_discard(ms_domain *domain, ms__actor *actor);
/* Whether a message precedes the stop marker. */
bool ms__mailbox_precedes_stop(const ms__actor *actor);
/* Stale ticks and notifications do not count. */
bool ms__mailbox_has_messages(ms_domain *domain, ms__actor *actor);

#endif
