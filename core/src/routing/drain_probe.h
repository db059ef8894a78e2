/* Prevents a graceful stop from deadlocking on the asks that it buffers.
 *
 * An entity that is draining takes no new messages, yet its work may wait for an actor that is
 * asking it, directly or through others. So a draining actor that makes no progress sends a probe
 * along the pending asks of itself and its descendants, from actor to actor and across nodes. Each
 * buffered ask on that path is then delivered to the old instance of its entity. */
#ifndef MS_ROUTING_DRAIN_PROBE_H
#define MS_ROUTING_DRAIN_PROBE_H

#include "runtime/system.h"

/* The `subtype` of an MS__WAIT_PROBE that is a drain probe. */
enum { MS__IS_DRAIN_PROBE = -1 };

/* These run in the actor's domain, under no lock. */
void ms__drain_probe_start(ms_domain *domain, ms__actor *actor);
/* Takes a probe for `actor`, or for the node, under the loop's lock, if `actor` is nullptr. */
void ms__drain_probe_handle(ms_domain *domain, ms__actor *actor, ms_msg *probe);

#endif
