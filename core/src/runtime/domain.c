/* A domain: its inbox, and the turns of its actors. */
#include "runtime/domain.h"
#include "runtime/actor/invariants.h"
#include "runtime/actor/lifecycle.h"
#include "runtime/actor/mailbox.h"
#include "runtime/actor/send.h"
#include "runtime/actor/tree.h"
#include "runtime/maintenance.h"
#include "runtime/observe/log.h"
#include "runtime/outbox.h"
#include "runtime/placement.h"

/* The inbox is read only every TURNS_PER_POLL turns, because senders write its cache line. */
enum {
    TURNS_PER_POLL = 32,
    POLLS_PER_SLICE = 512,
    BATCHES_PER_CHECKPOINT = 64,
    JUMPS_PER_ROUND = 1 << 17
};
constexpr int64_t LONG_HANDLER_WARNING_DELAY = 5 * MS_SECOND;

static ms_domain *reuse_domain(ms_system *system, bool attached, unsigned dispatcher) {
    for (unsigned i = 0; i < MS_LOAD_RELAXED(system->domain_count); i++) {
        ms_domain *domain = system->domains[i];
        if (!domain->is_unused || domain->attached != attached || domain->dispatcher != dispatcher)
            continue;
        /* A worker thread may still be turning late messages into dead letters in a detached
         * domain, so claim `inbox` before reuse. */
        if (attached && !atomic_compare_exchange_strong(&domain->inbox,
                                                        &(ms_msg *){MS__INBOX_PARKED}, nullptr)) {
            continue;
        }
        domain->is_unused = false;
        atomic_store(&domain->has_thread, attached);
        return domain;
    }
    return nullptr;
}

ms_domain *ms__domain_add(ms_system *system, const ms_engine *engine, unsigned dispatcher) {
    bool isolated =
        dispatcher == MS__ISOLATED_DISPATCHER || dispatcher == MS__BACKGROUND_DISPATCHER;
    ms_domain *domain = isolated || !engine ? reuse_domain(system, !engine, dispatcher) : nullptr;
    if (domain) {
        MS_STORE_RELAXED(domain->engine, engine);
        return domain;
    }
    unsigned index = MS_LOAD_RELAXED(system->domain_count);
    if (index == MS__MAX_DOMAINS || !(domain = aligned_alloc(MS_CACHE_LINE, sizeof *domain)))
        return nullptr;
    memset(domain, 0, sizeof *domain);
    domain->system = system;
    domain->index = index;
    domain->isolated = isolated;
    domain->attached = !engine;
    domain->dispatcher = dispatcher;
    domain->pool.free_list = &system->free_list;
    domain->random = system->platform->seed(system->platform);
    uv_mutex_init(&domain->lock);
    uv_mutex_init(&domain->outbox.lock);
    MS_STORE_RELAXED(domain->engine, engine);
    MS_STORE_RELAXED(domain->has_thread, domain->attached);
    MS_STORE_RELAXED(domain->next_deadline, MS_FOREVER);
    MS_STORE_RELAXED(domain->inbox, engine ? MS__INBOX_PARKED : nullptr);
    system->domains[index] = domain;
    atomic_store(&system->domain_count, index + 1);
    return domain;
}

void ms__domain_close_engine(ms_domain *domain) {
    void *state = domain->engine_state;
    domain->engine_state = nullptr;
    if (state) MS_LOAD_RELAXED(domain->engine)->close(state);
    ms__outbox_flush_if_pending(domain);
    MS_STORE_RELAXED(domain->memory, 0);
}

void ms__domain_free(ms_domain *domain) {
    ms_msg *inbox = MS_LOAD_RELAXED(domain->inbox);
    for (ms_msg *msg = inbox == MS__INBOX_PARKED ? nullptr : inbox, *next; msg; msg = next) {
        next = msg->next;
        MS_TRANSFER_MSG(msg, MS__MSG_POSTED, MS__MSG_OWNED);
        ms__msg_free(&domain->pool, msg);
    }
    ms__resource_table_destroy(domain);
    ms__pool_clear(&domain->pool);
    free(domain->scan.cursors);
    free(domain->names.buckets);
    uv_mutex_destroy(&domain->lock);
    uv_mutex_destroy(&domain->outbox.lock);
    free(domain);
}

void ms__domain_post(ms_domain *from, ms_domain *domain, ms_msg *msg) {
    MS_ASSERT(from->system == domain->system);
    MS_TRANSFER_MSG(msg, MS__MSG_OWNED, MS__MSG_POSTED);
    /* Relaxed: this is only a guess, which the compare-exchange checks. */
    ms_msg *seen = MS_LOAD_RELAXED(domain->inbox);
    do {
        msg->next = seen == MS__INBOX_PARKED ? nullptr : seen;
        /* Release publishes the message to take_inbox. Acquire takes a sleeping domain over from
         * the thread that left it in ms__domain_try_sleep. */
    } while (!atomic_compare_exchange_weak(&domain->inbox, &seen, msg));
    ms__platform *platform = from->system->platform;
    if (seen == MS__INBOX_PARKED) platform->schedule(platform, from, domain);
}

void ms__domain_wake(ms_domain *domain, unsigned interrupt_flags) {
    /* Sequentially consistent, like ms__domain_try_sleep: one of the two sees the other's write. */
    atomic_fetch_or(&domain->interrupt_flags, interrupt_flags);
    ms__platform *platform = domain->system->platform;
    if (atomic_compare_exchange_strong(&domain->inbox, &(ms_msg *){MS__INBOX_PARKED}, nullptr)) {
        platform->schedule(platform, nullptr, domain);
    }
}

bool ms__domain_try_sleep(ms_domain *domain) {
    MS_ASSERT(ms__is_domain_awake(domain));
    if (!atomic_compare_exchange_strong(&domain->inbox, &(ms_msg *){nullptr}, MS__INBOX_PARKED))
        return false;
    return !(atomic_load(&domain->interrupt_flags) & (MS__TIMERS_DUE | MS__POLL_NOW)) ||
           !atomic_compare_exchange_strong(&domain->inbox, &(ms_msg *){MS__INBOX_PARKED}, nullptr);
}

void ms__domain_detach(ms_domain *domain) {
    atomic_store(&domain->has_thread, false);
    ms__platform *platform = domain->system->platform;
    /* Only a sleeping domain can be reused, and no worker thread may be free soon. */
    if (!ms__domain_try_sleep(domain)) platform->schedule(platform, nullptr, domain);
}

static MS_INLINE void take_inbox(ms_domain *domain) {
    MS_ASSERT(ms__is_domain_awake(domain));
    ms_msg *oldest = nullptr;
    for (ms_msg *msg = atomic_exchange(&domain->inbox, nullptr), *next; msg; msg = next) {
        next = msg->next;
        msg->next = oldest;
        oldest = msg;
    }
    for (ms_msg *next; oldest; oldest = next) {
        next = oldest->next;
        MS_TRANSFER_MSG(oldest, MS__MSG_POSTED, MS__MSG_OWNED);
        if (MS_UNLIKELY(oldest->kind == MS__BATCH)) {
            ms__handle_batch(domain, oldest);
        } else {
            ms__dispatch_message(domain, oldest);
        }
    }
}

MS_INLINE void ms__domain_poll(ms_domain *domain) {
    if (MS_LOAD_RELAXED(domain->inbox)) take_inbox(domain);
    if (MS_UNLIKELY(MS_LOAD_RELAXED(domain->interrupt_flags) & MS__TIMERS_DUE)) {
        atomic_fetch_and(&domain->interrupt_flags, ~(unsigned)MS__TIMERS_DUE);
        domain->resources.has_overdue = true;
    }
    if (MS_UNLIKELY(domain->resources.has_overdue)) ms__resource_table_expire(domain);
}

bool ms__jump_queue(ms_domain *domain, ms__actor *actor) {
    if (!domain->ready_head || domain->last_overtaken) return false;
    if (++domain->jump_count % JUMPS_PER_ROUND == 0) domain->last_overtaken = domain->ready_tail;
    actor->next = domain->ready_head;
    domain->ready_head = actor;
    return true;
}

/* Clears the interrupt flags, except for MS__TIMERS_DUE. Returns false if the time slice has ended.
 */
static MS_NOINLINE bool check_interrupts(ms_domain *domain) {
    unsigned interrupt_flags = atomic_fetch_and(&domain->interrupt_flags, MS__TIMERS_DUE);
    return !(interrupt_flags & MS__SLICE_OVER);
}

static MS_INLINE void end_turn(ms_domain *domain, ms__actor *actor) {
    if (MS_UNLIKELY(domain->event_owned)) {
        ms__msg_free(&domain->pool, domain->event_owned);
        domain->event_owned = nullptr;
    }
    ms__state state = ms__get_state(actor);
    if (MS_UNLIKELY(state != MS__RUNNING)) {
        if (state == MS__DEAD && !(actor->flags & MS__QUEUED)) ms__tree_recycle(domain, actor);
        return;
    }
    while (actor->current) ms__mailbox_finish(domain, actor, nullptr);
    const uint32_t slow_path_flags = MS__TRANSITION_PENDING | MS__START_UNREPORTED |
                                     MS__IDLE_TIMERS | MS__PULLS_WORK | MS__ABORT | MS__DRAINING;
    if (MS_UNLIKELY((actor->flags & (slow_path_flags | MS__REACTIVE)) != MS__REACTIVE)) {
        ms__finish_turn(domain, actor);
    }
    MS_STORE_RELAXED(actor->state, MS__IDLE);
    if (actor->mailbox.head || actor->flags & (MS__TRANSITION_PENDING | MS__HAS_SAVE_QUEUE)) {
        ms__make_ready(domain, actor);
    }
}

static MS_INLINE ms_event begin_turn(ms_domain *domain, ms__actor *actor) {
    if (MS_UNLIKELY(actor->flags & MS__LEASED)) ms__check_lease(domain, actor);
    ms__state state = ms__get_state(actor);
    if (MS_LIKELY(state == MS__IDLE &&
                  !(actor->flags & (MS__UNSTARTED | MS__TRANSITION_PENDING)))) {
        ms_msg *msg = ms__mailbox_take(domain, actor);
        if (MS_UNLIKELY(!msg || msg->kind == MS__STOP)) {
            if (msg) ms__handle_stop_marker(domain, actor, msg);
            if (!msg && actor->flags & (MS__PULLS_WORK | MS__DRAINING))
                ms__finish_turn(domain, actor);
            return MS_EVENT_NONE;
        }
        MS_STORE_RELAXED(actor->state, MS__RUNNING);
        domain->event_msg = msg;
        return MS_EVENT_MESSAGE;
    }
    if (state == MS__WOKEN && !(actor->flags & (MS__ABORT | MS__TRANSITION_PENDING))) {
        MS_STORE_RELAXED(actor->state, MS__RUNNING);
        return MS_EVENT_RESUME;
    }
    if (state != MS__DEAD) return ms__lifecycle_step(domain, actor);
    ms__tree_recycle(domain, actor);
    return MS_EVENT_NONE;
}

ms_event ms_next(ms_domain *domain) {
    ms__actor *actor = ms__get_current_actor(domain);
    if (actor) end_turn(domain, actor);
    for (;;) {
        if (!domain->ready_head || !--domain->turns_until_poll ||
            MS_LOAD_RELAXED(domain->interrupt_flags)) {
            MS_STORE_RELAXED(domain->actor, nullptr);
            bool has_time =
                MS_LIKELY(!MS_LOAD_RELAXED(domain->interrupt_flags)) || check_interrupts(domain);
            if (!has_time || !domain->polls_left) return MS_EVENT_NONE;
            domain->polls_left--;
            domain->turns_until_poll = TURNS_PER_POLL;
            ms__domain_poll(domain);
            if (!domain->ready_head) return MS_EVENT_NONE;
        }
        actor = domain->ready_head;
        MS_ASSERT(actor->flags & MS__QUEUED && ms__is_owner_domain(domain, actor));
        domain->ready_head = actor->next;
        if (MS_UNLIKELY(actor == domain->last_overtaken)) domain->last_overtaken = nullptr;
        actor->flags &= ~(uint32_t)MS__QUEUED;
        MS_STORE_RELAXED(domain->actor, actor);
        MS_ADD_SINGLE_WRITER(domain->turn_count, 1);
        ms_event event = begin_turn(domain, actor);
        if (MS_LIKELY(event)) return event;
    }
}

const ms_msg *ms_get_event_msg(const ms_domain *domain) { return domain->event_msg; }

ms_actor_data *ms_get_actor_data(const ms_domain *domain) {
    return &ms__get_current_actor(domain)->data;
}

/* Without engine state, starting actors fail, and messages for terminated ones become dead letters.
 */
static MS_NOINLINE void run_without_state(ms_domain *domain) {
    for (ms_event event; (event = ms_next(domain));) {
        if (event != MS_EVENT_START) continue;
        ms_fail(domain, ms_error_new(domain, MS_EFAILED, "its VM could not be started"),
                (ms_decision){.directive = MS_STOP});
    }
}

bool ms__domain_run(ms_domain *domain) {
    MS_ASSERT(ms__is_domain_awake(domain) && !MS_LOAD_RELAXED(domain->has_thread));
    MS_ADD_SINGLE_WRITER(domain->run_count, 1);
    domain->polls_left = POLLS_PER_SLICE;
    domain->turns_until_poll = 1;
    if (MS_UNLIKELY(!domain->engine_state)) {
        ms__domain_poll(domain);
        const ms_engine *engine = domain->ready_head ? MS_LOAD_RELAXED(domain->engine) : nullptr;
        if (engine) domain->engine_state = engine->open(engine->context, domain);
    }
    if (MS_LIKELY(domain->engine_state)) {
        MS_LOAD_RELAXED(domain->engine)->run(domain->engine_state);
    } else {
        run_without_state(domain);
    }
    bool is_maintaining = ms__needs_maintenance(domain) && ms__maintain_domain(domain);
    ms__outbox_flush_if_pending(domain);
    domain->outbox.consecutive_sends = 0;
    if (is_maintaining || domain->ready_head || domain->resources.has_overdue) return true;
    if (MS_UNLIKELY(domain->isolated)) ms__release_domain_if_unused(domain);
    domain->worker = nullptr;
    return !ms__domain_try_sleep(domain);
}

static void warn_if_long_running(ms_domain *domain, ms__actor *actor) {
    ms__extra *extra = ms__get_extra(actor);
    int64_t now = ms_now(domain->system);
    if (!extra->long_handler.since ||
        extra->long_handler.handled_count != MS_LOAD_RELAXED(actor->handled_count)) {
        extra->long_handler.since = now;
        extra->long_handler.handled_count = MS_LOAD_RELAXED(actor->handled_count);
    } else if (now - extra->long_handler.since >= LONG_HANDLER_WARNING_DELAY &&
               actor->flags & MS__REACTIVE) {
        extra->long_handler.since = MS_FOREVER;
        ms__logf(domain, MS_LOG_WARN, ms__get_actor_id(actor),
                 "has been computing in one handler for %d s; ref:kill() ends it",
                 (int)(LONG_HANDLER_WARNING_DELAY / MS_SECOND));
    }
}

ms_preempt_action ms_checkpoint(ms_domain *domain) {
    ms__actor *actor = ms__get_current_actor(domain);
    if (!actor || ms__get_state(actor) != MS__RUNNING) return MS_PREEMPT_CONTINUE;
    ms__domain_poll(domain);
    for (int i = 0; i < BATCHES_PER_CHECKPOINT && domain->resources.has_overdue; i++)
        ms__resource_table_expire(domain);
    if (actor->flags & MS__ABORT) return MS_PREEMPT_ABORT;
    warn_if_long_running(domain, actor);
    if (domain->ready_head || MS_LOAD_RELAXED(domain->interrupt_flags) & MS__SLICE_OVER)
        return MS_PREEMPT_YIELD;
    /* A handler that could be preempted, and delays no other actor, does not count as stuck. */
    if (!ms__stall_has_reason(domain)) MS_ADD_SINGLE_WRITER(domain->turn_count, 1);
    return MS_PREEMPT_CONTINUE;
}

int64_t ms__run_expired_timers(ms_system *system, int64_t now) {
    int64_t next = MS_FOREVER;
    for (unsigned i = 0, count = atomic_load(&system->domain_count); i < count; i++) {
        ms_domain *domain = system->domains[i];
        int64_t deadline = atomic_load(&domain->next_deadline);
        if (deadline <= now) {
            atomic_store(&domain->next_deadline, MS_FOREVER);
            ms__domain_wake(domain, MS__TIMERS_DUE);
        } else {
            next = ms__min(next, deadline);
        }
    }
    return next;
}

/* If two passes find every domain asleep, and no domain ran between them, all were asleep at one
 * instant. */
bool ms__is_system_inactive(ms_system *system, ms__activity activity) {
    bool counts_timers = activity == MS__ARMED_TIMERS;
    uint64_t runs[2] = {0, 0};
    for (int pass = 0; pass < 2; pass++) {
        for (unsigned i = 0; i < atomic_load(&system->domain_count); i++) {
            ms_domain *domain = system->domains[i];
            if (domain->attached || (!counts_timers && MS_LOAD_RELAXED(domain->background)))
                continue;
            if (atomic_load(&domain->inbox) != MS__INBOX_PARKED) return false;
            if (counts_timers ? MS_LOAD_RELAXED(domain->resources.armed_count)
                              : MS_LOAD_RELAXED(domain->working_count))
                return false;
            if (activity == MS__HANDLERS_AND_PIPES && MS_LOAD_RELAXED(domain->awaited_pipe_count))
                return false;
            runs[pass] += MS_LOAD_RELAXED(domain->run_count);
        }
    }
    return runs[0] == runs[1];
}

/* An ask caused by a tick counts only once nothing else can produce its reply. Otherwise pollers
 * with overlapping asks would keep each other's timers running indefinitely. */
bool ms__needs_ticks(ms_system *system) {
    bool has_pollers = false, has_other_work = false;
    for (unsigned i = 0, count = atomic_load(&system->domain_count); i < count; i++) {
        const ms_domain *domain = system->domains[i];
        if (MS_LOAD_RELAXED(domain->background)) continue;
        if (MS_LOAD_RELAXED(domain->asking_count)) return true;
        if (domain->attached) continue;
        if (MS_LOAD_RELAXED(domain->awaited_pipe_count)) return true;
        uint32_t polling = MS_LOAD_RELAXED(domain->polling_count);
        has_pollers |= polling > 0;
        has_other_work |=
            MS_LOAD_RELAXED(domain->working_count) > polling || ms__get_current_actor(domain);
    }
    return has_pollers && !has_other_work;
}
