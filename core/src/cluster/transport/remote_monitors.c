/* Resolves the asks, watches and child actors that cross a link when its node is lost.
 *
 * A child on another node has a local proxy in its parent's tree. The proxy reserves the name and
 * makes a stopping parent wait. It receives no messages: they go to the remote id that it
 * stores. */
#include "cluster/transport/remote_monitors.h"
#include "cluster/node.h"
#include "cluster/transport/peer.h"
#include "runtime/actor/ask.h"
#include "runtime/actor/send.h"
#include "runtime/actor/tree.h"
#include "runtime/actor/watch.h"
#include "runtime/domain.h"

typedef struct {
    ms_id watcher, target;
} watch_pair;

void ms__remote_monitors_record(ms__peer *peer, const ms_msg *signal) {
    if (signal->kind == MS__WATCH) {
        ms__map_put_or_abort(&peer->watches, &(watch_pair){signal->from, signal->to},
                             sizeof(watch_pair));
    } else if (signal->kind == MS__UNWATCH) {
        ms__map_remove(&peer->watches, &(watch_pair){signal->from, signal->to}, sizeof(watch_pair));
    } else if (signal->kind == MS__TERMINATED) {
        ms__map_remove(&peer->watches, &(watch_pair){signal->to, signal->from}, sizeof(watch_pair));
    }
}

static void terminate_proxy(ms_domain *domain, ms__actor *proxy) {
    ms_id parent = proxy->parent;
    bool is_awaited = ms__tree_mark_terminated(domain, proxy);
    MS_STORE_RELAXED(proxy->remote_child, 0);
    ms__tree_recycle(domain->system->loop.domain, proxy);
    if (is_awaited) ms__send_signal(domain, parent, MS__WAKEUP, 0);
}

static ms_msg *create_signal(ms_domain *domain, ms__kind kind, watch_pair pair) {
    ms_msg *signal = ms__msg_new_or_abort(&domain->pool, 0);
    signal->kind = (uint8_t)kind;
    signal->from = pair.watcher;
    signal->to = pair.target;
    return signal;
}

int ms_adopt(ms_domain *domain, ms_id remote, const char *name, size_t name_size) {
    if (!ms__is_remote(remote)) return MS_EINVAL;
    ms__actor *parent = ms__get_current_actor(domain), *proxy;
    ms__peer *peer = ms__get_peer(domain->system, remote);
    int status = ms__tree_add(domain->system->loop.domain, ms__get_actor_id(parent),
                              &(ms_spawn_options){.name = name, .name_size = name_size}, &proxy);
    if (status != MS_OK) return status;
    ms_id id = ms__get_actor_id(proxy);
    MS_STORE_RELAXED(proxy->remote_child, remote);
    atomic_store(&proxy->state, MS__REMOTE_CHILD_PROXY);
    if (!parent->spawn_count++) atomic_fetch_or(&parent->shared_flags, MS__HAS_SPAWNED);

    uv_mutex_lock(&peer->lock);
    bool is_added = MS_LOAD_RELAXED(peer->state) != MS__REMOVED &&
                    !ms__map_find(&peer->children, &remote, sizeof remote);
    if (is_added)
        ms__map_put_or_abort(&peer->children, &remote, sizeof remote)->value.pointer = proxy;
    uv_mutex_unlock(&peer->lock);
    if (is_added) {
        ms__deliver(domain, remote, create_signal(domain, MS__WATCH, (watch_pair){id, remote}));
    } else {
        terminate_proxy(domain, proxy);
    }
    return MS_OK;
}

void ms__remote_monitors_child_ended(ms__cluster *cluster, ms__peer *peer, ms_id child) {
    uv_mutex_lock(&peer->lock);
    ms__entry *entry = ms__map_find(&peer->children, &child, sizeof child);
    if (entry) ms__map_unlink(&peer->children, entry);
    uv_mutex_unlock(&peer->lock);
    if (entry) terminate_proxy(cluster->domain, entry->value.pointer);
    free(entry);
}

void ms__remote_monitors_on_node_removed(ms__cluster *cluster, ms__peer *peer) {
    ms_domain *domain = cluster->domain;
    uv_mutex_lock(&peer->lock);
    ms__map children = peer->children, watches = peer->watches;
    peer->children = peer->watches = (ms__map){};
    uv_mutex_unlock(&peer->lock);
    for (ms__entry *entry = nullptr; (entry = ms__map_next(&children, entry));)
        terminate_proxy(domain, entry->value.pointer);
    for (ms__entry *entry = nullptr; (entry = ms__map_next(&watches, entry));) {
        watch_pair pair;
        memcpy(&pair, entry->key, sizeof pair);
        if (ms__is_remote(pair.target)) {
            ms__handle_watch_signal(domain, nullptr, create_signal(domain, MS__WATCH, pair));
        } else {
            ms__deliver(domain, pair.target, create_signal(domain, MS__UNWATCH, pair));
        }
    }
    ms__map_clear(&children);
    ms__map_clear(&watches);
}

void ms__remote_monitors_fail_asks(ms__cluster *cluster, const ms__peer *peer) {
    ms_system *system = cluster->system;
    for (unsigned i = 0, count = atomic_load(&system->domain_count); i < count; i++) {
        ms_domain *domain = system->domains[i];
        if (domain == system->service || domain == cluster->domain ||
            !MS_LOAD_RELAXED(domain->actor_count))
            continue;
        ms_msg *signal = ms__msg_new_or_abort(&cluster->domain->pool, 0);
        signal->kind = MS__NODE_LOST;
        signal->peer_number = peer->number;
        ms__domain_post(cluster->domain, domain, signal);
    }
}

static bool awaits_reply(const ms__actor_resource *resource) {
    static_assert(offsetof(ms__actor_resource, as.barrier.target) ==
                  offsetof(ms__actor_resource, as.request.target));
    return resource &&
           ((resource->kind == MS__REQUEST && !resource->msg) || resource->kind == MS__PIPE ||
            resource->kind == MS__BARRIER) &&
           resource->as.request.target;
}

static void fail_ask(ms_domain *domain, const ms__actor_resource *resource) {
    ms_reply_later(
        domain, (ms_reply_to){ms__get_actor_id(resource->owner), resource->token}, MS_EUNREACHABLE,
        ms__create_actor_error(domain, MS_EUNREACHABLE, "no reply from %s: its node is unreachable",
                               resource->as.request.target));
}

void ms__node_lost(ms_domain *domain, ms_msg *signal) {
    for (uint32_t index = 1; index <= domain->resources.count; index++) {
        const ms__actor_resource *resource = ms__resource_get_by_index(domain, index);
        if (awaits_reply(resource) &&
            resource->as.request.target >> MS__ID_BITS == signal->peer_number)
            fail_ask(domain, resource);
    }
    ms__msg_free(&domain->pool, signal);
}

void ms__retarget(ms_domain *domain, ms_msg *signal) {
    ms__actor_resource *resource = ms__resource_find(domain, signal->token);
    if (awaits_reply(resource)) {
        resource->as.request.target = signal->from;
        if (!ms__is_reachable(domain->system, signal->from)) fail_ask(domain, resource);
    }
    ms__msg_free(&domain->pool, signal);
}

void ms__remote_monitors_follow_ask(ms_domain *domain, ms_id to, const ms_msg *ask) {
    ms__page *page =
        ask->token >> MS__FANOUT_SHIFT ? nullptr : ms__get_page(domain->system, ask->from);
    if (!page) return;
    if (page->owner_domain == domain) {
        ms__actor_resource *resource = ms__resource_find(domain, ask->token);
        if (awaits_reply(resource)) resource->as.request.target = to;
        return;
    }
    ms_msg *signal = create_signal(domain, MS__RETARGET, (watch_pair){to, 0});
    signal->token = ask->token;
    ms__domain_post(domain, page->owner_domain, signal);
}
