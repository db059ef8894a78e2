/* Keeps fencing tokens rising from one cluster to the next; handover.c does so within a cluster.
 *
 * The *floor* is the highest token known to have been issued by another cluster with the same
 * seeds: one before a full restart, or one that has merged into this one. Members exchange it in
 * their heartbeats, and replace each instance whose token is not above it, because a store would
 * reject that instance's writes. All functions run under the loop's lock. */
#ifndef MS_CLUSTER_SHARDING_FENCING_H
#define MS_CLUSTER_SHARDING_FENCING_H

#include "platform/network.h"

/* Lua's numbers represent tokens exactly. */
constexpr uint64_t MS__MAX_TOKEN = (UINT64_C(1) << 53) - 1;

static inline uint64_t ms__limit_token(uint64_t token) {
    return token < MS__MAX_TOKEN ? token : MS__MAX_TOKEN;
}

typedef struct {
    uint64_t cluster_id; /* The cluster that issued `handover.highest_token`, or 0. */
    uint64_t floor, enforced_floor;
    uint64_t bootstrap_floor; /* The highest token of the other nodes that are in no cluster. */
} ms__fencing;

void ms__fencing_raise_floor(ms__cluster *cluster, uint64_t token);
/* Applies the token that this node recorded in an earlier run. */
void ms__fencing_restore(ms__cluster *cluster, uint64_t cluster_id, uint64_t token);
/* Called when this node has bootstrapped or entered the cluster of its view. */
void ms__fencing_enter_cluster(ms__cluster *cluster);
/* Call before ms__handover_tick. */
void ms__fencing_tick(ms__cluster *cluster);

#endif
