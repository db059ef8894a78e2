/* A barrier tells its sender when an actor, on any node, has finished the messages sent before it.
 *
 * It is a marker that passes through the actor's mailbox. If the actor awaits a piped future, has
 * stashed messages and work that may unstash them, or is stopping, it returns the marker as not yet
 * passed, and the sender repeats it. An actor that is dead or unreachable counts as having passed
 * it. */
#ifndef MS_RUNTIME_ACTOR_BARRIER_H
#define MS_RUNTIME_ACTOR_BARRIER_H

#include "runtime/system.h"

/* Sends a barrier from the current actor, and returns the token of its resource, or 0 if there are
 * too many resources. Passing it answers `request`; if that is 0, it calls ms__rebalance_release.
 */
ms_token ms__barrier_start(ms_domain *domain, ms_id to, ms_token request);
/* Frees the barrier's resource and returns true if it has been passed, or does not exist. */
bool ms__barrier_take_if_passed(ms_domain *domain, ms_token token);
/* Takes the `reply` to a resource of kind MS__BARRIER. */
void ms__barrier_handle_reply(ms_domain *domain, ms__actor_resource *barrier, ms_msg *reply);
/* For such a resource that has expired. */
void ms__barrier_repeat(ms_domain *domain, ms__actor_resource *barrier);

/* Takes an MS__PROGRESS_MARKER that `actor` has reached or will never reach, and returns it to its
 * sender. `actor` is nullptr if the receiver is dead or unreachable. */
void ms__return_marker(ms_domain *domain, ms__actor *actor, ms_msg *marker);

#endif
