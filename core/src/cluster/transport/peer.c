/* The table of peers. A remote id has the peer's number in its high bits, and the actor's id on
 * that node in its low bits. */
#include "cluster/transport/peer.h"
#include "cluster/node.h"
#include "cluster/transport/connection.h"
#include "cluster/transport/inbound.h"
#include "cluster/transport/outbound.h"
#include "cluster/transport/remote_monitors.h"

#include <stdio.h>

enum { MAX_CACHED_PATHS = 65536 };
/* For this long after a removal, watchers can still print the paths of the lost actors. */
constexpr int64_t PATH_RETENTION = 60 * MS_SECOND;

static void clear_paths(ms__peer *peer) {
    for (ms__entry *entry = nullptr; (entry = ms__map_next(&peer->paths, entry));)
        free(entry->value.pointer);
    ms__map_clear(&peer->paths);
}

/* The caller of these three functions holds `peers.lock`. */
static ms__peer *find_peer(const ms__cluster *cluster, uint64_t node) {
    ms__entry *entry = ms__map_find(&cluster->peers.by_node, &node, sizeof node);
    return entry ? entry->value.pointer : nullptr;
}

static void activate_peer(ms__cluster *cluster, ms__peer *peer) {
    atomic_store(&peer->state, MS__UNKNOWN_PEER);
    if (peer->is_active) return;
    peer->is_active = true;
    peer->last_received_at = ms__get_lease_time(cluster->system);
    peer->next_active = cluster->peers.first_active;
    cluster->peers.first_active = peer;
}

/* Numbers are assigned cyclically, so one is reused only after thousands of other peers. */
static ms__peer *add_peer(ms__cluster *cluster, uint64_t node) {
    for (unsigned attempt = 0; attempt < MS__MAX_PEERS; attempt++) {
        uint64_t number = cluster->peers.last_number =
            cluster->peers.last_number % (MS__MAX_PEERS - 1) + 1;
        ms__peer *peer = MS_LOAD_RELAXED(cluster->peers.by_number[number]);
        if (peer && peer->is_active) continue;
        if (peer) {
            ms__map_remove(&cluster->peers.by_node, &(uint64_t){MS_LOAD_RELAXED(peer->node)},
                           sizeof node);
        } else {
            peer = ms__calloc_or_abort(sizeof *peer);
            peer->number = number;
            uv_mutex_init(&peer->lock);
        }
        uv_mutex_lock(&peer->lock);
        clear_paths(peer);
        snprintf(peer->name, sizeof peer->name, "?");
        uv_mutex_unlock(&peer->lock);
        peer->is_registered = peer->is_observer = false;
        atomic_store(&peer->node, node);
        activate_peer(cluster, peer);
        ms__map_put_or_abort(&cluster->peers.by_node, &node, sizeof node)->value.pointer = peer;
        atomic_store_explicit(&cluster->peers.by_number[number], peer, memory_order_release);
        return peer;
    }
    return nullptr;
}

static MS_NOINLINE ms__peer *look_up_peer(ms__cluster *cluster, uint64_t node, bool may_add) {
    uv_mutex_lock(&cluster->peers.lock);
    ms__peer *peer = find_peer(cluster, node);
    if (!peer && may_add && atomic_load(&cluster->lifecycle.state) != MS_NODE_OFF)
        peer = add_peer(cluster, node);
    uv_mutex_unlock(&cluster->peers.lock);
    return peer;
}

ms_id ms__resolve_remote_id(ms_domain *domain, uint64_t node, ms_id id) {
    if (node == MS_SERVICE_NODE) {
        ms_id router = ms__service_resolve(domain, id);
        return router ? router : MS_NO_ACTOR;
    }
    ms__peer **recent = &domain->recent_peers[node % MS__RECENT_PEERS];
    if (MS_UNLIKELY(!*recent || MS_LOAD_RELAXED((*recent)->node) != node)) {
        ms__cluster *cluster = ms__get_cluster(domain->system);
        if (!cluster || !(*recent = look_up_peer(cluster, node, true))) return MS_NO_ACTOR;
    }
    return ms__make_remote_id(*recent, id);
}

ms_id ms__resolve_known_id(ms_system *system, uint64_t node, ms_id id) {
    if (id >= MS__ID_LIMIT || node == system->node) return id % MS__ID_LIMIT;
    if (node == MS_SERVICE_NODE) return ms__service_find_router(system, id);
    ms__peer *peer =
        ms__get_cluster(system) ? look_up_peer(ms__get_cluster(system), node, false) : nullptr;
    return peer ? ms__make_remote_id(peer, id) : 0;
}

uint64_t ms__get_remote_node(const ms_system *system, ms_id id) {
    return MS_LOAD_RELAXED(ms__get_peer(system, id)->node);
}

bool ms__is_reachable(ms_system *system, ms_id id) {
    return !ms__is_remote(id) || atomic_load(&ms__get_peer(system, id)->state) < MS__UNREACHABLE;
}

void ms_remember_path(ms_domain *domain, ms_id remote, const char *path, size_t size) {
    if (!ms__is_remote(remote)) return;
    ms__peer *peer = ms__get_peer(domain->system, remote);
    uv_mutex_lock(&peer->lock);
    if (peer->paths.count == MAX_CACHED_PATHS) clear_paths(peer);
    ms__entry *entry = ms__map_put(&peer->paths, &remote, sizeof remote);
    if (entry && !entry->value.pointer) entry->value.pointer = strndup(path, size);
    uv_mutex_unlock(&peer->lock);
}

void ms__remote_path(ms_system *system, ms_id id, void (*visit)(void *, const char *, const char *),
                     void *context) {
    ms__peer *peer = ms__get_peer(system, id);
    uv_mutex_lock(&peer->lock);
    ms__entry *entry = ms__map_find(&peer->paths, &id, sizeof id);
    visit(context, peer->name, entry ? entry->value.pointer : nullptr);
    uv_mutex_unlock(&peer->lock);
}

ms__peer *ms__peer_register(ms__cluster *cluster, uint64_t uid) {
    uint64_t node = uid ^ MS_LOAD_RELAXED(cluster->mask);
    uv_mutex_lock(&cluster->peers.lock);
    ms__peer *peer = find_peer(cluster, node);
    if (!peer) peer = add_peer(cluster, node);
    bool is_new = peer && !peer->is_registered;
    if (is_new) /* An unknown peer that timed out may still become a member. */
        activate_peer(cluster, peer);
    uv_mutex_unlock(&cluster->peers.lock);
    if (is_new) {
        peer->is_registered = true;
        peer->uid = uid;
        peer->last_received_at = cluster->now;
        atomic_store(&peer->state, MS__REACHABLE);
    }
    return peer && MS_LOAD_RELAXED(peer->state) != MS__REMOVED ? peer : nullptr;
}

void ms__peer_set_name(ms__peer *peer, const char *name, const char *address) {
    uv_mutex_lock(&peer->lock);
    snprintf(peer->name, sizeof peer->name, "%s", name);
    uv_mutex_unlock(&peer->lock);
    snprintf(peer->address, sizeof peer->address, "%s", address);
}

static void set_state(ms__cluster *cluster, ms__peer *peer, ms__peer_state state) {
    uv_mutex_lock(&peer->lock);
    atomic_store(&peer->state, state);
    uv_mutex_unlock(&peer->lock);
    cluster->handover.needs_reroute = true;
}

void ms__peer_set_reachable(ms__cluster *cluster, ms__peer *peer, bool is_reachable) {
    set_state(cluster, peer, is_reachable ? MS__REACHABLE : MS__UNREACHABLE);
    if (!is_reachable) ms__remote_monitors_fail_asks(cluster, peer);
}

static void clear_expired_paths(ms__cluster *cluster) {
    uv_mutex_lock(&cluster->peers.lock);
    for (ms__entry *entry = nullptr; (entry = ms__map_next(&cluster->peers.by_node, entry));) {
        ms__peer *peer = entry->value.pointer;
        if (peer->is_active || cluster->now - peer->last_received_at < PATH_RETENTION) continue;
        uv_mutex_lock(&peer->lock);
        clear_paths(peer);
        uv_mutex_unlock(&peer->lock);
    }
    uv_mutex_unlock(&cluster->peers.lock);
}

void ms__peer_remove(ms__cluster *cluster, ms__peer *peer) {
    if (MS_LOAD_RELAXED(peer->state) == MS__REMOVED) return;
    set_state(cluster, peer, MS__REMOVED);
    clear_expired_paths(cluster);
    if (peer->inbound) ms__connection_close(peer->inbound);
    if (peer->outbound) ms__connection_close(peer->outbound);
    ms__outbound_discard(cluster, peer);
    ms__remote_monitors_fail_asks(cluster, peer);
    ms__remote_monitors_on_node_removed(cluster, peer);
    ms__buffer_clear(&peer->partial_frame);
    ms__buffer_clear(&peer->busy_shards);
    ms__map_clear(&peer->reported_congestion);
    peer->final_offset = 0;
    peer->received = peer->last_sent_ack = peer->received_count = peer->flushed_digest =
        peer->released_digest = 0;
    *peer->address = '\0';
}

ms__peer *ms__get_first_active_peer(ms__cluster *cluster) {
    uv_mutex_lock(&cluster->peers.lock);
    for (ms__peer **link = &cluster->peers.first_active, *peer; (peer = *link);) {
        peer->is_active = MS_LOAD_RELAXED(peer->state) != MS__REMOVED;
        if (peer->is_active) link = &peer->next_active;
        if (!peer->is_active) *link = peer->next_active;
    }
    ms__peer *first = cluster->peers.first_active;
    uv_mutex_unlock(&cluster->peers.lock);
    return first;
}

void ms__peers_tick(ms__cluster *cluster) {
    for (ms__peer *peer = ms__get_first_active_peer(cluster); peer; peer = peer->next_active) {
        bool is_member = peer->is_registered && !peer->is_observer;
        bool has_tombstone =
            !peer->is_registered &&
            ms__view_has_tombstone(&cluster->view,
                                   MS_LOAD_RELAXED(peer->node) ^ MS_LOAD_RELAXED(cluster->mask));
        if (has_tombstone || (!is_member && cluster->now - peer->last_received_at >
                                                cluster->timing.failure_timeout)) {
            ms__peer_remove(cluster, peer);
            continue;
        }
        /* An observer does not listen, so it also dials the connection on which it receives. */
        if (cluster->config.is_observer && is_member && !peer->inbound) {
            ms__connection_dial(cluster, peer->address, nullptr, peer, false);
        }
        ms__inbound_send_feedback(cluster, peer);
        ms__outbound_transmit(cluster, peer);
    }
}

void ms__peers_free(ms__cluster *cluster) {
    for (ms__entry *entry = nullptr; (entry = ms__map_next(&cluster->peers.by_node, entry));) {
        ms__peer *peer = entry->value.pointer;
        clear_paths(peer);
        uv_mutex_destroy(&peer->lock);
        free(peer);
    }
    ms__map_clear(&cluster->peers.by_node);
}

ms_id ms_cluster_get_node_service(ms_domain *domain, const char *name) {
    ms__cluster *cluster = ms__cluster_enter(domain, false);
    if (!cluster) return 0;
    ms_id node_service = 0;
    for (size_t i = 0; i < cluster->view.count && !node_service; i++) {
        const ms__member *member = cluster->view.members[i];
        if (member->peer && !strcmp(member->name, name))
            node_service = ms__make_remote_id(member->peer, MS__NODE_SERVICE);
    }
    ms_loop_leave(domain);
    return node_service;
}
