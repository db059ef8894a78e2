/* Entities: one child for each key, started by the first sender to that key. */
#include "routing/entities.h"

#include "routing/entity_ask.h"

#include "routing/entity_id.h"
#include "routing/entity_stop.h"
#include "routing/router.h"
#include "runtime/actor/spawn.h"
#include "runtime/actor/timer.h"
#include "runtime/placement.h"

#include <inttypes.h>
#include <stdio.h>

/* An instance that starts in a shard that is leaving this node must keep a token below that of its
 * successor, which may already be the system's. */
static uint64_t assign_token(const ms_system *system, const ms__send_policy *policy,
                             ms__shard *shard) {
    if (!shard->token || shard->owner == policy->entities.region->router)
        shard->token = MS_LOAD_RELAXED(system->fencing_token);
    return shard->token;
}

int ms__entity_start(ms_domain *domain, ms__send_policy *policy, ms__entry *entry) {
    MS_ASSERT(ms__is_lock_held(&policy->lock) && !ms__get_entity(entry)->actor);
    ms_reader key = ms__get_entity_key(entry);
    const uint8_t *bytes = key.at;
    ms_spawn_options options = policy->entities.options;
    ms_value value = {.type = MS_STRING, .as.string = {"instance", strlen("instance")}};
    char digits[32];
    if (entry->key_size) ms_read(&key, &value);
    options.name = value.type == MS_STRING ? value.as.string.data : digits;
    options.name_size = value.type == MS_STRING
                            ? value.as.string.size
                            : (size_t)snprintf(digits, sizeof digits, "%" PRId64, value.as.integer);
    for (;;) {
        const ms_msg *template = policy->entities.start;
        ms_msg *start = ms__msg_new(&domain->pool, (size_t)template->size + entry->key_size);
        if (!start) return MS_ENOMEM;
        memcpy(start->data, template->data, template->size);
        memcpy(start->data + template->size, bytes, entry->key_size);
        start->start_mode = policy->entities.region ? MS__STARTS_LEASED_ENTITY : MS__STARTS_ENTITY;
        ms_id id;
        int status =
            ms__spawn(domain, MS_LOAD_RELAXED(policy->owner), policy->entities.spawn_count++,
                      policy->entities.engine, start, &options, &id);
        /* A predecessor from before the router restarted has the name. */
        if (status == MS_EEXIST) {
            options.name = nullptr;
            continue;
        }
        if (status != MS_OK) return status;
        ms__entry *by_id = ms__map_put_or_abort(&policy->entities.by_id, &id, sizeof id);
        ms__get_instance(by_id)->entry = entry;
        ms__shard *shard = ms__get_entity_shard(policy, entry);
        if (shard) {
            ms__get_instance(by_id)->fencing_token = assign_token(domain->system, policy, shard);
            shard->running_count++;
        }
        ms__get_entity(entry)->actor = id;
        return MS_OK;
    }
}

void ms__entity_remove(ms__send_policy *policy, ms__entry *entry) {
    ms__shard *shard = ms__get_entity_shard(policy, entry);
    MS_ASSERT(!shard || shard->entry_count > shard->running_count);
    if (shard && !--shard->entry_count) shard->token = 0;
    ms__map_unlink(&policy->entities.by_key, entry);
    free(entry);
}

/* A new entry has no actor if its first message is to be buffered. */
static int find_or_start(ms_domain *domain, ms__send_policy *policy, const void *key, size_t size,
                         ms__entry **entry) {
    if (MS_LIKELY(*entry = ms__entity_id_find(domain, &policy->entities.by_key, key, size)))
        return MS_OK;
    if (!(*entry = ms__map_put(&policy->entities.by_key, key, size))) return MS_ENOMEM;
    ms__shard *shard = ms__get_entity_shard(policy, *entry);
    if (shard) shard->entry_count++;
    if (policy->entities.is_shutting_down || ms__is_shard_moving(policy, shard)) return MS_OK;
    int status = ms__entity_start(domain, policy, *entry);
    if (status != MS_OK) ms__entity_remove(policy, *entry);
    return status;
}

int ms__entity_start_keyless(ms_domain *domain, ms__send_policy *policy) {
    if (policy->entities.is_shutting_down) return MS_ECLOSED;
    ms__entry *entry;
    return find_or_start(domain, policy, "", 0, &entry);
}

/* Borrows `msg`. Removes its key, and finds or adds the key's entry. */
static int take_key_and_find_entry(ms_domain *domain, ms__send_policy *policy, ms_msg *msg,
                                   ms__entry **entry) {
    if (policy->entities.region && policy->entities.region->is_singleton)
        return find_or_start(domain, policy, "", 0, entry);
    ms_reader key = ms_msg_reader(msg), rest = key;
    ms_value value;
    int64_t integer;
    int status;
    if (!ms_read(&rest, &value)) return MS_EUNHANDLED;
    if (value.type == MS_STRING || value.type == MS_INTEGER) {
        status = find_or_start(domain, policy, key.at, (size_t)(rest.at - key.at), entry);
    } else if (ms_read_integer(&(ms_reader){key.at, key.end}, &integer)) {
        ms_writer normalized; /* 7.0 and 7 are one entity. */
        ms_writer_init(&normalized, domain);
        ms_write_integer(&normalized, integer);
        status =
            find_or_start(domain, policy, normalized.base, ms_writer_offset(&normalized), entry);
    } else {
        return MS_EUNHANDLED;
    }
    if (status != MS_OK) return status;
    domain->pool.unreported_bytes -= rest.at - key.at;
    msg->size = (uint32_t)(rest.end - rest.at);
    memmove(msg->data, rest.at, msg->size);
    return MS_OK;
}

int ms__entity_try_route(ms_domain *domain, ms__send_policy *policy, ms_msg *msg,
                         ms__queue *deferred) {
    ms__entry *entry;
    int status;
    ms__entity_ask *ask =
        msg->kind == MS__ASK ? ms__entity_ask_record(domain, policy, msg) : nullptr;
    if (policy->entities.region &&
        policy->entities.region->try_resolve_owner(domain, policy, msg, deferred, &status))
        return status;
    status = take_key_and_find_entry(domain, policy, msg, &entry);
    if (status == MS_EUNHANDLED) {
        ms__router_reject(msg, status, deferred);
        return MS_OK;
    }
    if (status != MS_OK) return status == MS_ECLOSED ? status : MS_EFULL;
    ms_id actor = ms__get_entity(entry)->actor;
    if (ask) ask->entity = actor;
    if (MS_LIKELY(actor && !ms__get_entity(entry)->buffer))
        return ms__router_try_forward(domain, actor, msg, deferred);
    ms__entity_buffer_message(domain, policy, entry, msg, deferred);
    return MS_OK;
}

ms_id ms__entity_locate(ms_domain *domain, ms_id router, ms_reader id) {
    ms__send_policy *policy = ms__send_policy_lock(domain->system, router);
    if (!policy) return router;
    ms_id found = router;
    if (policy->router.route == MS_ROUTE_ENTITY) {
        if (policy->entities.region && policy->entities.region->is_singleton) id.end = id.at;
        const ms__entry *entry =
            ms__entity_id_find(domain, &policy->entities.by_key, id.at, (size_t)(id.end - id.at));
        const ms__shard *shard =
            policy->entities.region ? ms__get_shard(policy->entities.region, id) : nullptr;
        found = entry ? ms__get_entity(entry)->actor : 0;
        if (!found && shard && shard->is_open && shard->owner != router) found = shard->owner;
    }
    uv_mutex_unlock(&policy->lock);
    return found;
}

ms__entry *ms__entity_lock(ms_domain *domain, const ms__actor *actor, ms__send_policy **policy) {
    ms_id id = ms__get_actor_id(actor);
    if (!(*policy = ms__send_policy_lock(domain->system, actor->parent))) return nullptr;
    ms__entry *by_id = ms__map_find(&(*policy)->entities.by_id, &id, sizeof id);
    if (!by_id) uv_mutex_unlock(&(*policy)->lock);
    return by_id ? ms__get_instance(by_id)->entry : nullptr;
}

bool ms__is_singleton(ms_domain *domain, const ms__actor *actor) {
    ms__send_policy *policy;
    if (!ms__entity_lock(domain, actor, &policy)) return false;
    bool is_singleton = policy->entities.region && policy->entities.region->is_singleton;
    uv_mutex_unlock(&policy->lock);
    return is_singleton;
}

void ms__entity_on_started(ms_domain *domain, ms__actor *actor) {
    ms__send_policy *policy;
    if (!ms__entity_lock(domain, actor, &policy)) return;
    int64_t idle_timeout = policy->entities.idle_timeout;
    uv_mutex_unlock(&policy->lock);
    if (idle_timeout) ms__set_idle_timer(domain, actor, MS__IDLE_PASSIVATION, idle_timeout);
}

uint64_t ms_fencing_token(ms_domain *domain) {
    uint64_t token = 0;
    for (ms_id id = ms_self(domain), parent; id && !token; id = parent) {
        ms__send_policy *policy =
            ms__send_policy_lock(domain->system, parent = ms_parent(domain->system, id));
        if (!policy) continue;
        const ms__entry *by_id = ms__map_find(&policy->entities.by_id, &id, sizeof id);
        if (by_id) token = ms__get_instance(by_id)->fencing_token;
        uv_mutex_unlock(&policy->lock);
    }
    return token;
}

int ms_router_start_entities(ms_domain *domain, ms_msg *start, const ms_spawn_options *options,
                             int64_t idle_timeout) {
    if (!start) return MS_ENOMEM;
    ms__send_policy *policy = ms__send_policy_lock(domain->system, ms_self(domain));
    unsigned dispatcher;
    /* A C actor starts from pointers, which a message of values cannot hold. */
    bool native = MS_LOAD_RELAXED(domain->engine) == &domain->system->native;
    bool is_configurable =
        policy && policy->router.route == MS_ROUTE_ENTITY &&
        (!policy->router.is_open || (policy->entities.region && policy->entities.region->is_proxy));
    int status = !is_configurable || native
                     ? MS_EINVAL
                     : ms__find_dispatcher(domain, options->dispatcher, &dispatcher);
    if (status != MS_OK) {
        if (policy) uv_mutex_unlock(&policy->lock);
        ms__msg_free(&domain->pool, start);
        return status;
    }
    ms__msg_free(&domain->pool, policy->entities.start);
    policy->entities.start = start;
    policy->entities.engine = MS_LOAD_RELAXED(domain->engine);
    policy->entities.options = *options;
    policy->entities.options.dispatcher = ms__get_dispatcher_name(domain->system, dispatcher);
    policy->entities.idle_timeout = idle_timeout;
    policy->entities.start_order = atomic_fetch_add(&domain->system->entity_router_count, 1);
    ms__router_open(domain, policy);
    return MS_OK;
}
