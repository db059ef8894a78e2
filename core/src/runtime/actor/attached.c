/* Attached actors: threads of the host program, whose waits block the thread. */
#include "runtime/actor/ask.h"
#include "runtime/actor/lifecycle.h"
#include "runtime/actor/tree.h"
#include "runtime/actor/wait.h"
#include "runtime/domain.h"
#include "runtime/maintenance.h"

constexpr int64_t MIN_DEADLOCK_CHECK_INTERVAL = 10 * MS_MILLISECOND;
constexpr int64_t MAX_DEADLOCK_CHECK_INTERVAL = MS_SECOND;

ms_domain *ms_attach(ms_system *system) {
    static const ms_spawn_options options;
    ms__actor *actor = nullptr;
    uv_mutex_lock(&system->lock);
    ms_domain *domain = ms__domain_add(system, nullptr, MS__DEFAULT_DISPATCHER);
    if (domain && ms__tree_add(domain, system->root, &options, &actor) != MS_OK) {
        domain->is_unused = true;
        domain = nullptr;
    }
    uv_mutex_unlock(&system->lock);
    if (!domain) return nullptr;
    MS_STORE_RELAXED(actor->state, MS__RUNNING);
    MS_STORE_RELAXED(domain->actor, actor);
    atomic_fetch_add(&system->attached_threads, 1);
    return domain;
}

static void stop_child(void *domain, ms__actor *child) {
    ms_stop(domain, ms__get_child_id(child), 0);
}

void ms_detach(ms_domain *domain) {
    ms_system *system = domain->system;
    ms__actor *actor = ms__get_current_actor(domain);
    for (bool has_children =
             ms__tree_visit_children(system, ms__get_actor_id(actor), stop_child, domain);
         has_children; has_children = ms__tree_visit_children(system, ms__get_actor_id(actor),
                                                              nullptr, nullptr)) {
        ms_wait_until(domain, ms_now(system) + MS_MILLISECOND);
        while (ms_block(domain, MS_SECOND) == MS_PENDING) continue;
    }
    ms__domain_poll(domain);
    ms__terminate(domain, actor);
    MS_STORE_RELAXED(domain->actor, nullptr);
    ms__tree_recycle(domain, actor);
    ms__domain_poll(domain);
    atomic_fetch_sub(&system->attached_threads, 1);
    uv_mutex_lock(&system->lock);
    domain->is_unused = true;
    uv_mutex_unlock(&system->lock);
    /* From now on, a worker thread turns late messages into dead letters. */
    ms__domain_detach(domain);
}

static bool is_woken(ms_domain *domain, ms__actor *actor) {
    ms__domain_poll(domain);
    domain->ready_head = nullptr;
    actor->flags &= ~(uint32_t)MS__QUEUED;
    if (ms__get_state(actor) != MS__WOKEN) return false;
    ms__set_state(domain, actor, MS__RUNNING);
    return true;
}

int ms_block(ms_domain *domain, int64_t slice) {
    ms_system *system = domain->system;
    ms__platform *platform = system->platform;
    ms__actor *actor = ms__get_current_actor(domain);
    int64_t until = 0, check_interval = MIN_DEADLOCK_CHECK_INTERVAL;
    while (!is_woken(domain, actor)) {
        if (atomic_fetch_and(&domain->interrupt_flags, ~(unsigned)MS__POLL_NOW) & MS__POLL_NOW)
            return MS_PENDING;
        int64_t now = ms_now(system);
        bool may_deadlock = !MS_LOAD_RELAXED(domain->resources.armed_count) &&
                            MS_LOAD_RELAXED(system->attached_threads) == 1 &&
                            !atomic_load(&system->loop.external_source_count);
        /* No message can be posted once every domain is inactive, so the inbox is read last. */
        if (until && may_deadlock && ms__is_system_inactive(system, MS__ARMED_TIMERS) &&
            !atomic_load(&domain->inbox)) {
            return MS_EDEADLOCK;
        }
        if (until && now >= until) return MS_PENDING;
        if (!until) until = ms__add_delay(now, slice);
        if (ms__needs_maintenance(domain)) ms__maintain_domain(domain);
        if (!ms__domain_try_sleep(domain)) continue;
        bool checks_deadlock = may_deadlock && !platform->is_virtual;
        platform->block(platform, domain,
                        checks_deadlock ? ms__min(until, now + check_interval) : until);
        check_interval = ms__min(10 * check_interval, MAX_DEADLOCK_CHECK_INTERVAL);
        atomic_compare_exchange_strong(&domain->inbox, &(ms_msg *){MS__INBOX_PARKED}, nullptr);
    }
    return MS_OK;
}

void ms_unblock(ms_system *system) { ms__domain_wake(system->main, MS__POLL_NOW); }

static int finish_wait(ms_domain *domain, int status) {
    while (status == MS_PENDING) status = ms_block(domain, MS_FOREVER);
    if (status == MS_EDEADLOCK) ms_wait_cancel(domain);
    return status;
}

int ms_ask(ms_domain *domain, ms_id to, ms_msg *msg, int64_t timeout, ms_msg **reply) {
    ms_token request;
    *reply = nullptr;
    int status = ms_request(domain, to, msg, &request);
    if (status < 0) return status;
    status = finish_wait(domain, ms_wait_reply(domain, request, ms_deadline(domain, timeout)));
    if (status < 0) {
        ms_cancel(domain, request);
        *reply = ms__create_actor_error(domain, status, "no reply can ever come from %s", to);
        return status;
    }
    *reply = ms_request_end(domain, request, timeout);
    return *reply ? (*reply)->status : MS_ENOMEM;
}

int ms_receive(ms_domain *domain, int64_t timeout, ms_reader *message) {
    int64_t deadline = ms_deadline(domain, timeout);
    for (bool expired = !timeout;; expired = ms_wait_expired(domain)) {
        ms_scan_begin(domain);
        ms_scan_all(domain);
        const ms_msg *msg = ms_scan_next(domain);
        if (msg) {
            ms_scan_take(domain, false);
            *message = ms_msg_reader(msg);
            return MS_OK;
        }
        int status = expired ? MS_ETIMEOUT : finish_wait(domain, ms_wait_message(domain, deadline));
        if (status < 0) return status;
    }
}
