/* Shutdown: waits for pending work, stops the actors and leaves the cluster. At the deadline it
 * kills the remaining actors. */
#include "runtime/shutdown.h"
#include "runtime/actor/mailbox.h"
#include "runtime/actor/send.h"
#include "runtime/actor/tree.h"
#include "runtime/domain.h"
#include "runtime/observe/log.h"
#include "runtime/observe/stats.h"
#include "runtime/stop_order.h"

constexpr int64_t MAX_POLL_INTERVAL = 2 * MS_MILLISECOND;
constexpr int64_t FIRST_REPORT_DELAY = 5 * MS_SECOND;
/* For the cleanup of actors that were killed at the deadline. */
constexpr int64_t KILL_GRACE_PERIOD = MS_SECOND;
/* The total time for sequential stop hooks in a shutdown that has no deadline. */
constexpr int64_t DEFAULT_HOOK_BUDGET = 60 * MS_SECOND;
/* How long piped futures can delay a shutdown that has no deadline. */
constexpr int64_t DEFAULT_PIPE_BUDGET = 30 * MS_SECOND;
enum { MAX_LOGGED_ACTORS = 8, MAX_LINE_BYTES = 900 };

#define NO_SIGNAL MS__TELL

typedef struct shutdown_run shutdown_run;
typedef bool (*selector)(const shutdown_run *run, const ms__actor *child);

struct shutdown_run {
    ms_system *system;
    ms_domain *caller;
    int64_t started_at;
    selector selects;
    ms__kind signal;
    size_t selected;
    bool (*step_condition)(shutdown_run *);
    int64_t step_started_at;
    bool finished_work;
    bool was_drained;    /* At the last check. */
    int64_t grace_until; /* Replaces the deadline once that has passed; 0 before. */
    const ms_id *awaited;
    size_t awaited_count;
};

static bool is_busy(const ms__actor *actor) {
    ms__state state = ms__get_state(actor);
    return (state >= MS__RUNNING && state < MS__WAIT_MESSAGE) ||
           state == MS__BACKOFF_WITH_MESSAGES || state == MS__WAIT_PARENT_WITH_MESSAGES;
}

static void log_busy_actors(ms_system *system, ms_log_level level, const char *heading) {
    unsigned busy_count = 0;
    uv_mutex_lock(&system->service_lock);
    for (uint32_t number = 1; number <= MS_LOAD_RELAXED(system->page_count); number++) {
        ms__page *page = ms__get_page(system, (ms_id)number << MS__PAGE_BITS);
        for (unsigned i = 0; page && !page->owner_domain->attached && i < MS__PAGE_ACTORS; i++) {
            ms_id id = MS_LOAD_RELAXED(page->actors[i].id);
            if (id & MS__TERMINATED_BIT || !is_busy(&page->actors[i]) ||
                ++busy_count > MAX_LOGGED_ACTORS)
                continue;
            char buffer[MAX_LINE_BYTES];
            ms__text text = ms__text_init(buffer, sizeof buffer);
            ms__text_add_activity(&text, system, 0, id);
            ms__logf(system->service, level, id, "%s: %s", heading, buffer);
        }
    }
    if (busy_count > MAX_LOGGED_ACTORS) {
        ms__logf(system->service, level, 0, "%s: %u more actors", heading,
                 busy_count - MAX_LOGGED_ACTORS);
    } else if (!busy_count) {
        ms__logf(system->service, level, 0, "%s: actors keep sending each other messages", heading);
    }
    uv_mutex_unlock(&system->service_lock);
}

/* The calling thread will receive no more messages, so asks to it fail immediately. */
static void poll_caller(ms_domain *caller) {
    ms__actor *actor = ms__get_current_actor(caller);
    ms__domain_poll(caller);
    while (actor->current) ms__mailbox_finish(caller, actor, nullptr);
    ms__mailbox_dead_letter_all(caller, actor, true);
}

static int64_t get_deadline(const shutdown_run *run) {
    return run->grace_until ? run->grace_until : MS_LOAD_RELAXED(run->system->shutdown_deadline);
}

static bool wait_until(shutdown_run *run, bool (*condition)(shutdown_run *)) {
    ms_system *system = run->system;
    int64_t start = ms_now(system), report_at = start + FIRST_REPORT_DELAY;
    for (;;) {
        if (run->caller) poll_caller(run->caller);
        if (condition(run)) return true;
        int64_t now = ms_now(system);
        if (now >= get_deadline(run)) return false;
        if (now >= report_at) {
            log_busy_actors(system, MS_LOG_INFO, "the shutdown is waiting");
            report_at = now + 2 * (now - start);
        }
        int64_t interval = ms__min((now - start) / 4 + MS_MILLISECOND / 20, MAX_POLL_INTERVAL);
        system->platform->block(system->platform, nullptr, now + interval);
    }
}

/* A chain of piped futures may never end, so it gets only half of the shutdown's timeout. */
static bool is_past_pipe_deadline(const shutdown_run *run) {
    int64_t deadline = MS_LOAD_RELAXED(run->system->shutdown_deadline), now = ms_now(run->system);
    if (deadline == MS_FOREVER) return now - run->started_at >= DEFAULT_PIPE_BUDGET;
    return now - MS_LOAD_RELAXED(run->system->shutdown_started_at) >= deadline - now;
}

static bool is_drained(shutdown_run *run) {
    ms__activity activity = is_past_pipe_deadline(run) ? MS__HANDLERS : MS__HANDLERS_AND_PIPES;
    return run->was_drained = ms__is_system_inactive(run->system, activity);
}

static bool is_drained_or_has_deadline(shutdown_run *run) {
    return is_drained(run) || MS_LOAD_RELAXED(run->system->shutdown_deadline) != MS_FOREVER;
}

static bool is_any_actor(const shutdown_run *, const ms__actor *) { return true; }

/* Among the children of `/system` are also the host's threads, which end by themselves. */
static bool is_system_actor(const shutdown_run *run, const ms__actor *child) {
    return !ms__get_page(run->system, ms__get_actor_id(child))->owner_domain->attached;
}

static bool is_service(const shutdown_run *run, const ms__actor *child) {
    return is_system_actor(run, child) &&
           !MS_LOAD_RELAXED(
               ms__get_page(run->system, ms__get_actor_id(child))->owner_domain->background);
}

/* Under the service lock. */
static void send_signal(ms_system *system, ms_id to, ms__kind signal, int8_t subtype) {
    ms_msg *msg = ms__msg_new_or_abort(&system->service->pool, 0);
    msg->kind = (uint8_t)signal;
    msg->subtype = subtype;
    ms__deliver(system->service, to, msg);
}

static void visit_child(void *context, ms__actor *child) {
    shutdown_run *run = context;
    if (!run->selects(run, child)) return;
    run->selected++;
    if (run->signal) send_signal(run->system, ms__get_child_id(child), run->signal, MS_OK);
}

/* Returns true if `selects` accepted any child. */
static bool signal_children(shutdown_run *run, ms_id parent, selector selects, ms__kind signal) {
    run->selects = selects;
    run->signal = signal;
    run->selected = 0;
    uv_mutex_lock(&run->system->service_lock);
    ms__tree_visit_children(run->system, parent, visit_child, run);
    uv_mutex_unlock(&run->system->service_lock);
    return run->selected;
}

static bool has_user_actors(const shutdown_run *run) {
    return ms__tree_visit_children(run->system, run->system->user, nullptr, nullptr);
}

static bool has_system_actors(shutdown_run *run, selector selects) {
    return signal_children(run, run->system->root, selects, NO_SIGNAL);
}

static bool is_user_tree_empty(shutdown_run *run) {
    return !has_user_actors(run) && is_drained(run);
}

static bool is_selection_empty(shutdown_run *run) { return !has_system_actors(run, run->selects); }

static bool is_system_empty(shutdown_run *run) {
    return !has_system_actors(run, is_system_actor) && is_user_tree_empty(run);
}

static bool has_handed_over(shutdown_run *run) {
    return run->system->remote.has_handed_over(run->system);
}

static bool is_step_done_or_expired(shutdown_run *run) {
    int64_t now = ms_now(run->system);
    return run->step_condition(run) ||
           now - run->step_started_at >= MS_LOAD_RELAXED(run->system->shutdown_deadline) - now;
}

/* In a cluster, other nodes can prevent a step from finishing. So it gets half of the remaining
 * time, after which the shutdown continues. */
static bool wait_for_step(shutdown_run *run, bool (*condition)(shutdown_run *)) {
    if (!run->system->remote.is_active(run->system)) return wait_until(run, condition);
    run->step_condition = condition;
    run->step_started_at = ms_now(run->system);
    return wait_until(run, is_step_done_or_expired);
}

static bool has_left(shutdown_run *run) { return !run->system->remote.is_active(run->system); }

static void close_for_spawns(ms_system *system, ms_id id) {
    ms__actor *actor = ms__find_actor(system, id);
    if (actor) atomic_fetch_or(&actor->shared_flags, MS__SPAWN_CLOSED);
}

static bool stop_system_actors(shutdown_run *run, selector selects) {
    close_for_spawns(run->system, run->system->root);
    return !signal_children(run, run->system->root, selects, MS__STOP) ||
           wait_until(run, is_selection_empty);
}

/* With a deadline, the handover comes first, because messages to this node's entities might never
 * stop. */
static bool finish_work(shutdown_run *run) {
    ms_system *system = run->system;
    if (MS_LOAD_RELAXED(system->shutdown_deadline) == MS_FOREVER && !has_left(run))
        wait_until(run, is_drained_or_has_deadline);
    system->remote.leave(system, MS__HAND_OVER);
    wait_for_step(run, has_handed_over);
    if (!has_handed_over(run)) {
        uv_mutex_lock(&system->service_lock);
        ms__logf(system->service, MS_LOG_WARN, 0,
                 "the shutdown continues without a handover: a member is unreachable, or the "
                 "entities that must move have not stopped");
        uv_mutex_unlock(&system->service_lock);
    }
    return wait_for_step(run, is_drained);
}

static bool have_awaited_ended(shutdown_run *run) {
    while (run->awaited_count && !ms__find_actor(run->system, run->awaited[run->awaited_count - 1]))
        run->awaited_count--;
    return !run->awaited_count;
}

/* Sends the actors `signal`, unless it is NO_SIGNAL, and waits until they have ended. If
 * `awaits_effects` is set, it also waits for the work that their stop hooks have caused. */
static bool stop_actors(shutdown_run *run, const ms_id *ids, size_t count, ms__kind signal,
                        bool awaits_effects) {
    uv_mutex_lock(&run->system->service_lock);
    for (size_t i = 0; signal && i < count; i++)
        send_signal(run->system, ids[i], signal, MS__IS_STOPPED_IN_ORDER);
    uv_mutex_unlock(&run->system->service_lock);
    run->awaited = ids;
    run->awaited_count = count;
    return wait_until(run, have_awaited_ended) &&
           (!count || !awaits_effects || wait_for_step(run, is_drained));
}

/* The routers keep running, so a later stop hook can still use an entity: it is started, and
 * drained again immediately. */
static bool stop_entities(shutdown_run *run, ms__kind signal, bool awaits_effects) {
    ms_system *system = run->system;
    ms__id_list routers = ms__list_entity_routers(system), entities = {};
    bool is_in_time = true;
    for (size_t i = 0; is_in_time && i < routers.count; i++) {
        /* Further rounds wait for the successors that handle a stash. */
        for (bool is_first_round = true; is_in_time; is_first_round = false) {
            entities.count = 0;
            uv_mutex_lock(&system->service_lock);
            bool has_stash =
                system->routing.shut_down_entities(system->service, routers.ids[i], &entities);
            uv_mutex_unlock(&system->service_lock);
            if (!is_first_round && !has_stash) break;
            is_in_time = stop_actors(run, entities.ids, entities.count,
                                     signal == MS__KILL ? MS__KILL : NO_SIGNAL, awaits_effects);
        }
    }
    free(routers.ids);
    free(entities.ids);
    return is_in_time;
}

static bool run_stop_hooks(shutdown_run *run, ms__kind signal, bool awaits_effects) {
    ms_system *system = run->system;
    ms__id_list actors = ms__list_actors_with_stop_hooks(system);
    ms__stop_schedule schedule = {.started_at = ms_now(system)};
    bool is_in_time = true;
    for (size_t done = 0, count; is_in_time && done < actors.count; done += count) {
        int64_t now = ms_now(system), deadline = get_deadline(run);
        if (deadline == MS_FOREVER)
            deadline = ms__max(schedule.started_at + DEFAULT_HOOK_BUDGET, now);
        count = ms__begin_stop_batch(&schedule, actors.count - done, now, deadline);
        is_in_time = stop_actors(run, actors.ids + done, count, signal, awaits_effects);
    }
    free(actors.ids);
    return is_in_time;
}

/* Actors without stop hooks are left running, for the hooks of all others to use. */
static bool stop_in_order(shutdown_run *run, ms__kind signal) {
    /* A system that is not drained by now has work that may never end. */
    bool awaits_effects = !run->grace_until && run->was_drained;
    return stop_entities(run, signal, awaits_effects) &&
           run_stop_hooks(run, signal, awaits_effects) &&
           stop_entities(run, signal, awaits_effects);
}

static bool has_script_run_hooks(shutdown_run *run) {
    const ms__actor *script = ms__find_actor(run->system, run->system->user);
    return !script || ms__get_state(script) == MS__WAIT_CHILDREN;
}

/* The host runs the stop hooks of its script before it shuts down. The script of a simulated node
 * is an actor, which does so on this signal, and leaves its children running. */
static bool run_script_hooks(shutdown_run *run) {
    ms_system *system = run->system;
    const ms__actor *script = ms__find_actor(system, system->user);
    if (!script || ms__get_page(system, system->user)->owner_domain->attached ||
        !(MS_LOAD_RELAXED(script->shared_flags) & MS__CLEANUP_REQUESTED))
        return true;
    uv_mutex_lock(&system->service_lock);
    send_signal(system, system->user, MS__STOP, MS__IS_STOPPED_IN_ORDER);
    uv_mutex_unlock(&system->service_lock);
    return wait_until(run, has_script_run_hooks);
}

static bool stop_gracefully(shutdown_run *run) {
    ms_system *system = run->system;
    if (!finish_work(run)) return false;
    close_for_spawns(system, system->user);
    if (!stop_in_order(run, MS__STOP)) return false;
    signal_children(run, system->user, is_any_actor, MS__STOP);
    if (!wait_until(run, is_user_tree_empty) || !stop_system_actors(run, is_service)) return false;
    /* If the remaining steps time out, the other members remove this node as if it had crashed. */
    run->finished_work = true;
    system->remote.leave(system, MS__SEND_LEAVE);
    return wait_until(run, has_left) && stop_system_actors(run, is_system_actor);
}

void ms__kill_all(ms_system *system) {
    shutdown_run run = {.system = system};
    close_for_spawns(system, system->user);
    close_for_spawns(system, system->root);
    signal_children(&run, system->user, is_any_actor, MS__KILL);
    signal_children(&run, system->root, is_system_actor, MS__KILL);
}

static void shut_down(shutdown_run *run) {
    ms_system *system = run->system;
    bool is_in_time = run_script_hooks(run);
    atomic_store(&system->draining, true);
    if (is_in_time && stop_gracefully(run)) return;
    MS_STORE_RELAXED(system->is_past_shutdown_deadline, true);
    if (!run->finished_work) {
        MS_STORE_RELAXED(system->lost_work, true);
        log_busy_actors(system, MS_LOG_ERROR, "work was lost at the shutdown deadline");
    }
    close_for_spawns(system, system->user);
    run->grace_until = ms_now(system) + KILL_GRACE_PERIOD / 2;
    stop_in_order(run, MS__KILL);
    ms__kill_all(system);
    system->remote.leave(system, MS__SEND_LEAVE);
    run->grace_until = ms_now(system) + KILL_GRACE_PERIOD;
    wait_until(run, is_system_empty);
    system->remote.leave(system, MS__DISCONNECT);
}

bool ms__has_actors(ms_system *system) {
    shutdown_run run = {.system = system};
    return has_user_actors(&run) || has_system_actors(&run, is_system_actor);
}

void ms_shutdown_set_deadline(ms_system *system, int64_t timeout) {
    int64_t deadline = ms__add_delay(ms_now(system), timeout);
    int64_t seen = atomic_load(&system->shutdown_deadline);
    if (seen == MS_FOREVER) MS_STORE_RELAXED(system->shutdown_started_at, ms_now(system));
    while (deadline < seen &&
           !atomic_compare_exchange_weak(&system->shutdown_deadline, &seen, deadline)) {
    }
}

int ms_shutdown(ms_system *system, ms_domain *caller, int64_t timeout) {
    ms_shutdown_set_deadline(system, timeout);
    uv_mutex_lock(&system->shutdown_lock);
    if (!MS_LOAD_RELAXED(system->shut_down)) {
        shut_down(
            &(shutdown_run){.system = system, .caller = caller, .started_at = ms_now(system)});
        ms_system_seal(system);
        ms__log_flush(system);
        MS_STORE_RELAXED(system->shut_down, true);
    }
    uv_mutex_unlock(&system->shutdown_lock);
    return MS_LOAD_RELAXED(system->lost_work) ? MS_ETIMEOUT : MS_OK;
}

bool ms_is_shutting_down(const ms_system *system) { return MS_LOAD_RELAXED(system->draining); }

void ms_system_seal(ms_system *system) { atomic_store(&system->sealed, true); }
