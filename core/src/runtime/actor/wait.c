/* Suspending and waking actors. */
#include "runtime/actor/wait.h"
#include "runtime/actor/lifecycle.h"
#include "runtime/domain.h"

enum { SCANS_PER_TURN = 64 };

/* Whether an actor in this state keeps a finished script's process alive. */
static MS_INLINE int has_pending_work(ms__state state) {
    return (1 << MS__WAIT_SLEEP | 1 << MS__WAIT_REPLY | 1 << MS__WAIT_CAPACITY | 1 << MS__WAIT_IO |
            1 << MS__WAIT_PARENT_WITH_MESSAGES | 1 << MS__BACKOFF_WITH_MESSAGES) >>
               state &
           1;
}

/* A remote reply does not depend on this node's timers, so a poll of another node is in neither
 * count. */
static MS_NOINLINE void count_poll(ms_domain *domain, ms__actor *actor, int change) {
    if (change > 0)
        actor->flags |= ms__is_remote(MS_LOAD_RELAXED(actor->waits_on))
                            ? MS__POLLS
                            : MS__POLLS | MS__POLLS_HERE;
    if (actor->flags & MS__POLLS_HERE) MS_ADD_SINGLE_WRITER(domain->polling_count, change);
    if (change < 0) actor->flags &= ~(uint32_t)(MS__POLLS | MS__POLLS_HERE);
}

MS_INLINE void ms__set_state(ms_domain *domain, ms__actor *actor, ms__state state) {
    ms__state old = ms__get_state(actor);
    MS_ADD_SINGLE_WRITER(domain->working_count, has_pending_work(state) - has_pending_work(old));
    int asks = (state == MS__WAIT_REPLY) - (old == MS__WAIT_REPLY);
    if (MS_UNLIKELY(asks && (asks > 0 ? ms__get_tick_flag(actor) : actor->flags & MS__POLLS))) {
        count_poll(domain, actor, asks);
    } else {
        MS_ADD_SINGLE_WRITER(domain->asking_count, asks);
    }
    MS_STORE_RELAXED(actor->state, (uint8_t)state);
}

void ms__end_wait(ms_domain *domain, ms__actor *actor) {
    if (!actor->wait_resource) return;
    ms__actor_resource *resource = ms__resource_get_by_index(domain, actor->wait_resource);
    actor->wait_resource = 0;
    MS_STORE_RELAXED(actor->waits_on, 0);
    if (resource->kind == MS__REQUEST) {
        ms__resource_disarm(domain, resource);
    } else {
        ms__resource_free(domain, resource);
    }
}

void ms__wake(ms_domain *domain, ms__actor *actor) {
    ms__end_wait(domain, actor);
    ms__set_state(domain, actor, MS__WOKEN);
    ms__make_ready(domain, actor);
}

int ms__suspend(ms_domain *domain, ms__actor *actor, ms__state state, int64_t deadline) {
    if (deadline != MS_FOREVER && !actor->wait_resource) {
        ms__actor_resource *resource = ms__resource_new(domain, actor, MS__WAIT_DEADLINE);
        if (!resource) return MS_ELIMIT;
        actor->wait_resource = ms__get_token_index(resource->token);
    }
    if (actor->wait_resource)
        ms__resource_arm(domain, ms__resource_get_by_index(domain, actor->wait_resource), deadline);
    actor->flags &= ~(uint32_t)MS__EXPIRED;
    domain->spawn_burst.length = 0;
    ms__set_state(domain, actor, state);
    /* The lifecycle decides whether the pending transition or stop aborts this wait. */
    if (MS_UNLIKELY(actor->flags &
                    (MS__TRANSITION_PENDING | MS__ABORT | MS__STOP_SEEN | MS__DRAINING))) {
        ms__make_ready(domain, actor);
    }
    return MS_PENDING;
}

int ms_wait_until(ms_domain *domain, int64_t deadline) {
    return ms__suspend(domain, ms__get_current_actor(domain), MS__WAIT_SLEEP, deadline);
}

int ms_wait_message(ms_domain *domain, int64_t deadline) {
    ms__actor *actor = ms__get_current_actor(domain);
    /* A supervisor waits for its own children here, and counts as started only once they have. */
    if (MS_UNLIKELY((actor->flags & (MS__START_UNREPORTED | MS__CLEANUP_FIRST)) ==
                    MS__START_UNREPORTED))
        ms__report_child_started(domain, actor);
    bool is_idle_worker =
        (actor->flags & (MS__PULLS_WORK | MS__REACTIVE | MS__ENDING)) == MS__PULLS_WORK;
    if (MS_UNLIKELY(is_idle_worker)) domain->system->routing.dispatch_next(domain, actor);
    int status = ms__suspend(domain, actor, MS__WAIT_MESSAGE, deadline);
    /* A scan stops at a stop marker. If that does not end the actor, what follows is offered next.
     */
    if (MS_UNLIKELY(actor->mailbox.head)) ms__make_ready(domain, actor);
    return status;
}

int ms_wait_turn(ms_domain *domain) {
    if (domain->attached) return MS_OK;
    ms__actor *actor = ms__get_current_actor(domain);
    actor->flags &= ~(uint32_t)(MS__EXPIRED | MS__DEPTH_FIRST);
    ms__domain_poll(domain); /* So that actors with messages in the inbox run first. */
    ms__wake(domain, actor);
    return MS_PENDING;
}

bool ms_wait_expired(const ms_domain *domain) {
    return ms__get_current_actor(domain)->flags & MS__EXPIRED;
}

void ms_wait_cancel(ms_domain *domain) {
    ms__actor *actor = ms__get_current_actor(domain);
    ms__end_wait(domain, actor);
    ms__set_state(domain, actor, MS__RUNNING);
}

bool ms_turn_is_over(ms_domain *domain) {
    if (domain->attached) return false;
    ms__actor *actor = ms__get_current_actor(domain);
    if (MS_UNLIKELY(actor->flags & MS__LEASED) && !(actor->flags & MS__KILLED) &&
        !ms__holds_lease(domain->system))
        return true;
    if (MS_UNLIKELY(actor->flags & MS__TRANSITION_PENDING) &&
        !(actor->flags & (MS__REACTIVE | MS__ENDING))) {
        actor->flags |= MS__ABORT; /* For sequential code, a receive is the end of a handler. */
        return true;
    }
    return ++domain->scan.started_count % SCANS_PER_TURN == 0 ||
           MS_LOAD_RELAXED(domain->interrupt_flags);
}

void ms_set_wait_check(ms_domain *domain, bool (*can_wait)(void *context), void *context) {
    domain->can_wait = can_wait;
    domain->can_wait_context = context;
}
