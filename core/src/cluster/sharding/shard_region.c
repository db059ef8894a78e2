/* Assigns shards to hosts, routes messages to their owners, and evicts the entities that move. */
#include "cluster/sharding/shard_region.h"

#include "cluster/transport/outbound.h"
#include "cluster/transport/peer.h"
#include "moonstage/cluster_engine.h"
#include "routing/entities.h"
#include "routing/entity_id.h"
#include "routing/entity_stop.h"
#include "routing/router.h"
#include "runtime/actor/backpressure.h"
#include "runtime/actor/tree.h"

#include <stdio.h>

static void set_options(ms_domain *domain, ms__shard_region *region, const ms_service *service) {
    snprintf(region->role, sizeof region->role, "%s", service->role ? service->role : "");
    region->is_proxy = service->is_proxy;
    ms__msg_free(&domain->pool, region->stop_message);
    region->stop_message =
        service->stop_message ? ms__msg_copy(&domain->pool, service->stop_message) : nullptr;
}

ms__shard_region *ms__shard_region_new(ms_domain *domain, const ms_service *service) {
    size_t count = service->singleton ? 1 : MS_SHARDS;
    ms__shard_region *region = calloc(1, sizeof *region + count * sizeof(ms__shard));
    if (!region) return nullptr;
    snprintf(region->name, sizeof region->name, "%s", service->name);
    region->router = ms_self(domain);
    region->try_resolve_owner = ms__shard_region_resolve_owner;
    region->is_singleton = service->singleton;
    region->shard_count = count;
    return region;
}

void ms__shard_region_free(ms_domain *domain, ms__shard_region *region) {
    ms__msg_free(&domain->pool, region->stop_message);
    free(region);
}

int ms__shard_region_attach(ms_domain *domain, ms__shard_region *region,
                            const ms_service *service) {
    ms__send_policy *policy = ms__send_policy_lock(domain->system, region->router);
    if (!policy) return MS_EINVAL;
    bool is_valid =
        policy->router.route == MS_ROUTE_ENTITY && (!policy->router.is_open || region->is_proxy);
    if (is_valid) policy->entities.region = region;
    if (is_valid) set_options(domain, region, service);
    region->is_singleton_started = false;
    for (size_t i = 0; i < region->shard_count; i++) {
        ms__shard *shard = &region->shards[i];
        *shard = (ms__shard){.owner = shard->owner, .is_open = shard->is_open};
    }
    uv_mutex_unlock(&policy->lock);
    return is_valid ? MS_OK : MS_EINVAL;
}

bool ms__shard_region_resolve_owner(ms_domain *domain, ms__send_policy *policy, ms_msg *msg,
                                    ms__queue *deferred, int *status) {
    ms__shard_region *region = policy->entities.region;
    const ms__shard *shard = ms__get_shard(region, ms_msg_reader(msg));
    bool is_resolved = msg->flags & MS__OWNER_RESOLVED,
         is_local = is_resolved || shard->owner == region->router;
    bool is_paused = is_local && (region->mode == MS__PAUSED || !ms__holds_lease(domain->system));
    *status = MS_OK;
    /* While a moving shard is still here, this node's messages wait in its entities' buffers, from
     * where an instance that needs one in order to finish can take it. */
    if (MS_UNLIKELY(!is_local && shard->entry_count && region->is_evicting) &&
        region->mode != MS__PAUSED)
        return false;
    if (MS_UNLIKELY(region->mode == MS__CLOSED || (is_paused && shard->owner != region->router))) {
        ms__router_reject(msg, MS_EUNREACHABLE, deferred);
    } else if (MS_UNLIKELY(is_paused || (!is_resolved && !shard->is_open))) {
        if (msg->kind == MS__ASK) msg->subtype = MS__IS_ACCEPTED_ASK;
        ms__send_policy_buffer(policy, &policy->buffered, msg);
    } else if (is_local) {
        msg->flags &= (uint8_t)~MS__OWNER_RESOLVED;
        return false;
    } else {
        msg->flags |= MS__OWNER_RESOLVED;
        *status = ms__remote_try_submit(domain, shard->owner, msg);
    }
    return true;
}

/* Rendezvous hashing: a new host takes an equal share of shards from each existing host. */
static ms_id select_owner(const ms__shard_region *region, size_t shard,
                          const ms__service_host *hosts, size_t count) {
    ms_id owner = 0;
    uint64_t best_score = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t state = hosts[i].name_hash + shard;
        uint64_t score = region->is_singleton ? ~hosts[i].rank : ms__next_random(&state);
        if (i && score <= best_score) continue;
        best_score = score;
        owner = hosts[i].router;
    }
    return owner;
}

void ms__shard_region_plan(ms_domain *domain, ms__shard_region *region,
                           const ms__service_host *hosts, size_t count) {
    ms__send_policy *policy = ms__send_policy_lock(domain->system, region->router);
    if (!policy) return;
    region->is_evicting = false;
    for (size_t i = 0; i < region->shard_count; i++) {
        ms_id owner = select_owner(region, i, hosts, count);
        region->shards[i].is_open &= owner == region->shards[i].owner;
        region->shards[i].owner = owner;
        /* The forwarded messages precede this node's next marker in the stream. */
        region->shards[i].awaits_acknowledgement = false;
        region->shards[i].pin_count = 0;
    }
    region->is_singleton_started &= region->shards[0].is_open;
    /* A message that arrived while this node had no lease must not start an entity after its shard
     * has moved. */
    ms__queue buffered = policy->buffered, deferred = {};
    policy->buffered.head = nullptr;
    for (ms_msg *msg; (msg = ms__send_policy_unbuffer(policy, &buffered));) {
        if (msg->flags & MS__OWNER_RESOLVED &&
            ms__get_shard(region, ms_msg_reader(msg))->owner != region->router) {
            ms__router_reject(msg, MS_EUNREACHABLE, &deferred);
        } else {
            ms__send_policy_buffer(policy, &policy->buffered, msg);
        }
    }
    ms__entities_release_parked(domain, policy, false, &deferred);
    ms__router_unlock(domain, policy, &deferred);
}

/* A terminating router no longer tracks its entities, which may not have stopped yet. */
static bool find_busy_shards(ms_system *system, const ms__send_policy *policy,
                             const ms__shard_region *region, ms__shard_set busy) {
    bool has_busy = false,
         has_untracked_entities = !policy->entities.region &&
                                  ms__tree_visit_children(system, region->router, nullptr, nullptr);
    for (size_t i = 0; i < region->shard_count; i++) {
        const ms__shard *shard = &region->shards[i];
        bool is_busy = shard->awaits_acknowledgement || shard->pin_count ||
                       (policy->entities.region ? shard->entry_count : has_untracked_entities);
        if (shard->owner == region->router || !is_busy) continue;
        busy[i / 8] |= 1 << i % 8;
        has_busy = true;
    }
    return has_busy;
}

bool ms__shard_region_evict(ms_domain *domain, ms__shard_region *region, ms__forwarding *forwarding,
                            ms__shard_set busy) {
    memset(busy, 0, sizeof(ms__shard_set));
    ms__send_policy *policy = ms__send_policy_lock(domain->system, region->router);
    if (!policy) return true;
    for (size_t i = 0; forwarding->is_acknowledged && i < region->shard_count; i++)
        region->shards[i].awaits_acknowledgement = false;
    ms__queue deferred = {};
    bool may_forward = forwarding->may_forward && region->is_evicting && region->mode != MS__PAUSED;
    forwarding->has_forwarded |=
        ms__entities_release_parked(domain, policy, may_forward, &deferred);
    bool is_evicted = !find_busy_shards(domain->system, policy, region, busy);
    if (is_evicted || !policy->entities.region || region->is_evicting) {
        ms__router_unlock(domain, policy, &deferred);
        return is_evicted;
    }
    region->is_evicting = true;
    ms__entities_evict(domain, policy);
    ms__router_reroute(domain, policy);
    ms__router_flush_deferred(domain, region->router, &deferred);
    return false;
}

void ms__shard_region_restart_stale(ms_domain *domain, ms__shard_region *region,
                                    uint64_t minimum_token) {
    ms__send_policy *policy = ms__send_policy_lock(domain->system, region->router);
    if (!policy) return;
    if (ms__entities_passivate_stale(domain, policy, minimum_token))
        region->is_singleton_started = false;
    uv_mutex_unlock(&policy->lock);
}

void ms__shard_region_route(ms_domain *domain, ms__shard_region *region, ms__shard_region_mode mode,
                            const uint8_t *busy) {
    ms__send_policy *policy = ms__send_policy_lock(domain->system, region->router);
    if (!policy) return;
    bool loses_lease = (mode == MS__PAUSED || MS_LOAD_RELAXED(domain->system->lease_until) == 0) &&
                       region->mode != mode;
    region->mode = mode;
    for (size_t i = 0; i < region->shard_count; i++) {
        ms__shard *shard = &region->shards[i];
        bool is_released = busy && !(busy[i / 8] >> i % 8 & 1);
        shard->is_open = (shard->is_open || is_released) && shard->owner &&
                         ms__is_reachable(domain->system, shard->owner);
    }
    if (loses_lease && policy->entities.region) {
        region->is_singleton_started = false;
        ms__entities_kill(domain, policy);
    }
    ms__router_reroute(domain, policy);
}

size_t ms__shard_region_count_entities(ms_domain *domain, const ms__shard_region *region) {
    ms__send_policy *policy = ms__send_policy_lock(domain->system, region->router);
    if (!policy) return 0;
    size_t entity_count = policy->entities.by_id.count;
    uv_mutex_unlock(&policy->lock);
    return entity_count;
}
