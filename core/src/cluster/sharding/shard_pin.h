/* Lets the old owner of a moving shard handle messages that another node has buffered, when a
 * draining actor depends on one of them (see routing/drain_probe.h). Three markers do that:
 *
 *   PIN     The sender's node asks the old owner to keep the shard.
 *   PINNED  The old owner agrees, if an entity of the shard is still running there.
 *   UNPIN   The sender's node has sent the messages that it had buffered for the shard.
 *
 * A pinned shard is listed as busy, so its new owner starts no entity meanwhile. The messages that
 * the old owner does not handle are forwarded like stashed ones. A new placement clears the pins,
 * because a node's FLUSHED marker follows whatever it has sent. */
#ifndef MS_CLUSTER_SHARDING_SHARD_PIN_H
#define MS_CLUSTER_SHARDING_SHARD_PIN_H

#include "cluster/node.h"

/* These run under the loop's lock. */
/* `old_owner` is the router on another node for the same service as the local `router`. */
void ms__shard_pin_request(ms__cluster *cluster, ms_id router, ms_id old_owner, size_t shard_index);
void ms__shard_pin_handle_marker(ms__cluster *cluster, ms__peer *peer, const ms__marker *marker,
                                 ms_reader body);

#endif
