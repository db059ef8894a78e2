/* Stops entities without losing messages.
 *
 * An entry gets its buffer, and its actor the drain signal, in one step under the policy's lock. So
 * every message routed before reaches the old instance, and every later one is buffered. When the
 * old instance has ended, the messages that it did not handle go to the front of the buffer. */
#include "routing/entity_stop.h"
#include "routing/entities.h"
#include "routing/router.h"
#include "runtime/actor/ask.h"
#include "runtime/actor/drain.h"
#include "runtime/actor/quiescence.h"

/* Stop hooks that message each other's entities would otherwise restart them indefinitely. */
enum { MAX_DRAIN_DEPTH = 16 };
enum { MAX_CYCLE_LENGTH = 64 };

struct ms__entity_buffer {
    ms__queue messages;     /* Without their keys. */
    size_t inherited_count; /* Of messages at the front that the last instance left unhandled. */
    bool may_have_ask;      /* After those. */
    uint8_t sender_level;   /* The highest drain level among the senders, during a shutdown. */
    ms_id blocking_asker;   /* A draining actor depends on its ask: see drain_probe.h. */
    bool is_passivation_requested; /* The instance has called ms_passivate. */
    bool is_restarted_for_stash;   /* The next or current instance exists because of
                                      `needs_successor`. */
    size_t initial_count; /* The messages that an instance started with if it drains from its start,
                             or 0. */
    ms__entry *entry;
    /* In the policy's `parked` list, while the entry has no actor. */
    LIST_ENTRY(ms__entity_buffer) link;
};

static ms_id get_actor(const ms__entry *entry) { return ms__get_entity(entry)->actor; }

static ms__entity_buffer *get_buffer(const ms__entry *entry) {
    return ms__get_entity(entry)->buffer;
}

static ms__entity_buffer *get_or_add_buffer(ms__send_policy *policy, ms__entry *entry) {
    if (get_buffer(entry)) return get_buffer(entry);
    ms__entity_buffer *buffer = ms__calloc_or_abort(sizeof *buffer);
    buffer->entry = entry;
    ms__get_entity(entry)->buffer = buffer;
    if (!get_actor(entry)) LIST_INSERT_HEAD(&policy->entities.parked, buffer, link);
    return buffer;
}

/* Frees the buffer and the entry of a parked entity whose messages have been taken. */
static void remove_parked(ms__send_policy *policy, ms__entity_buffer *buffer) {
    MS_ASSERT(!buffer->messages.head && !get_actor(buffer->entry));
    LIST_REMOVE(buffer, link);
    ms__entity_remove(policy, buffer->entry);
    free(buffer);
}

static void drain_entity(ms_domain *domain, ms__send_policy *policy, ms__entry *entry,
                         ms__drain_cause cause, uint8_t depth) {
    ms__drain_options options = {.cause = cause, .depth = depth};
    if (policy->entities.region && cause != MS__DRAIN_FOR_PASSIVATION)
        options.stop_message = policy->entities.region->stop_message;
    /* Without a deadline, a shutdown has already waited for all work that can finish by itself. The
     * stop of a router is bounded like any other stop. */
    if (cause == MS__DRAIN_FOR_SHUTDOWN &&
        MS_LOAD_RELAXED(domain->system->shutdown_deadline) == MS_FOREVER)
        options.timeout =
            ms__max(policy->entities.options.stop_timeout, domain->system->config.stop_timeout);
    get_or_add_buffer(policy, entry);
    ms__drain_request(domain, get_actor(entry), options);
}

static ms_msg *prepend_key(ms__pool *pool, const ms__entry *entry, ms_msg *msg) {
    ms_msg *keyed = ms__msg_new_or_abort(pool, (size_t)entry->key_size + msg->size);
    keyed->kind = msg->kind;
    keyed->from = msg->from;
    keyed->token = msg->token;
    memcpy(keyed->data, entry->key, entry->key_size);
    memcpy(keyed->data + entry->key_size, msg->data, msg->size);
    ms__msg_free(pool, msg);
    return keyed;
}

static void drop_parked(ms_domain *domain, ms__send_policy *policy, ms__entity_buffer *buffer,
                        int status, ms__queue *deferred) {
    for (ms_msg *msg; (msg = ms__send_policy_unbuffer(policy, &buffer->messages));)
        ms__router_reject(prepend_key(&domain->pool, buffer->entry, msg), status, deferred);
    remove_parked(policy, buffer);
}

static bool may_run(ms_system *system, const ms__send_policy *policy) {
    return !policy->entities.region ||
           (policy->entities.region->mode != MS__PAUSED && ms__holds_lease(system));
}

/* Starts the next instance of a parked entity on this node, and passes it the buffer. */
static void start_successor(ms_domain *domain, ms__send_policy *policy, ms__entity_buffer *buffer,
                            uint8_t depth, ms__queue *deferred) {
    ms__entry *entry = buffer->entry;
    int status = !may_run(domain->system, policy)                   ? MS_EUNREACHABLE
                 : depth > MAX_DRAIN_DEPTH                          ? MS_EDEAD
                 : ms__entity_start(domain, policy, entry) != MS_OK ? MS_EDEAD
                                                                    : MS_OK;
    if (status != MS_OK) {
        drop_parked(domain, policy, buffer, status, deferred);
        return;
    }
    bool is_restarted_for_stash = buffer->is_restarted_for_stash;
    size_t count = 0;
    for (ms_msg *msg; (msg = ms__send_policy_unbuffer(policy, &buffer->messages)); count++)
        ms__router_forward_buffered(domain, get_actor(entry), msg, deferred);
    LIST_REMOVE(buffer, link);
    free(buffer);
    ms__get_entity(entry)->buffer = nullptr;
    if (policy->entities.is_shutting_down) {
        drain_entity(domain, policy, entry, MS__DRAIN_FOR_SHUTDOWN, depth);
    } else if (ms__is_shard_moving(policy, ms__get_entity_shard(policy, entry))) {
        drain_entity(domain, policy, entry, MS__DRAIN_FOR_MOVE, depth);
    }
    if (!get_buffer(entry)) return;
    get_buffer(entry)->initial_count = count;
    get_buffer(entry)->is_restarted_for_stash = is_restarted_for_stash;
}

/* The entry of the entity of `policy` that is `id` or an ancestor of it, or nullptr. */
static const ms__entry *find_entity(ms_system *system, const ms__send_policy *policy, ms_id id) {
    for (; id && !ms__is_remote(id); id = ms_parent(system, id)) {
        const ms__entry *by_id = ms__map_find(&policy->entities.by_id, &id, sizeof id);
        if (by_id) return ms__get_instance(by_id)->entry;
    }
    return nullptr;
}

static bool is_in_stop_hooks(const ms_system *system, const ms__entry *entry) {
    const ms__actor *actor = entry ? ms__find_actor(system, get_actor(entry)) : nullptr;
    return actor && MS_LOAD_RELAXED(actor->shared_flags) & MS__STOPPING && get_buffer(entry);
}

/* Whether the stop hooks of `target` wait, directly or not, for `entry` to end. */
static bool is_awaited_by(ms_system *system, const ms__send_policy *policy, const ms__entry *entry,
                          const ms__entry *target, unsigned *step_budget) {
    if (entry == target) return true;
    if (!is_in_stop_hooks(system, entry) || !get_buffer(entry)->may_have_ask) return false;
    for (const ms_msg *msg = get_buffer(entry)->messages.head; msg && *step_budget;
         msg = msg->next) {
        if (msg->kind != MS__ASK) continue;
        --*step_budget;
        const ms__entry *asker = find_entity(system, policy, msg->from);
        if (is_in_stop_hooks(system, asker) &&
            is_awaited_by(system, policy, asker, target, step_budget))
            return true;
    }
    return false;
}

/* An instance in its stop hooks handles no message, and its successor starts only after them. So an
 * ask that closes a cycle of stop hooks can never be answered, and fails immediately. */
static bool reject_cyclic_ask(ms_domain *domain, const ms__send_policy *policy,
                              const ms__entry *target, ms_msg *ask) {
    ms_system *system = domain->system;
    if (!is_in_stop_hooks(system, target)) return false;
    const ms__entry *asker = find_entity(system, policy, ask->from);
    if (!asker || !is_awaited_by(system, policy, asker, target, &(unsigned){MAX_CYCLE_LENGTH}))
        return false;
    ms_reply_later(
        domain, (ms_reply_to){ask->from, ask->token}, MS_EDEADLOCK,
        ms__create_actor_error(domain, MS_EDEADLOCK,
                               "cannot ask %s: it is stopping, and waits for the caller to stop",
                               get_actor(target)));
    ms__msg_free(&domain->pool, ask);
    return true;
}

void ms__entity_buffer_message(ms_domain *domain, ms__send_policy *policy, ms__entry *entry,
                               ms_msg *msg, ms__queue *deferred) {
    if (msg->kind == MS__ASK && reject_cyclic_ask(domain, policy, entry, msg)) return;
    ms__entity_buffer *buffer = get_or_add_buffer(policy, entry);
    buffer->may_have_ask |= msg->kind == MS__ASK;
    uint8_t level = policy->entities.is_shutting_down
                        ? ms__get_drain_level(domain->system, ms_self(domain))
                        : 0;
    if (level > buffer->sender_level) buffer->sender_level = level;
    ms__send_policy_buffer(policy, &buffer->messages, msg);
    if (!get_actor(entry) && !ms__is_shard_moving(policy, ms__get_entity_shard(policy, entry)))
        start_successor(domain, policy, buffer, buffer->sender_level, deferred);
}

void ms__entity_mark_blocking_asker(const ms__entry *entry, ms_id asker) {
    ms__entity_buffer *buffer = get_buffer(entry);
    size_t index = 0;
    for (const ms_msg *msg = buffer ? buffer->messages.head : nullptr; msg; msg = msg->next) {
        if (index++ >= buffer->inherited_count && msg->kind == MS__ASK && msg->from == asker)
            buffer->blocking_asker = asker;
    }
}

/* Returns the last buffered ask that a draining actor depends on, or nullptr, and the caller's
 * drain level. */
static const ms_msg *find_blocking_ask(ms_system *system, ms__entity_buffer *buffer,
                                       uint8_t *level) {
    if (!buffer->may_have_ask) return nullptr;
    const ms_msg *found = nullptr;
    size_t index = 0;
    buffer->may_have_ask = false;
    for (const ms_msg *msg = buffer->messages.head; msg; msg = msg->next) {
        if (index++ < buffer->inherited_count || msg->kind != MS__ASK) continue;
        buffer->may_have_ask = true;
        uint8_t asker_level = ms__get_drain_level(system, msg->from);
        if (!asker_level && msg->from != buffer->blocking_asker) continue;
        found = msg;
        *level = asker_level;
    }
    buffer->blocking_asker = 0;
    return found;
}

bool ms__entity_deliver_buffered(ms_domain *domain, ms__actor *actor, bool is_stalled) {
    ms__send_policy *policy;
    ms__entry *entry = ms__entity_lock(domain, actor, &policy);
    if (!entry) return false;
    ms__entity_buffer *buffer = get_or_add_buffer(policy, entry);
    const ms_msg *last = is_stalled && buffer->messages.head
                             ? buffer->messages.tail
                             : find_blocking_ask(domain->system, buffer, &(uint8_t){0});
    bool has_messages = last;
    ms__queue deferred = {};
    /* The messages ahead of the ask go too, which keeps the order of each sender. */
    for (bool is_done = !last; !is_done;) {
        ms_msg *msg = ms__send_policy_unbuffer(policy, &buffer->messages);
        is_done = msg == last;
        ms__router_forward_buffered(domain, ms__get_actor_id(actor), msg, &deferred);
    }
    ms__router_unlock(domain, policy, &deferred);
    return has_messages;
}

static void forward_parked(ms_domain *domain, ms__send_policy *policy, ms__entity_buffer *buffer,
                           ms__shard *shard, ms__queue *deferred) {
    for (ms_msg *msg; (msg = ms__send_policy_unbuffer(policy, &buffer->messages));) {
        msg = prepend_key(&domain->pool, buffer->entry, msg);
        msg->flags = MS__OWNER_RESOLVED;
        if (msg->kind == MS__ASK) msg->subtype = MS__IS_ACCEPTED_ASK;
        ms__retarget_remote_ask(domain, msg, shard->owner);
        ms__router_forward_buffered(domain, shard->owner, msg, deferred);
    }
    shard->awaits_acknowledgement = true;
    remove_parked(policy, buffer);
}

bool ms__entities_release_parked(ms_domain *domain, ms__send_policy *policy, bool may_forward,
                                 ms__queue *deferred) {
    bool has_forwarded = false;
    for (ms__entity_buffer *buffer = LIST_FIRST(&policy->entities.parked), *next; buffer;
         buffer = next) {
        next = LIST_NEXT(buffer, link);
        ms__shard *shard = ms__get_entity_shard(policy, buffer->entry);
        uint8_t level;
        if (policy->router.is_closing) {
            drop_parked(domain, policy, buffer, MS_EDEAD, deferred);
        } else if (shard->owner == policy->entities.region->router) {
            start_successor(domain, policy, buffer, 0, deferred);
        } else if (shard->running_count) {
            /* The shard cannot move before the caller has stopped, so the caller is served here. */
            if (find_blocking_ask(domain->system, buffer, &level))
                start_successor(domain, policy, buffer, level, deferred);
        } else if (!shard->owner) {
            drop_parked(domain, policy, buffer, MS_EUNREACHABLE, deferred);
        } else if (may_forward && !shard->pin_count &&
                   domain->system->remote.is_reachable(domain->system, shard->owner)) {
            forward_parked(domain, policy, buffer, shard, deferred);
            has_forwarded = true;
        }
    }
    return has_forwarded;
}

void ms__entities_evict(ms_domain *domain, ms__send_policy *policy) {
    for (ms__entry *entry = nullptr; (entry = ms__map_next(&policy->entities.by_key, entry));) {
        if (get_actor(entry) && ms__is_shard_moving(policy, ms__get_entity_shard(policy, entry)))
            drain_entity(domain, policy, entry, MS__DRAIN_FOR_MOVE, 0);
    }
}

void ms__entities_kill(ms_domain *domain, ms__send_policy *policy) {
    for (ms__entry *entry = nullptr; (entry = ms__map_next(&policy->entities.by_key, entry));) {
        if (!get_actor(entry)) continue;
        get_or_add_buffer(policy, entry);
        ms_kill(domain, get_actor(entry));
    }
}

size_t ms__entities_passivate_stale(ms_domain *domain, ms__send_policy *policy,
                                    uint64_t minimum_token) {
    size_t count = 0;
    for (ms__entry *by_id = nullptr; (by_id = ms__map_next(&policy->entities.by_id, by_id));) {
        if (ms__get_instance(by_id)->fencing_token >= minimum_token) continue;
        drain_entity(domain, policy, ms__get_instance(by_id)->entry, MS__DRAIN_FOR_MOVE, 0);
        count++;
    }
    return count;
}

bool ms__entities_get_shutdown_rank(ms_system *system, ms_id router, uint64_t *rank) {
    ms__send_policy *policy = ms__send_policy_lock(system, router);
    if (!policy) return false;
    /* A singleton starts when it is declared, so before the entities that use it. */
    uint64_t is_not_singleton = !policy->entities.region || !policy->entities.region->is_singleton;
    *rank = is_not_singleton << 32 | policy->entities.start_order;
    bool has_entities = policy->router.route == MS_ROUTE_ENTITY;
    uv_mutex_unlock(&policy->lock);
    return has_entities;
}

/* `draining` may be nullptr. Returns whether an instance is handling its predecessor's stash. */
static bool drain_all(ms_domain *domain, ms__send_policy *policy, ms__id_list *draining) {
    bool has_stash = false;
    policy->entities.is_shutting_down = true;
    for (ms__entry *entry = nullptr; (entry = ms__map_next(&policy->entities.by_key, entry));) {
        if (!get_actor(entry)) continue;
        drain_entity(domain, policy, entry, MS__DRAIN_FOR_SHUTDOWN, 0);
        if (draining) ms__id_list_add(draining, get_actor(entry));
        has_stash |= get_buffer(entry)->is_restarted_for_stash;
    }
    return has_stash;
}

bool ms__entities_shut_down(ms_domain *domain, ms_id router, ms__id_list *draining) {
    ms__send_policy *policy = ms__send_policy_lock(domain->system, router);
    if (!policy) return false;
    bool has_stash = drain_all(domain, policy, draining);
    uv_mutex_unlock(&policy->lock);
    return has_stash;
}

bool ms__entities_drain_for_stop(ms_domain *domain, ms__actor *router) {
    ms_id id = ms__get_actor_id(router);
    if (router->flags & MS__KILLED) return false;
    ms__send_policy *policy = ms__send_policy_lock(domain->system, id);
    bool can_move = policy->entities.region && !policy->router.is_closing;
    uv_mutex_unlock(&policy->lock);
    if (can_move && domain->system->remote.withdraw_service(domain, id)) return true;

    policy = ms__send_policy_lock(domain->system, id);
    bool has_entities = policy->entities.by_id.count;
    if (has_entities && !policy->router.is_closing) {
        policy->router.is_closing = true;
        drain_all(domain, policy, nullptr);
    }
    uv_mutex_unlock(&policy->lock);
    return has_entities;
}

bool ms__entity_passivate(ms_domain *domain, ms__actor *actor, bool only_if_idle) {
    if (only_if_idle && !ms__is_idle(domain, actor)) return false;
    ms__send_policy *policy;
    ms__entry *entry = ms__entity_lock(domain, actor, &policy);
    if (!entry) return actor->flags & MS__ENTITY;
    /* A sender counts its message under this lock, so none can be on its way unnoticed. */
    bool passivates = !only_if_idle || !ms__has_unseen_messages(actor);
    if (passivates && !get_buffer(entry))
        drain_entity(domain, policy, entry, MS__DRAIN_FOR_PASSIVATION, 0);
    if (!only_if_idle) get_buffer(entry)->is_passivation_requested = true;
    uv_mutex_unlock(&policy->lock);
    return passivates;
}

bool ms_passivate(ms_domain *domain) {
    return ms__entity_passivate(domain, ms__get_current_actor(domain), false);
}

void ms__entity_on_ending(ms_domain *domain, ms__actor *actor) {
    ms__send_policy *policy;
    ms__entry *entry = ms__entity_lock(domain, actor, &policy);
    if (!entry) return;
    get_or_add_buffer(policy, entry);
    uv_mutex_unlock(&policy->lock);
}

/* An instance that passivates itself relies on a successor for its stash, even during a shutdown.
 * Each successor must leave fewer messages than it started with, so that the shutdown ends. */
static bool needs_successor(const ms__entity_buffer *buffer, const ms__queue *unhandled) {
    if (!buffer->is_passivation_requested || !unhandled->head) return false;
    size_t count = 0;
    for (const ms_msg *msg = unhandled->head; msg; msg = msg->next) count++;
    return !buffer->initial_count || count < buffer->initial_count;
}

void ms__entity_on_ended(ms_domain *domain, ms__actor *actor, ms__queue *unhandled) {
    ms__send_policy *policy;
    ms__entry *entry = ms__entity_lock(domain, actor, &policy);
    if (!entry) return;
    ms_id id = ms__get_actor_id(actor);
    ms__entity_buffer *buffer = get_or_add_buffer(policy, entry);
    ms__shard *shard = ms__get_entity_shard(policy, entry);
    ms__map_remove(&policy->entities.by_id, &id, sizeof id);
    ms__get_entity(entry)->actor = 0;
    LIST_INSERT_HEAD(&policy->entities.parked, buffer, link);
    if (shard) shard->running_count--;

    bool has_new_messages = buffer->messages.head, is_moving = ms__is_shard_moving(policy, shard);
    bool has_next_owner = is_moving && shard->owner && !policy->router.is_closing;
    bool is_final = !has_next_owner && (is_moving || policy->entities.is_shutting_down);
    bool restarts_here =
        is_final && !(actor->flags & MS__KILLED) && needs_successor(buffer, unhandled);
    buffer->is_restarted_for_stash = restarts_here;
    if (!is_final || has_new_messages || restarts_here)
        buffer->inherited_count =
            ms__send_policy_buffer_in_front(policy, &buffer->messages, unhandled);
    ms__queue deferred = {};
    if (!buffer->messages.head) {
        remove_parked(policy, buffer);
    } else if (!is_moving || restarts_here || policy->router.is_closing ||
               !may_run(domain->system, policy)) {
        start_successor(domain, policy, buffer, buffer->sender_level, &deferred);
    }
    if (policy->entities.region) ms__shard_region_start_singleton(domain, policy);
    ms__router_unlock(domain, policy, &deferred);
}

void ms__entities_clear(ms__pool *pool, ms__send_policy *policy) {
    for (ms__entry *entry = nullptr; (entry = ms__map_next(&policy->entities.by_key, entry));) {
        ms__entity_buffer *buffer = get_buffer(entry);
        /* With its key in front again, a message can be routed again or reported whole. */
        for (ms_msg *msg; buffer && (msg = ms__send_policy_unbuffer(policy, &buffer->messages));)
            ms__send_policy_buffer(policy, &policy->buffered, prepend_key(pool, entry, msg));
        free(buffer);
    }
    LIST_INIT(&policy->entities.parked);
    ms__map_clear(&policy->entities.by_key);
    ms__map_clear(&policy->entities.by_id);
    ms__msg_free(pool, policy->entities.start);
    policy->entities.start = nullptr;
    policy->entities.is_shutting_down = false;
}
