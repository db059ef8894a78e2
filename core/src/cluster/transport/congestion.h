/* Backpressure across a link. A node always reads what a peer sends, so that one full mailbox
 * blocks no other. It reports its congested receivers instead, and the peer slows or rejects the
 * sends to them. A mailbox can thus exceed its limit by what each peer had already queued. */
#ifndef MS_CLUSTER_TRANSPORT_CONGESTION_H
#define MS_CLUSTER_TRANSPORT_CONGESTION_H

#include "cluster/node.h"
#include "cluster/transport/peer.h"
#include "moonstage/cluster_engine.h"
#include "runtime/actor/backpressure.h"

/* Congestion is reported for one *flow* of an actor: a shard of a router or a topic of the relay,
 * numbered from 1, or 0 for the whole actor. */
static inline uint32_t ms__get_flow(unsigned flags, ms_reader values) {
    return flags & MS__OWNER_RESOLVED ? (uint32_t)(ms__hash_key(values) % MS_SHARDS) + 1 : 0;
}

static inline uint64_t ms__make_flow_key(ms_id id, uint32_t flow) {
    return id % MS__ID_LIMIT | (uint64_t)flow << MS__ID_BITS;
}

/* The receiving node, under the loop's lock. */
/* A message from `peer` for `key` (see ms__make_flow_key) has returned MS_SLOW in the loop's
 * domain. */
void ms__congestion_report(ms__cluster *cluster, ms__peer *peer, uint64_t key);
/* Reports the receivers whose congestion has changed. */
void ms__congestion_refresh(ms__peer *peer);

/* The sending node. */
/* Under the loop's lock. */
void ms__congestion_received(ms__cluster *cluster, ms__peer *peer, ms__parser *body);
/* Under the peer's lock. Returns what the peer last reported for that actor and flow. */
ms__congestion ms__congestion_find(const ms__peer *peer, ms_id id, uint32_t flow);

/* Returns the actor that slows the sends to `to`, or 0 if only the link does. */
ms_id ms__remote_get_congestion_cause(ms_system *system, ms_id to, uint32_t flow);

#endif
