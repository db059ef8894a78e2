/* A domain's table of resources, and their deadlines in its timer wheel. */
#include "runtime/actor/ask.h"
#include "runtime/actor/backpressure.h"
#include "runtime/actor/barrier.h"
#include "runtime/actor/drain.h"
#include "runtime/actor/invariants.h"
#include "runtime/actor/lifecycle.h"
#include "runtime/actor/quiescence.h"
#include "runtime/actor/resource_chunks.h"
#include "runtime/actor/timer.h"
#include "runtime/actor/wait.h"
#include "runtime/maintenance.h"
#include "runtime/observe/topics.h"

/* Timers expire in batches between turns, so that each tick is handled while it is still in cache.
 */
enum { EXPIRIES_PER_POLL = 32 };

ms__actor_resource *ms__resource_get_by_index(const ms_domain *domain, uint32_t index) {
    MS_ASSERT(index > 0 && index <= domain->resources.count);
    return &domain->resources
                .chunks[index >> MS__RESOURCE_CHUNK_BITS][index % MS__RESOURCES_PER_CHUNK];
}

ms__actor_resource *ms__resource_new(ms_domain *domain, ms__actor *owner, ms__resource_kind kind) {
    MS_ASSERT(ms__is_owner_domain(domain, owner));
    ms__actor_resource *resource;
    if (MS_LIKELY(domain->resources.first_free)) {
        resource = ms__resource_get_by_index(domain, domain->resources.first_free);
        domain->resources.first_free = resource->next;
    } else if (!(resource = ms__resource_table_grow(domain))) {
        return nullptr;
    }
    uint32_t index = ms__get_token_index(resource->token);
    MS_ASSERT(resource->kind == MS__FREE_RESOURCE && !resource->msg && !resource->node.next);
    resource->kind = (uint8_t)kind;
    resource->owner = owner;
    resource->fanout.balance = 0;
    resource->is_tick_queued = false;
    resource->entity_ask = nullptr;
    resource->previous = 0;
    resource->next = owner->first_resource;
    if (owner->first_resource)
        ms__resource_get_by_index(domain, owner->first_resource)->previous = index;
    owner->first_resource = index;
    return resource;
}

ms__actor_resource *ms__resource_find(const ms_domain *domain, ms_token token) {
    uint32_t index = ms__get_token_index(token);
    if (index - 1 >= domain->resources.count) return nullptr;
    ms__actor_resource *resource = ms__resource_get_by_index(domain, index);
    return resource->token == token % MS__TOKEN_LIMIT && resource->kind ? resource : nullptr;
}

void ms__resource_disarm(ms_domain *domain, ms__actor_resource *resource) {
    if (!resource->node.next) return;
    MS_ASSERT(MS_LOAD_RELAXED(domain->resources.armed_count) > 0);
    ms__wheel_remove(&domain->resources.wheel, &resource->node);
    MS_ADD_SINGLE_WRITER(domain->resources.armed_count, -1);
}

void ms__resource_free(ms_domain *domain, ms__actor_resource *resource) {
    MS_ASSERT(resource->kind != MS__FREE_RESOURCE && ms__is_owner_domain(domain, resource->owner));
    MS_ASSERT(resource->previous ||
              resource->owner->first_resource == ms__get_token_index(resource->token));
    ms__resource_disarm(domain, resource);
    if (resource->kind != MS__REQUEST) {
        ms__count_pending_resource(resource, -1);
        ms__count_awaited_pipe(domain, resource, -1);
    }
    if (MS_UNLIKELY(resource->kind == MS__SUBSCRIPTION)) {
        ms__topic_remove_subscriber(domain, resource->as.topic, ms__get_actor_id(resource->owner));
    }
    if (ms__is_request(resource) && MS_UNLIKELY(resource->entity_ask))
        domain->system->routing.free_entity_ask(resource->entity_ask);
    ms__msg_free(&domain->pool, resource->msg);
    resource->msg = nullptr;
    if (resource->next)
        ms__resource_get_by_index(domain, resource->next)->previous = resource->previous;
    if (resource->previous) {
        ms__resource_get_by_index(domain, resource->previous)->next = resource->next;
    } else {
        resource->owner->first_resource = resource->next;
    }
    resource->kind = MS__FREE_RESOURCE;
    resource->token += MS__TOKEN_GENERATION;
    if (MS_UNLIKELY(resource->token >= MS__TOKEN_LIMIT))
        return; /* Its generations are exhausted. */
    resource->next = domain->resources.first_free;
    domain->resources.first_free = ms__get_token_index(resource->token);
}

static void set_next_deadline(ms_domain *domain, uint64_t tick) {
    ms_system *system = domain->system;
    int64_t time = system->epoch + (int64_t)tick * MS_MILLISECOND;
    /* A stale read is harmless: after a deadline expires, this domain sets the next one. */
    if (MS_LIKELY(time >= MS_LOAD_RELAXED(domain->next_deadline))) return;
    atomic_store(&domain->next_deadline, time);
    system->platform->set_timer(system->platform, time);
}

/* The first tick at or after `deadline`. */
static uint64_t get_tick(const ms_domain *domain, int64_t deadline) {
    uint64_t since_epoch = (uint64_t)ms__max(deadline - domain->system->epoch, 0);
    return (since_epoch + MS_MILLISECOND - 1) / MS_MILLISECOND;
}

void ms__resource_table_arm_maintenance(ms_domain *domain, int64_t deadline) {
    ms__wheel_node *timer = &domain->resources.maintenance_timer;
    uint64_t tick = get_tick(domain, deadline);
    if (timer->next && timer->tick <= tick) return;
    if (timer->next) ms__wheel_remove(&domain->resources.wheel, timer);
    ms__wheel_add(&domain->resources.wheel, timer, tick);
    set_next_deadline(domain, tick);
}

void ms__resource_arm(ms_domain *domain, ms__actor_resource *resource, int64_t deadline) {
    MS_ASSERT(resource->kind != MS__FREE_RESOURCE);
    ms__resource_disarm(domain, resource);
    if (deadline > MS_FOREVER - MS_SECOND) return;
    uint64_t tick = get_tick(domain, deadline);
    ms__wheel_add(&domain->resources.wheel, &resource->node, tick);
    MS_ADD_SINGLE_WRITER(domain->resources.armed_count, 1);
    set_next_deadline(domain, tick);
}

static void expire_resource(ms_domain *domain, ms__actor_resource *resource) {
    ms__actor *owner = resource->owner;
    if (ms__is_request(resource) && resource->entity_ask &&
        domain->system->routing.send_probe(domain, resource)) {
        return;
    }
    switch (resource->kind) {
    case MS__BARRIER: ms__barrier_repeat(domain, resource); break;
    case MS__TIMER: ms__expire_timer(domain, resource); break;
    case MS__DEFERRED_REPLY: ms__resource_free(domain, resource); break;
    case MS__PIPE: ms__expire_pipe(domain, resource); break;
    case MS__BACKPRESSURE_WAIT: ms__poll_backpressure_wait(domain, resource); break;
    case MS__STOP_DEADLINE: ms__handle_stop_timeout(domain, owner); break;
    case MS__DRAIN_POLL: ms__drain_step(domain, owner); break;
    case MS__IDLE_NOTIFICATION:
    case MS__IDLE_PASSIVATION: ms__expire_idle_timer(domain, resource); break;
    default:
        if (ms__get_state(owner) >= MS__BACKOFF) {
            ms__restart_actor(domain, owner);
        } else {
            owner->flags |= MS__EXPIRED;
            ms__wake(domain, owner);
        }
    }
}

void ms__resource_table_expire(ms_domain *domain) {
    ms_system *system = domain->system;
    uint64_t now = (uint64_t)((ms_now(system) - system->epoch) / MS_MILLISECOND);
    unsigned budget = domain->attached ? UINT32_MAX : EXPIRIES_PER_POLL;
    for (ms__wheel_node *node; budget && (node = ms__wheel_pop(&domain->resources.wheel, now));
         budget--) {
        if (MS_UNLIKELY(node == &domain->resources.maintenance_timer)) {
            atomic_fetch_or(&domain->maintenance, MS__MAINTENANCE_DUE);
            continue;
        }
        ms__actor_resource *resource = (ms__actor_resource *)node;
        MS_ASSERT(resource->kind != MS__FREE_RESOURCE && node->tick <= now);
        /* Delivery unlinks the resource from these neighbours, which are probably not in cache. */
        if (resource->next)
            __builtin_prefetch(&ms__resource_get_by_index(domain, resource->next)->previous, 1);
        if (resource->previous)
            __builtin_prefetch(&ms__resource_get_by_index(domain, resource->previous)->next, 1);
        expire_resource(domain, resource);
        MS_ADD_SINGLE_WRITER(domain->resources.armed_count, -1);
    }
    domain->resources.has_overdue = !budget;
    if (!budget) return;
    uint64_t next = ms__wheel_next(&domain->resources.wheel);
    if (next != MS__NEVER) set_next_deadline(domain, next);
}

void ms__resource_table_cancel_all(ms_domain *domain, ms__actor *actor, const ms_msg *error) {
    while (actor->first_resource) {
        ms__actor_resource *resource = ms__resource_get_by_index(domain, actor->first_resource);
        const ms__actor_resource ended = *resource;
        ms__resource_free(domain, resource);
        if (ended.kind == MS__DEFERRED_REPLY)
            ms__reply_with_error(domain, ended.as.deferred_reply, error);
        if (ended.kind == MS__CLEANUP_HANDLER)
            ended.as.cleanup.release(domain, ended.as.cleanup.context);
    }
    actor->wait_resource = 0;
    actor->flags &= ~(uint32_t)MS__IDLE_TIMERS;
}

int ms_add_cleanup_handler(ms_domain *domain, void (*release)(ms_domain *domain, void *context),
                           void *context, ms_token *handler) {
    ms__actor_resource *resource =
        ms__resource_new(domain, ms__get_current_actor(domain), MS__CLEANUP_HANDLER);
    if (!resource) return MS_ELIMIT;
    resource->as.cleanup.release = release;
    resource->as.cleanup.context = context;
    *handler = resource->token;
    return MS_OK;
}

bool ms_cancel(ms_domain *domain, ms_token token) {
    ms__actor_resource *resource = ms__resource_find(domain, token);
    if (!resource || resource->kind > MS__DEFERRED_REPLY ||
        resource->owner->wait_resource == ms__get_token_index(token)) {
        return false;
    }
    ms__resource_free(domain, resource);
    return true;
}

void ms__resource_table_destroy(ms_domain *domain) {
    ms__resource_table *table = &domain->resources;
    for (uint32_t chunk = 0; table->count && chunk <= table->count >> MS__RESOURCE_CHUNK_BITS;
         chunk++) {
        free(table->chunks[chunk]);
    }
    free(table->chunks);
}
