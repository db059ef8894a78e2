/* The shards of an entity router that is a sharded service or a singleton.
 *
 * A *region* is one node's part of such a service. An *entry* is the router's record of one entity
 * id, which may or may not have a running actor.
 *
 * The cluster owns the region and assigns the owners, under both the loop's lock and the policy's
 * lock. The router reads it under the policy's lock, and calls the cluster only by
 * `try_resolve_owner`.
 */
#ifndef MS_ROUTING_SHARD_TABLE_H
#define MS_ROUTING_SHARD_TABLE_H

#include "moonstage/cluster_engine.h"
#include "routing/send_policy.h"

typedef enum {
    MS__PAUSED, /* Without a lease: no entity runs here. */
    MS__SERVING,
    MS__REGION_LEAVING, /* A singleton starts only for a message. */
    MS__CLOSED
} ms__shard_region_mode;

typedef struct {
    ms_id owner;    /* The router on the owning node, or 0. */
    uint64_t token; /* The highest fencing token among its entries here; 0 while it has none. */
    uint32_t entry_count, running_count; /* Its entries here, and those of them with an actor. */
    uint32_t pin_count;                  /* See shard_pin.h. */
    bool awaits_acknowledgement;         /* Forwarded messages are not acknowledged yet. */
    bool is_open;                        /* Messages go to the owner, and are not buffered. */
} ms__shard;

typedef struct ms__shard_region {
    struct ms__shard_region *next;
    char name[MS_MAX_SERVICE_NAME];
    ms_id router;
    /* Forwards, buffers or rejects `msg`, sets `*status` and returns true, unless `msg` is for an
     * entity on this node. After false or a negative `*status`, the caller still owns `msg`. */
    bool (*try_resolve_owner)(ms_domain *domain, ms__send_policy *policy, ms_msg *msg,
                              ms__queue *deferred, int *status);
    char role[MS_MAX_NODE_NAME];
    bool is_singleton;
    bool is_proxy;       /* This node only routes to the service, and hosts none of its shards. */
    bool is_withdrawing; /* Its router stops once its shards have moved. */
    uint64_t rank;       /* Its position among the members' announcements of the service, or 0. */
    ms_msg *stop_message;
    ms__shard_region_mode mode;
    bool is_evicting;          /* The entities of shards that other nodes own are being stopped. */
    bool is_singleton_started; /* Since this node became its owner. */
    size_t shard_count;
    ms__shard shards[];
} ms__shard_region;

/* Returns the shard of the entity id that is the next value of `key`. */
ms__shard *ms__get_shard(ms__shard_region *region, ms_reader key);
/* Starts the singleton if this node owns it and has not started it yet. */
void ms__shard_region_start_singleton(ms_domain *domain, ms__send_policy *policy);
/* Appends the reason why the region buffers its messages. */
void ms__shard_region_explain(const ms__shard_region *region, ms__text *text);

#endif
