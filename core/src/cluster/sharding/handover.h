/* The protocol that moves singletons and shards between members. */
#ifndef MS_CLUSTER_SHARDING_HANDOVER_H
#define MS_CLUSTER_SHARDING_HANDOVER_H

#include "cluster/node.h"
#include "moonstage/cluster_engine.h"
#include "runtime/actor/backpressure.h"

void ms__handover_tick(ms__cluster *cluster);
void ms__marker_received(ms__cluster *cluster, ms__peer *peer, const ms__data_header *header,
                         ms_reader body);
/* Writes this node's service announcements into its member of the view. */
void ms__handover_announce_services(ms__cluster *cluster);
/* Each stops the entities that this node owns, and returns true once all have stopped. The first is
 * for the end of an incarnation, and the second for a graceful leave. */
bool ms__handover_reset(ms__cluster *cluster);
bool ms__handover_stop_owned(ms__cluster *cluster);
/* Whether the placement of the current view is complete. */
bool ms__handover_is_done(const ms__cluster *cluster);
/* The caller holds no lock. Returns the router on the node that is still stopping the entities of
 * a shard of the local `router`, or 0. With `should_pin`, the messages that this node has buffered
 * for the shard are sent there: see shard_pin.h. */
ms_id ms__find_old_owner(ms_domain *domain, ms_id router, size_t shard_index, bool should_pin);
/* Stops hosting the service of the local `router`. Returns true until its shards have moved, and
 * sends the router an MS__WAKEUP when they have. */
bool ms__withdraw_service(ms_domain *domain, ms_id router);

#endif
