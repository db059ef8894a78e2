/* Sends and follows drain probes: see drain_probe.h. A probe for a node has the caller in `from`,
 * and as its values the ref of a router and the encoded id of an entity. */
#include "routing/drain_probe.h"

#include "routing/entities.h"
#include "routing/entity_ask.h"
#include "routing/entity_id.h"
#include "routing/entity_stop.h"
#include "runtime/actor/drain.h"
#include "runtime/actor/quiescence.h"
#include "runtime/actor/send.h"
#include "runtime/actor/tree.h"
#include "runtime/domain.h"

enum { MAX_HOP_COUNT = 32 };
/* Unless it has taken a message since, an actor passes on one probe in this time, so that many
 * paths to it do not multiply probes. */
constexpr int64_t MIN_PROBE_INTERVAL = 2 * MS_MILLISECOND;

static void send_probe(ms_domain *domain, ms_id to, ms_msg *probe, uint64_t hop_count) {
    if (!probe) return;
    probe->kind = MS__WAIT_PROBE;
    probe->subtype = MS__IS_DRAIN_PROBE;
    probe->hop_count = hop_count;
    ms__deliver(domain, to, probe);
}

static void probe_actor(ms_domain *domain, ms_id actor, uint64_t hop_count) {
    if (actor) send_probe(domain, actor, ms__msg_new(&domain->pool, 0), hop_count);
}

typedef struct {
    ms_id asker, router;
    ms_reader entity_id;
} entity_request;

static void probe_remote_entity(ms_domain *domain, entity_request request, ms_id remote_router,
                                uint64_t hop_count) {
    ms_writer writer;
    ms_writer_init(&writer, domain);
    ms_write_ref(&writer, remote_router);
    ms_write_string(&writer, (const char *)request.entity_id.at,
                    (size_t)(request.entity_id.end - request.entity_id.at));
    ms_msg *probe = ms_writer_finish(&writer);
    if (probe) probe->from = request.asker;
    send_probe(domain, ms_get_node_service(remote_router), probe, hop_count);
}

static bool has_ask_from(const ms__queue *queue, ms_id asker) {
    for (const ms_msg *msg = queue->head; msg; msg = msg->next) {
        if (msg->kind == MS__ASK && msg->from == asker) return true;
    }
    return false;
}

/* Marks the request as blocking if this node buffers it for its entity, and passes the probe on.
 * Only the caller's node passes it to another node. */
static void probe_entity(ms_domain *domain, entity_request request, uint64_t hop_count) {
    ms__send_policy *policy = ms__send_policy_lock(domain->system, request.router);
    if (!policy) return;
    ms__shard_region *region = policy->entities.region;
    ms_reader id = request.entity_id;
    if (region && region->is_singleton) id.end = id.at;
    ms__entry *entry =
        policy->router.route == MS_ROUTE_ENTITY
            ? ms__entity_id_find(domain, &policy->entities.by_key, id.at, (size_t)(id.end - id.at))
            : nullptr;
    ms_id entity = entry ? ms__get_entity(entry)->actor : 0, owner = 0;
    if (entry) ms__entity_mark_blocking_asker(entry, request.asker);
    const ms__shard *shard =
        !entry && region && !ms__is_remote(request.asker) ? ms__get_shard(region, id) : nullptr;
    bool is_moving = shard && !shard->is_open;
    bool is_buffered = is_moving && has_ask_from(&policy->buffered, request.asker);
    size_t shard_index = shard ? (size_t)(shard - region->shards) : 0;
    if (shard && shard->is_open) owner = shard->owner;
    uv_mutex_unlock(&policy->lock);

    if (is_moving)
        owner =
            domain->system->remote.find_old_owner(domain, request.router, shard_index, is_buffered);
    if (ms__is_remote(owner)) probe_remote_entity(domain, request, owner, hop_count);
    probe_actor(domain, entity, hop_count);
}

static void follow_request(ms_domain *domain, const ms__actor_resource *request,
                           uint64_t hop_count) {
    const ms__entity_ask *ask = request->entity_ask;
    if (!ask) {
        probe_actor(domain, request->as.request.target, hop_count);
        return;
    }
    entity_request to_entity = {
        ms__get_actor_id(request->owner), ask->router, {ask->id, ask->id + ask->id_size}};
    probe_entity(domain, to_entity, hop_count);
}

static void add_waiting_child(void *children, ms__actor *child) {
    ms__state state = ms__get_state(child);
    if (state == MS__WAIT_REPLY || state == MS__REMOTE_CHILD_PROXY ||
        MS_LOAD_RELAXED(child->pending_reply_count) || MS_LOAD_RELAXED(child->child_count))
        ms__id_list_add(children, ms__get_child_id(child));
}

static bool is_entity_router(ms_system *system, ms_id id) {
    ms__send_policy *policy = ms__send_policy_lock(system, id);
    if (!policy) return false;
    bool has_entities = policy->router.route == MS_ROUTE_ENTITY;
    uv_mutex_unlock(&policy->lock);
    return has_entities;
}

/* Whether the probe's sender may be waiting for more than the actor's current handler: for its
 * piped futures and its children. That is so in a stopping subtree, and for a router or an actor
 * that has deferred a reply. */
static bool includes_background_work(ms_domain *domain, const ms__actor *actor) {
    ms_id id = ms__get_actor_id(actor);
    if (is_entity_router(domain->system, id)) return false;
    return id & MS__HAS_SEND_POLICY || ms__has_deferred_reply(domain, actor) ||
           ms__get_drain_level(domain->system, id);
}

static void follow_actor(ms_domain *domain, ms__actor *actor, uint64_t hop_count) {
    if (hop_count > MAX_HOP_COUNT ||
        (!actor->first_resource && !MS_LOAD_RELAXED(actor->child_count)))
        return;
    int64_t now = ms_now(domain->system);
    ms__extra *extra = ms__get_extra(actor);
    uint32_t handled_count = MS_LOAD_RELAXED(actor->handled_count);
    if (handled_count == extra->last_probe.handled_count &&
        now - extra->last_probe.time < MIN_PROBE_INTERVAL)
        return;
    extra->last_probe.time = now;
    extra->last_probe.handled_count = handled_count;

    bool follows_all = includes_background_work(domain, actor);
    /* Tokens, because passing a probe on can complete a request. */
    ms__id_list tokens = {}, children = {};
    for (uint32_t index = actor->first_resource; index;
         index = ms__resource_get_by_index(domain, index)->next) {
        const ms__actor_resource *resource = ms__resource_get_by_index(domain, index);
        if ((follows_all || index == actor->wait_resource) && ms__is_pending_request(resource))
            ms__id_list_add(&tokens, resource->token);
    }
    if (follows_all)
        ms__tree_visit_children(domain->system, ms__get_actor_id(actor), add_waiting_child,
                                &children);
    for (size_t i = 0; i < tokens.count; i++) {
        const ms__actor_resource *request = ms__resource_find(domain, tokens.ids[i]);
        if (request) follow_request(domain, request, hop_count + 1);
    }
    for (size_t i = 0; i < children.count; i++) probe_actor(domain, children.ids[i], hop_count + 1);
    free(tokens.ids);
    free(children.ids);
}

void ms__drain_probe_start(ms_domain *domain, ms__actor *actor) { follow_actor(domain, actor, 0); }

void ms__drain_probe_handle(ms_domain *domain, ms__actor *actor, ms_msg *probe) {
    ms_reader values = ms_msg_reader(probe);
    entity_request request = {.asker = probe->from};
    ms_value id;
    if (actor) {
        /* Its next drain step delivers the ask that this probe may have marked. */
        if (actor->flags & MS__DRAINING && ms__get_state(actor) != MS__RUNNING)
            ms__make_ready(domain, actor);
        follow_actor(domain, actor, probe->hop_count);
    } else if (ms__is_remote(request.asker) && ms_read_actor(domain, &values, &request.router) &&
               !ms__is_remote(request.router) && ms_read(&values, &id) && id.type == MS_STRING) {
        const uint8_t *start = (const uint8_t *)id.as.string.data;
        request.entity_id = (ms_reader){start, start + id.as.string.size};
        probe_entity(domain, request, probe->hop_count);
    }
    ms__msg_free(&domain->pool, probe);
}
