/* How an actor starts, stops and restarts.
 *
 * Every event that ends a run of the behaviour sets a pending transition, which waits for the
 * current handler unless it aborts that. The actor is then MS__ENDING: its children stop, its
 * cleanup runs, and its resources and watches are freed. The transition selects what follows: a
 * restart, a suspension or termination. */
#include "runtime/actor/lifecycle.h"
#include "runtime/actor/ask.h"
#include "runtime/actor/child_stop.h"
#include "runtime/actor/drain.h"
#include "runtime/actor/mailbox.h"
#include "runtime/actor/send.h"
#include "runtime/actor/timer.h"
#include "runtime/actor/tree.h"
#include "runtime/actor/wait.h"
#include "runtime/actor/watch.h"
#include "runtime/domain.h"
#include "runtime/observe/event_stream.h"
#include "runtime/observe/log.h"

static const char *const REASON_NAMES[] = {"normal", "shutdown", "killed"};

ms_msg *ms__copy_exit_reason(ms_domain *domain, const ms__actor *actor) {
    if (actor->reason) return ms__msg_copy(&domain->pool, actor->reason);
    ms_writer writer;
    ms_writer_init(&writer, domain);
    ms_write_text(&writer, REASON_NAMES[actor->reason_code]);
    return ms_writer_finish(&writer);
}

/* Creates the error for the actor's unanswered asks. */
static ms_msg *create_exit_error(ms_domain *domain, const ms__actor *actor) {
    if (actor->reason && actor->reason->status == MS_EFAILED) {
        return ms__msg_copy(&domain->pool, actor->reason);
    }
    const char *format = actor->pending_transition != MS__EXIT
                             ? "%s was restarted before it answered"
                         : actor->flags & MS__KILLED ? "%s was killed before it answered"
                                                     : "%s stopped before it answered";
    return ms__create_actor_error(domain,
                                  actor->pending_transition == MS__EXIT ? MS_EDEAD : MS_EFAILED,
                                  format, ms__get_actor_id(actor));
}

static bool set_transition(ms_domain *domain, ms__actor *actor, ms__transition_kind transition) {
    if (transition <= actor->pending_transition) return false;
    actor->pending_transition = (uint8_t)transition;
    actor->flags |= MS__TRANSITION_PENDING;
    if (ms__get_state(actor) != MS__RUNNING) ms__make_ready(domain, actor);
    return true;
}

void ms__request_transition(ms_domain *domain, ms__actor *actor, ms__transition_kind transition,
                            ms_msg *reason) {
    if (set_transition(domain, actor, transition)) {
        ms_msg *previous = actor->reason;
        actor->reason = reason;
        reason = previous;
    }
    ms__msg_free(&domain->pool, reason);
}

void ms__request_transition_with_code(ms_domain *domain, ms__actor *actor,
                                      ms__transition_kind transition, ms__reason_code reason) {
    if (transition > actor->pending_transition) actor->reason_code = (uint8_t)reason;
    ms__request_transition(domain, actor, transition, nullptr);
}

static void clear_deadline(ms_domain *domain, ms__actor *actor) {
    ms__actor_resource *resource =
        actor->extra ? ms__resource_find(domain, actor->extra->stop_deadline) : nullptr;
    if (resource) ms__resource_free(domain, resource);
}

void ms__set_stop_deadline(ms_domain *domain, ms__actor *actor, int64_t timeout) {
    ms__extra *extra = ms__get_extra(actor);
    if (!timeout) timeout = extra->stop_timeout;
    if (!timeout) timeout = domain->system->config.stop_timeout;
    int64_t due = ms__add_delay(ms_now(domain->system), timeout);
    ms__actor_resource *resource = ms__resource_find(domain, extra->stop_deadline);
    if (resource && resource->as.timer.due <= due) return;
    if (!resource && !(resource = ms__resource_new(domain, actor, MS__STOP_DEADLINE))) return;
    extra->stop_deadline = resource->token;
    resource->as.timer.due = due;
    ms__resource_arm(domain, resource, due);
}

static void abort_computation(ms_domain *domain, ms__actor *actor) {
    actor->flags |= MS__ABORT;
    if (ms__get_state(actor) != MS__RUNNING) ms__make_ready(domain, actor);
}

/* The loss of a lease can abort a handler at any point, so its tell may or may not have had an
 * effect, and is reported as a dead letter. An ask gets an error reply anyway. */
static void report_aborted_tells(ms_domain *domain, const ms__actor *actor) {
    for (const ms_msg *msg = actor->current; msg; msg = msg->next) {
        ms_msg *copy = msg->kind == MS__TELL ? ms__msg_copy(&domain->pool, msg) : nullptr;
        if (copy) ms__report_dead_letter(domain, ms__get_actor_id(actor), copy, MS_EUNREACHABLE);
    }
}

static void kill_actor(ms_domain *domain, ms__actor *actor) {
    if (actor->flags & MS__KILLED) return;
    if (MS_LOAD_RELAXED(domain->system->is_past_shutdown_deadline)) actor->flags |= MS__OVERDUE;
    if (actor->flags & MS__OVERDUE)
        ms__log_lost_messages(domain, ms__get_actor_id(actor), "was killed while handling",
                              actor->current);
    actor->flags |= MS__KILLED;
    atomic_fetch_and(&actor->shared_flags,
                     (uint8_t)~MS__AWAITS_CHILDREN); /* To signal them again. */
    if (ms__is_suspended(actor) && !(actor->flags & MS__ENDING)) {
        actor->reason_code = MS__KILLED_REASON;
        if (actor->flags & MS__LEASED) report_aborted_tells(domain, actor);
    }
    ms__request_transition_with_code(domain, actor, MS__EXIT, MS__KILLED_REASON);
    abort_computation(domain, actor);
}

void ms__check_lease(ms_domain *domain, ms__actor *actor) {
    if (ms__get_state(actor) != MS__DEAD && !ms__holds_lease(domain->system))
        kill_actor(domain, actor);
}

void ms__handle_stop_timeout(ms_domain *domain, ms__actor *actor) {
    clear_deadline(domain, actor);
    if (MS_LOAD_RELAXED(domain->system->draining))
        MS_STORE_RELAXED(domain->system->lost_work, true);
    bool is_cleaning = actor->flags & MS__CLEANING;
    bool is_suspending =
        !(actor->flags & MS__STOP_SEEN) && actor->pending_transition == MS__SUSPEND;
    ms__logf(domain, MS_LOG_WARN, ms__get_actor_id(actor), "%s",
             is_cleaning     ? "its stop hook exceeded stop_timeout, and was aborted"
             : is_suspending ? "did not finish its handler in time for a restart, and was aborted"
                             : "did not stop in time, and was killed");
    if (is_cleaning || is_suspending) {
        abort_computation(domain, actor);
    } else {
        actor->flags |= MS__OVERDUE;
        kill_actor(domain, actor);
    }
}

static ms__reason_code get_stop_reason(ms_id sender) { return sender ? MS__NORMAL : MS__SHUTDOWN; }

void ms__handle_stop_marker(ms_domain *domain, ms__actor *actor, ms_msg *marker) {
    ms__request_transition_with_code(domain, actor, MS__EXIT, get_stop_reason(marker->from));
    ms__msg_free(&domain->pool, marker);
}

static bool is_script(const ms_domain *domain, const ms__actor *actor) {
    return ms__get_actor_id(actor) == domain->system->user;
}

static void handle_stop(ms_domain *domain, ms__actor *actor, ms_msg *marker) {
    if (marker->subtype == MS__IS_STOPPED_IN_ORDER) actor->flags |= MS__STOPPED_IN_ORDER;
    if (is_script(domain, actor) && actor->flags & MS__STOPPED_IN_ORDER) {
        /* The first stop ends its wait and runs its hooks, and the second ends it. */
        if (actor->pending_transition == MS__EXIT) actor->flags &= ~(uint32_t)MS__STOPPED_IN_ORDER;
        ms__handle_stop_marker(domain, actor, marker);
        abort_computation(domain, actor);
        return;
    }
    bool can_stop_now = ms__get_state(actor) == MS__IDLE && !ms__mailbox_precedes_stop(actor) &&
                        !(actor->flags & MS__UNSTARTED);
    if (actor->pending_transition == MS__EXIT || can_stop_now) {
        ms__handle_stop_marker(domain, actor, marker);
        return;
    }
    ms__set_stop_deadline(domain, actor, marker->timeout);
    if (!(actor->flags & MS__STOP_SEEN) || !marker->from) actor->extra->stop_sender = marker->from;
    actor->flags |= MS__STOP_SEEN;
    ms__mailbox_put(domain, actor, marker);
    if (ms__get_state(actor) > MS__RUNNING) ms__make_ready(domain, actor);
}

void ms__restart_actor(ms_domain *domain, ms__actor *actor) {
    ms__end_wait(domain, actor);
    ms__msg_free(&domain->pool, actor->reason);
    actor->reason = nullptr;
    actor->reason_code = MS__NORMAL;
    MS_ADD_SINGLE_WRITER(actor->restart_count, 1);
    atomic_fetch_and(&actor->shared_flags, (uint8_t)~MS__RESTARTING);
    if (actor->flags & MS__MANAGED) actor->flags |= MS__START_UNREPORTED;
    MS_STORE_RELAXED(actor->is_start_queued, true);
    ms__set_state(domain, actor, MS__IDLE);
    ms__make_ready(domain, actor);
}

static bool waits_for_parent(const ms__actor *actor) {
    ms__state state = ms__get_state(actor);
    return state == MS__WAIT_PARENT || state == MS__WAIT_PARENT_WITH_MESSAGES;
}

static void handle_command(ms_domain *domain, ms__actor *actor, ms_child_command command) {
    bool is_suspended = waits_for_parent(actor) && actor->pending_transition == MS__NO_TRANSITION;
    if (command == MS_CHILD_SUSPEND && !is_suspended) {
        ms__request_transition_with_code(domain, actor, MS__SUSPEND, MS__SHUTDOWN);
        if (!(actor->flags & MS__ENDING)) ms__set_stop_deadline(domain, actor, 0);
    } else if (command == MS_CHILD_RESTART && is_suspended) {
        ms__restart_actor(domain, actor);
    } else if (command == MS_CHILD_STOP && is_suspended) {
        set_transition(domain, actor, MS__EXIT);
    }
}

void ms__handle_lifecycle_signal(ms_domain *domain, ms__actor *actor, ms_msg *signal) {
    if (signal->kind == MS__START) {
        signal->next = nullptr;
        actor->current = signal;
        if (signal->start_mode == MS__STARTS_LEASED_ENTITY) actor->flags |= MS__LEASED;
        MS_STORE_RELAXED(actor->is_start_queued, true);
        MS_STORE_RELAXED(actor->state, MS__IDLE);
        domain->unstarted_count++;
        ms__make_ready(domain, actor);
        return;
    }
    if (signal->kind == MS__RETARGET) {
        domain->system->remote.on_retarget(domain, signal);
        return;
    }
    /* An attached actor ends with its thread, and ignores these signals. A child's escalation does
     * not fail the script. */
    bool is_exempt =
        domain->attached || (signal->kind == MS__ESCALATE && signal->to == domain->system->user);
    bool is_worker_drain = signal->kind == MS__STOP && signal->subtype == MS__IS_WORKER_DRAIN;
    switch (is_exempt ? MS__WAKEUP : is_worker_drain ? MS__DRAIN : signal->kind) {
    case MS__STOP: handle_stop(domain, actor, signal); return;
    case MS__DEFERRED_NOTIFICATION:
        signal->kind = MS__TERMINATED;
        ms__mailbox_stash(actor, signal);
        return;
    case MS__DRAIN: ms__drain_begin(domain, actor, signal); return;
    case MS__ESCALATE: ms__request_transition(domain, actor, MS__FAIL, signal); return;
    case MS__KILL: kill_actor(domain, actor); break;
    case MS__COMMAND: handle_command(domain, actor, (ms_child_command)signal->command); break;
    default:
        if (ms__get_state(actor) == MS__WAIT_CHILDREN) ms__make_ready(domain, actor);
    }
    ms__msg_free(&domain->pool, signal);
}

void ms__report_child_started(ms_domain *domain, ms__actor *actor) {
    actor->flags &= ~(uint32_t)MS__START_UNREPORTED;
    ms__deliver(domain, ms__get_supervisor(actor),
                ms__create_notification(domain, "child_up", ms__get_actor_id(actor), nullptr));
}

static void fail_current(ms_domain *domain, ms__actor *actor) {
    ms_msg *error = nullptr;
    while (actor->current) {
        if (!error && actor->current->kind == MS__ASK) error = create_exit_error(domain, actor);
        ms__mailbox_finish(domain, actor, error);
    }
    ms__msg_free(&domain->pool, error);
}

void ms__finish_turn(ms_domain *domain, ms__actor *actor) {
    if (!(actor->flags & (MS__REACTIVE | MS__TRANSITION_PENDING))) {
        ms__request_transition_with_code(domain, actor, MS__EXIT, MS__NORMAL);
    }
    if (actor->flags & MS__CLEANING) clear_deadline(domain, actor);
    actor->flags &= ~(uint32_t)(MS__CLEANING | MS__ABORT);
    if (actor->flags & MS__TRANSITION_PENDING) return;
    if (actor->flags & MS__START_UNREPORTED) ms__report_child_started(domain, actor);
    if (actor->flags & MS__IDLE_TIMERS) ms__restart_idle_timers(domain, actor);
    if (actor->flags & MS__DRAINING) {
        MS_STORE_RELAXED(actor->state, MS__IDLE);
        ms__drain_step(domain, actor);
    } else if (actor->flags & MS__PULLS_WORK && !actor->mailbox.head) {
        domain->system->routing.dispatch_next(domain, actor);
    }
}

typedef struct {
    ms_domain *domain;
    ms__kind kind;
} child_signal;

static void signal_child(void *context, ms__actor *child) {
    child_signal *signal = context;
    ms_msg *msg = ms__msg_new_or_abort(&signal->domain->pool, 0);
    msg->kind = (uint8_t)signal->kind; /* `from` is 0, which makes the reason "shutdown". */
    ms__deliver_after_inbox(signal->domain, ms__get_child_id(child), msg);
}

/* Returns true if a child is still alive. The last one to terminate sends an MS__WAKEUP. */
static bool stop_children(ms_domain *domain, ms__actor *actor) {
    if (!actor->spawn_count && !(ms__get_actor_id(actor) & MS__HAS_SEND_POLICY)) return false;
    bool may_need_order = MS_LOAD_RELAXED(actor->child_count) || actor->extra;
    if (may_need_order && ms__stop_children_in_order(domain, actor)) return true;
    bool signalled =
        atomic_fetch_or(&actor->shared_flags, MS__AWAITS_CHILDREN) & MS__AWAITS_CHILDREN;
    child_signal signal = {domain, actor->flags & MS__KILLED ? MS__KILL : MS__STOP};
    if (ms__tree_visit_children(domain->system, ms__get_actor_id(actor),
                                signalled ? nullptr : signal_child, &signal)) {
        return true;
    }
    atomic_fetch_and(&actor->shared_flags, (uint8_t)~MS__AWAITS_CHILDREN);
    return false;
}

static void release_resources(ms_domain *domain, ms__actor *actor) {
    if (actor->first_resource) {
        bool has_deferred_reply = false;
        for (uint32_t i = actor->first_resource; i && !has_deferred_reply;
             i = ms__resource_get_by_index(domain, i)->next) {
            has_deferred_reply = ms__resource_get_by_index(domain, i)->kind == MS__DEFERRED_REPLY;
        }
        ms_msg *error = has_deferred_reply ? create_exit_error(domain, actor) : nullptr;
        ms__resource_table_cancel_all(domain, actor, error);
        ms__msg_free(&domain->pool, error);
    }
    if (actor->extra) ms__unwatch_all(domain, actor);
}

/* Takes the messages of an ending actor that may go to a successor, or must be logged as lost. */
static MS_NOINLINE ms__queue take_unhandled(ms_domain *domain, ms__actor *actor) {
    if (!(actor->flags & MS__DRAINING)) return ms__mailbox_take_all(domain, actor, false);
    ms__drain_collect(domain, actor);
    return ms__drain_finish(domain, actor);
}

static void report_unhandled(ms_domain *domain, ms_id id, ms__queue *messages) {
    ms__log_lost_messages(domain, id, "stopped without handling", messages->head);
    while (messages->head) ms__report_dead_letter(domain, id, ms__queue_pop(messages), MS_EDEAD);
}

void ms__terminate(ms_domain *domain, ms__actor *actor) {
    ms_id id = ms__get_actor_id(actor);
    fail_current(domain, actor);
    if (MS_UNLIKELY(actor->first_resource) && MS_LOAD_RELAXED(domain->system->draining))
        ms__log_lost_pipes(domain, actor);
    release_resources(domain, actor);
    bool was_draining = actor->flags & MS__DRAINING;
    ms__queue unhandled = {};
    if (MS_UNLIKELY(actor->flags & (MS__DRAINING | MS__OVERDUE))) {
        unhandled = take_unhandled(domain, actor);
        if (!was_draining) report_unhandled(domain, id, &unhandled);
    }
    if (actor->mailbox.head || actor->extra) ms__mailbox_dead_letter_all(domain, actor, false);
    bool awaited = false;
    if (actor->parent) {
        awaited = ms__tree_mark_terminated(domain, actor);
    } else {
        MS_STORE_RELAXED(actor->id, id | MS__TERMINATED_BIT);
    }
    if (id & MS__HAS_SEND_POLICY) domain->system->routing.remove(domain, id);
    /* Reporting the dead letters may have sent this actor more. */
    if (actor->mailbox.head) ms__mailbox_dead_letter_all(domain, actor, false);
    if (actor->flags & MS__ENTITY) {
        domain->system->routing.on_entity_ended(domain, actor, &unhandled);
    } else if (was_draining) {
        ms__drain_return_to_pool(domain, ms__get_supervisor(actor), &unhandled);
    }
    if (MS_UNLIKELY(unhandled.head)) report_unhandled(domain, id, &unhandled);
    if (actor->extra) {
        if (actor->flags & MS__STOPPED_IN_ORDER) ms__watch_defer_parent_notification(domain, actor);
        ms__watch_notify(domain, actor);
        free(actor->extra->history.times);
        free(actor->extra);
        actor->extra = nullptr;
    }
    if (awaited) ms__send_signal(domain, actor->parent, MS__WAKEUP, 0);
    ms__set_state(domain, actor, MS__DEAD);
}

static void prepare_next_run(ms_domain *domain, ms__actor *actor) {
    ms__transition_kind transition = actor->pending_transition;
    release_resources(domain, actor);
    ms__mailbox_unstash(actor);
    actor->pending_transition = MS__NO_TRANSITION;
    actor->flags &=
        ~(uint32_t)(MS__TRANSITION_PENDING | MS__ENDING | MS__REACTIVE | MS__RECEIVED | MS__ABORT);
    actor->flags |= MS__UNSTARTED;
    int64_t delay = actor->extra ? actor->extra->restart_delay : 0;
    bool has_messages = ms__mailbox_has_messages(domain, actor);
    if (transition == MS__SUSPEND) {
        ms__set_state(domain, actor,
                      has_messages ? MS__WAIT_PARENT_WITH_MESSAGES : MS__WAIT_PARENT);
        ms_msg *reason = ms__copy_exit_reason(domain, actor);
        ms__deliver(domain, ms__get_supervisor(actor),
                    ms__create_notification(domain, "child_down", ms__get_actor_id(actor), reason));
        ms__msg_free(&domain->pool, reason);
    } else if (!delay ||
               ms__suspend(domain, actor, has_messages ? MS__BACKOFF_WITH_MESSAGES : MS__BACKOFF,
                           ms__add_delay(ms_now(domain->system), delay)) != MS_PENDING) {
        ms__restart_actor(domain, actor);
    }
    if (actor->flags & MS__DRAINING) ms__drain_step(domain, actor);
    if (actor->flags & MS__STOP_SEEN) {
        ms__set_stop_deadline(domain, actor, 0);
        ms__make_ready(domain, actor);
    }
}

static ms_event set_event_msg(ms_domain *domain, ms_event event, ms_msg *reason) {
    domain->event_msg = domain->event_owned = reason;
    return event;
}

static ms_event end_run(ms_domain *domain, ms__actor *actor) {
    bool exiting = actor->pending_transition == MS__EXIT;
    if (!(actor->flags & MS__ENDING)) {
        actor->flags |= MS__ENDING;
        ms__end_wait(domain, actor);
        if (actor->flags & MS__PULLS_WORK) domain->system->routing.withdraw_worker(domain, actor);
    }
    bool may_wait = actor->spawn_count || ms__get_actor_id(actor) & MS__HAS_SEND_POLICY ||
                    MS_LOAD_RELAXED(actor->shared_flags) & MS__CLEANUP_REQUESTED;
    uint8_t flag = exiting ? MS__STOPPING : MS__RESTARTING;
    if ((may_wait || !exiting) && !(atomic_fetch_or(&actor->shared_flags, flag) & flag) &&
        exiting) {
        if (actor->flags & MS__DRAINING) ms__drain_collect(domain, actor);
        if (actor->mailbox.head || actor->extra) ms__mailbox_dead_letter_all(domain, actor, true);
    }
    if (exiting && actor->flags & MS__ENTITY)
        domain->system->routing.on_entity_ending(domain, actor);
    if (ms__get_actor_id(actor) & MS__HAS_SEND_POLICY && exiting &&
        domain->system->routing.drain_entities(domain, actor)) {
        clear_deadline(domain, actor); /* Each entity has a deadline of its own. */
        ms__set_state(domain, actor, MS__WAIT_CHILDREN);
        return MS_EVENT_NONE;
    }
    if (ms__get_actor_id(actor) & MS__HAS_SEND_POLICY &&
        domain->system->routing.prepare_stop(domain, actor)) {
        ms__set_stop_deadline(domain, actor, 0);
        ms__set_state(domain, actor, MS__WAIT_CHILDREN);
        return MS_EVENT_NONE;
    }
    clear_deadline(domain, actor); /* The children and the cleanup have deadlines of their own. */
    bool needs_cleanup =
        MS_LOAD_RELAXED(actor->shared_flags) & MS__CLEANUP_REQUESTED && !domain->system->crashed;
    bool keeps_children =
        (actor->flags & (MS__STOPPED_IN_ORDER | MS__KILLED)) == MS__STOPPED_IN_ORDER &&
        is_script(domain, actor);
    bool cleans_first =
        keeps_children || (actor->flags & MS__CLEANUP_FIRST && !(actor->flags & MS__KILLED));
    if (!(needs_cleanup && cleans_first) && (keeps_children || stop_children(domain, actor))) {
        ms__set_state(domain, actor, MS__WAIT_CHILDREN);
        return MS_EVENT_NONE;
    }
    if (needs_cleanup) {
        atomic_fetch_and(&actor->shared_flags, (uint8_t)~MS__CLEANUP_REQUESTED);
        actor->flags = (actor->flags | MS__CLEANING) & ~(uint32_t)MS__ABORT;
        if (!cleans_first) ms__set_stop_deadline(domain, actor, 0);
        ms__set_state(domain, actor, MS__RUNNING);
        return set_event_msg(domain, MS_EVENT_CLEANUP, ms__copy_exit_reason(domain, actor));
    }
    if (!exiting) {
        prepare_next_run(domain, actor);
        return MS_EVENT_NONE;
    }
    ms__terminate(domain, actor);
    return MS_EVENT_RELEASE;
}

/* Whether a graceful stop has nothing more to wait for in an actor that is not idle. */
static bool can_stop_waiting(const ms_domain *domain, const ms__actor *actor) {
    ms__state state = ms__get_state(actor);
    bool has_earlier_messages = ms__mailbox_precedes_stop(actor);
    if (waits_for_parent(actor)) return !has_earlier_messages || !actor->extra->stop_sender;
    if (state >= MS__BACKOFF) return !has_earlier_messages;
    if (actor->flags & MS__ENDING) return false;
    /* An actor that receives in a loop, and waits with a timeout, will reach its next message. */
    if (state == MS__WAIT_PEER) {
        return !has_earlier_messages || !(actor->flags & MS__RECEIVED) ||
               !ms__resource_get_by_index(domain, actor->wait_resource)->node.next;
    }
    if (actor->flags & MS__REACTIVE) return false;
    /* After a receive times out, the actor may still take the messages that it skipped. */
    if (state == MS__WAIT_MESSAGE) return !has_earlier_messages || !actor->wait_resource;
    /* A terminating parent does not wait until the deadline for a child that only sleeps in a loop.
     */
    return state == MS__WAIT_SLEEP && !has_earlier_messages && !(actor->flags & MS__RECEIVED) &&
           !actor->extra->stop_sender;
}

static bool transition_ends_wait(const ms__actor *actor) {
    if (!(actor->flags & MS__TRANSITION_PENDING) || actor->flags & MS__ENDING) return false;
    bool sequential = !(actor->flags & MS__REACTIVE);
    ms__state state = ms__get_state(actor);
    if (state == MS__WAIT_PEER) return sequential || actor->pending_transition != MS__EXIT;
    if (actor->pending_transition == MS__EXIT) return sequential && state == MS__WAIT_MESSAGE;
    return state == MS__WAIT_MESSAGE || (sequential && state == MS__WAIT_SLEEP);
}

static ms_event step_suspended(ms_domain *domain, ms__actor *actor) {
    if (actor->flags & MS__ABORT || transition_ends_wait(actor)) {
        ms__end_wait(domain, actor);
        ms__set_state(domain, actor, MS__RUNNING);
        fail_current(domain, actor);
        return MS_EVENT_ABORT;
    }
    ms__state state = ms__get_state(actor);
    if (state != MS__WOKEN && !(state == MS__WAIT_MESSAGE && actor->mailbox.head))
        return MS_EVENT_NONE;
    ms__end_wait(domain, actor);
    ms__set_state(domain, actor, MS__RUNNING);
    return MS_EVENT_RESUME;
}

static ms_event start_run(ms_domain *domain, ms__actor *actor) {
    ms_msg *start = actor->current;
    actor->current = nullptr;
    actor->flags &= ~(uint32_t)MS__UNSTARTED;
    MS_STORE_RELAXED(actor->state, MS__RUNNING);
    MS_STORE_RELAXED(actor->is_start_queued, false);
    if (start) domain->unstarted_count--;
    if (start && start->start_mode) actor->flags |= MS__ENTITY;
    if (start && start->flags & MS__CAUSED_BY_TICK) actor->flags |= MS__SPAWNED_BY_TICK;
    if (actor->flags & MS__ENTITY) domain->system->routing.on_entity_started(domain, actor);
    return set_event_msg(domain, MS_EVENT_START, start);
}

ms_event ms__lifecycle_step(ms_domain *domain, ms__actor *actor) {
    ms__state state = ms__get_state(actor);
    if (state == MS__NEW) return MS_EVENT_NONE;
    if (actor->flags & MS__DRAINING && state > MS__WOKEN) ms__drain_step(domain, actor);
    if (actor->flags & MS__STOP_SEEN && actor->pending_transition != MS__EXIT &&
        state > MS__WOKEN && state != MS__WAIT_CHILDREN && can_stop_waiting(domain, actor)) {
        ms__request_transition_with_code(domain, actor, MS__EXIT,
                                         get_stop_reason(actor->extra->stop_sender));
        actor->flags |= MS__ABORT;
    }
    if (ms__is_suspended(actor)) return step_suspended(domain, actor);
    /* The engine sees every start message, so that it has something to restart from. */
    if (actor->flags & MS__UNSTARTED && state == MS__IDLE) {
        if (!(actor->flags & MS__TRANSITION_PENDING) ||
            (actor->current && actor->pending_transition != MS__EXIT)) {
            return start_run(domain, actor);
        }
        if (actor->current) {
            domain->unstarted_count--;
            if (actor->current->start_mode) actor->flags |= MS__ENTITY;
            ms__mailbox_finish(domain, actor, nullptr);
        }
    }
    if (!(actor->flags & MS__TRANSITION_PENDING)) return MS_EVENT_NONE;
    if (actor->pending_transition != MS__FAIL) return end_run(domain, actor);
    ms_msg *error = actor->reason;
    actor->reason = nullptr;
    actor->pending_transition = MS__NO_TRANSITION;
    actor->flags &= ~(uint32_t)MS__TRANSITION_PENDING;
    ms__set_state(domain, actor, MS__RUNNING);
    return set_event_msg(domain, MS_EVENT_FAILURE, error);
}

void ms_exit(ms_domain *domain, ms_msg *reason) {
    if (domain->attached) {
        ms__msg_free(&domain->pool, reason);
    } else {
        ms__request_transition(domain, ms__get_current_actor(domain), MS__EXIT, reason);
    }
}

void ms_exit_now(ms_domain *domain) {
    ms__request_transition_with_code(domain, ms__get_current_actor(domain), MS__EXIT, MS__SHUTDOWN);
    abort_computation(domain, ms__get_current_actor(domain));
}

void ms_stop(ms_domain *domain, ms_id id, int64_t timeout) {
    const ms__actor *actor = ms__get_current_actor(domain);
    ms_msg *stop = ms__msg_new_or_abort(&domain->pool, 0);
    stop->kind = MS__STOP;
    stop->timeout = timeout;
    /* An actor with MS__CLEANUP_FIRST sends the stop with `from` 0 during its cleanup, so that the
     * child's exit reason is "shutdown", not "normal". */
    const uint32_t ordering = MS__CLEANUP_FIRST | MS__CLEANING;
    stop->from = !actor ? id : (actor->flags & ordering) == ordering ? 0 : ms__get_actor_id(actor);
    ms__deliver(domain, id, stop);
}

void ms_kill(ms_domain *domain, ms_id id) {
    ms__send_signal(domain, id, MS__KILL, 0);
    ms__page *page = ms__get_page(domain->system, id);
    if (page && page->owner_domain != domain) ms__domain_wake(page->owner_domain, MS__POLL_NOW);
}

void ms_send_child_command(ms_domain *domain, ms_id child, ms_child_command transition) {
    ms_msg *signal = ms__msg_new_or_abort(&domain->pool, 0);
    signal->kind = MS__COMMAND;
    signal->from = ms_self(domain);
    signal->command = transition;
    ms__deliver(domain, child, signal);
}

void ms_become_reactive(ms_domain *domain) {
    ms__actor *actor = ms__get_current_actor(domain);
    actor->flags = (actor->flags | MS__REACTIVE) & ~(uint32_t)MS__DEPTH_FIRST;
}

bool ms_is_reactive(const ms_domain *domain) {
    return ms__get_current_actor(domain)->flags & MS__REACTIVE;
}

bool ms_is_aborting(const ms_domain *domain) {
    return ms__get_current_actor(domain)->flags & MS__ABORT;
}

void ms_request_cleanup(ms_domain *domain) {
    atomic_fetch_or(&ms__get_current_actor(domain)->shared_flags, MS__CLEANUP_REQUESTED);
}
