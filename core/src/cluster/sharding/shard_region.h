/* The cluster's operations on a shard region: the table from which an entity router learns whether
 * a shard is local, on another node or moving. The cluster owns the region, and changes it under
 * both the loop's lock and the send policy's lock. handover.c describes the protocol. */
#ifndef MS_CLUSTER_SHARDING_SHARD_REGION_H
#define MS_CLUSTER_SHARDING_SHARD_REGION_H

#include "moonstage/cluster_engine.h"
#include "routing/send_policy.h"
#include "routing/shard_table.h"

typedef struct {
    ms_id router;
    uint64_t name_hash;
    uint64_t rank; /* The host with the lowest rank owns a singleton. */
} ms__service_host;

typedef uint8_t ms__shard_set[MS_SHARDS / 8];

ms__shard_region *ms__shard_region_new(ms_domain *domain, const ms_service *service);
int ms__shard_region_attach(ms_domain *domain, ms__shard_region *region, const ms_service *service);
void ms__shard_region_free(ms_domain *domain, ms__shard_region *region);
/* Assigns each shard its owner, and starts to buffer the messages of those whose owner changes. */
void ms__shard_region_plan(ms_domain *domain, ms__shard_region *region,
                           const ms__service_host *hosts, size_t count);
typedef struct {
    bool may_forward;     /* New owners may start the entities that have stopped here. */
    bool is_acknowledged; /* They have received all that earlier calls forwarded. */
    bool has_forwarded;   /* Set by ms__shard_region_evict. */
} ms__forwarding;
/* Drains the entities of the shards that other nodes own, and forwards their unhandled messages.
 * Returns true once that is complete. `busy` receives the shards for which it is not. */
bool ms__shard_region_evict(ms_domain *domain, ms__shard_region *region, ms__forwarding *forwarding,
                            ms__shard_set busy);
/* Replaces, with no loss of messages, each instance whose fencing token is below `minimum_token`.
 */
void ms__shard_region_restart_stale(ms_domain *domain, ms__shard_region *region,
                                    uint64_t minimum_token);
/* Buffers the messages for unreachable owners. Unless `busy` is nullptr, also opens every other
 * shard that is not in `busy`, and sends its buffered messages. */
void ms__shard_region_route(ms_domain *domain, ms__shard_region *region, ms__shard_region_mode mode,
                            const uint8_t *busy);
size_t ms__shard_region_count_entities(ms_domain *domain, const ms__shard_region *region);

/* Buffers, rejects or forwards `msg` and returns true; or returns false if it is for a local
 * entity. If `*status` is negative, the caller still owns `msg`. */
bool ms__shard_region_resolve_owner(ms_domain *domain, ms__send_policy *policy, ms_msg *msg,
                                    ms__queue *deferred, int *status);

#endif
