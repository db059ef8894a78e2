/* Timers that send messages. A *tick* is such a message. A queued tick is valid only while its
 * resource exists, so a cancel or a restart also discards ticks that are already in the mailbox. */
#include "runtime/actor/timer.h"
#include "runtime/actor/mailbox.h"
#include "runtime/actor/quiescence.h"
#include "runtime/domain.h"

/* For delays of at least this length, the error of the cheaper clock is within 0.2%. */
constexpr int64_t LONG_DELAY = 10 * MS_SECOND;

static void queue_tick(ms_domain *domain, ms__actor_resource *resource, ms_msg *tick) {
    tick->kind = MS__TICK;
    tick->token = resource->token;
    resource->is_tick_queued = true;
    MS_ADD_SINGLE_WRITER(resource->owner->local_delta, ms__get_msg_charge(tick));
    ms__mailbox_put(domain, resource->owner, tick);
}

static bool is_waiting_for_message(const ms__actor *actor) {
    ms__state state = ms__get_state(actor);
    return (state == MS__IDLE || state == MS__WAIT_MESSAGE) && !actor->mailbox.head;
}

/* While the system or the actor drains, a periodic timer must not keep it busy indefinitely. It
 * still ticks while an actor awaits a reply, which may depend on it. */
static bool suppresses_ticks(ms_domain *domain, const ms__actor *owner) {
    if (owner->flags & MS__DRAINING)
        return !is_waiting_for_message(owner) || !ms__has_deferred_reply(domain, owner);
    return MS_LOAD_RELAXED(domain->system->draining) && !MS_LOAD_RELAXED(domain->background) &&
           (!is_waiting_for_message(owner) || !ms__needs_ticks(domain->system));
}

static void queue_periodic(ms_domain *domain, ms__actor_resource *resource, ms_msg *tick) {
    if (!tick) return;
    if (MS_LOAD_RELAXED(domain->system->draining)) tick->flags |= MS__CAUSED_BY_TICK;
    queue_tick(domain, resource, tick);
}

void ms__expire_timer(ms_domain *domain, ms__actor_resource *resource) {
    int64_t period = resource->as.timer.period;
    if (!period) {
        ms_msg *tick = resource->msg ? resource->msg
                                     : ms__msg_new_or_abort(&domain->pool, resource->inline_size);
        if (!resource->msg)
            memcpy(tick->data, resource->inline_values, sizeof resource->inline_values);
        resource->msg = nullptr;
        queue_tick(domain, resource, tick);
        return;
    }
    /* Ticks stay aligned to the period. Those that a busy actor misses are skipped. */
    int64_t late = ms__max(ms_now(domain->system) - resource->as.timer.due, 0);
    resource->as.timer.due = ms__add_delay(resource->as.timer.due + late / period * period, period);
    ms__resource_arm(domain, resource, resource->as.timer.due);
    if (resource->is_tick_queued || suppresses_ticks(domain, resource->owner)) return;
    queue_periodic(domain, resource, ms__msg_copy(&domain->pool, resource->msg));
}

void ms__acknowledge_tick(ms_domain *domain, ms__actor_resource *resource) {
    resource->is_tick_queued = false;
    if (resource->kind == MS__PIPED ||
        (resource->kind == MS__TIMER && !resource->as.timer.period)) {
        ms__resource_free(domain, resource);
    } else if (resource->kind == MS__CLEANUP_HANDLER) {
        resource->on_tick(domain, resource->as.cleanup.context);
    }
}

int ms_timer_start(ms_domain *domain, int64_t delay, int64_t period, ms_msg *msg, ms_token *timer) {
    if (!msg) return MS_ENOMEM;
    bool full = MS_LOAD_RELAXED(domain->system->free_list.exceeds_limit);
    ms__actor_resource *resource =
        full ? nullptr : ms__resource_new(domain, ms__get_current_actor(domain), MS__TIMER);
    if (!resource) {
        ms__msg_free(&domain->pool, msg);
        return full ? MS_EFULL : MS_ELIMIT;
    }
    *timer = resource->token;
    if (!period && msg->size <= sizeof resource->inline_values) {
        resource->inline_size = (uint8_t)msg->size;
        memcpy(resource->inline_values, msg->data, sizeof resource->inline_values);
        ms__msg_free(&domain->pool, msg);
    } else {
        resource->msg = msg;
    }
    resource->as.timer.period = period;
    ms__count_pending_resource(resource, 1);
    if (!delay && !period) {
        ms__expire_timer(domain, resource);
    } else {
        resource->as.timer.due = !period && delay >= LONG_DELAY
                                     ? ms_deadline(domain, delay)
                                     : ms__add_delay(ms_now(domain->system), delay);
        ms__resource_arm(domain, resource, resource->as.timer.due);
    }
    return MS_OK;
}

void ms__restart_idle_timers(ms_domain *domain, ms__actor *actor) {
    for (int i = 0; i < 2; i++) {
        ms__actor_resource *resource = ms__resource_find(domain, actor->extra->idle_timers[i]);
        if (resource)
            ms__resource_arm(domain, resource, ms_deadline(domain, resource->as.timer.period));
    }
}

void ms__expire_idle_timer(ms_domain *domain, ms__actor_resource *resource) {
    ms__actor *actor = resource->owner;
    if (!is_waiting_for_message(actor) || resource->is_tick_queued) {
        ms__resource_arm(domain, resource, ms_deadline(domain, resource->as.timer.period));
    } else if (resource->kind == MS__IDLE_PASSIVATION) {
        if (!domain->system->routing.passivate(domain, actor, true))
            ms__resource_arm(domain, resource, ms_deadline(domain, resource->as.timer.period));
    } else if (!suppresses_ticks(domain, actor)) {
        ms_writer writer;
        ms_writer_init(&writer, domain);
        ms_write_text(&writer, "idle");
        queue_periodic(domain, resource, ms_writer_finish(&writer));
    }
}

int ms__set_idle_timer(ms_domain *domain, ms__actor *actor, ms__resource_kind kind,
                       int64_t period) {
    ms_token *token = &ms__get_extra(actor)->idle_timers[kind - MS__IDLE_NOTIFICATION];
    ms__actor_resource *resource = ms__resource_find(domain, *token);
    if (resource) ms__resource_free(domain, resource);
    if (!period) return MS_OK;
    if (!(resource = ms__resource_new(domain, actor, kind))) return MS_ELIMIT;
    *token = resource->token;
    resource->as.timer.period = period;
    actor->flags |= MS__IDLE_TIMERS;
    ms__resource_arm(domain, resource, ms_deadline(domain, period));
    return MS_OK;
}

int ms_idle(ms_domain *domain, int64_t period) {
    return ms__set_idle_timer(domain, ms__get_current_actor(domain), MS__IDLE_NOTIFICATION, period);
}
