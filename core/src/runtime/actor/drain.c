/* A draining actor is checked at the end of each of its turns. It is also polled, because a
 * descendant can finish its work without sending it anything.
 *
 * A *move* is the drain of an entity whose shard another node now owns. An entity's *successor* is
 * the next instance with its id, on this node or another. */
#include "runtime/actor/drain.h"

#include "runtime/actor/lifecycle.h"
#include "runtime/actor/mailbox.h"
#include "runtime/actor/path.h"
#include "runtime/actor/quiescence.h"
#include "runtime/actor/send.h"
#include "runtime/domain.h"
#include "runtime/observe/event_stream.h"
#include "runtime/observe/log.h"

constexpr int64_t DEFAULT_TIMEOUT = 30 * MS_SECOND;
/* The last part of the timeout, in which a handler may finish before the actor is killed. */
constexpr int64_t MAX_HANDLER_GRACE = MS_SECOND;
constexpr int64_t MAX_POLL_INTERVAL = 16 * MS_MILLISECOND;
/* How long an actor takes no message before it counts as stalled. */
constexpr int64_t STALL_TIMEOUT = MS_SECOND;
/* The bounds of the interval between probes, which grows while the actor takes no message. */
constexpr int64_t MIN_PROBE_INTERVAL = MS_MILLISECOND;
constexpr int64_t MAX_PROBE_INTERVAL = 100 * MS_MILLISECOND;
/* Percentages of a shutdown's timeout. A move does not wait for messages that its successor can
 * handle instead. The remainder is for stop hooks. */
enum { MIN_DRAIN_PERCENT = 10, MOVE_MESSAGES_PERCENT = 40, ALL_WORK_PERCENT = 70 };
enum { MAX_DESCRIPTION_BYTES = 200, MESSAGES_PER_RECORD = 32 };

struct ms__drain {
    ms__drain_cause cause;
    int64_t started_at, deadline, timeout, grace;
    int64_t progress_at, stall_timeout, probed_at, poll_at;
    uint32_t handled_count; /* The actor's `handled_count` at `progress_at`. */
    /* Its `handled_count` once it has taken the messages that precede the drain. */
    uint32_t first_later_message;
    ms_token poll_timer;
    ms_id busy_descendant;
    ms_msg *stop_message;          /* Owned until it is sent. */
    int64_t stop_message_deadline; /* 0 until it is sent. */
    ms__queue collected;
};

void ms__drain_request(ms_domain *domain, ms_id id, ms__drain_options options) {
    const ms_msg *values = options.stop_message;
    ms_msg *signal = ms__msg_new_or_abort(&domain->pool, values ? values->size : 0);
    if (values) memcpy(signal->data, values->data, values->size);
    signal->kind = MS__DRAIN;
    signal->drain_cause = (int8_t)options.cause;
    signal->drain_depth = options.depth;
    signal->timeout = options.timeout;
    ms__deliver_after_inbox(domain, id, signal);
}

void ms_drain(ms_domain *domain, ms_id id, int64_t timeout) {
    ms_msg *signal = ms__msg_new_or_abort(&domain->pool, 0);
    signal->kind = MS__STOP;
    signal->subtype = MS__IS_WORKER_DRAIN;
    signal->timeout = timeout;
    ms__deliver_after_inbox(domain, id, signal);
}

void ms__retarget_remote_ask(ms_domain *domain, const ms_msg *msg, ms_id target) {
    if (msg->kind != MS__ASK || !ms__is_remote(msg->from) || msg->token >> MS__FANOUT_SHIFT) return;
    ms_msg *signal = ms__msg_new_or_abort(&domain->pool, 0);
    signal->kind = MS__RETARGET;
    signal->from = target;
    signal->token = msg->token;
    ms__deliver(domain, msg->from, signal);
}

uint8_t ms__get_drain_level(ms_system *system, ms_id id) {
    for (const ms__actor *actor; (actor = ms__find_actor(system, id)); id = ms_parent(system, id)) {
        if (MS_LOAD_RELAXED(actor->drain_level)) return MS_LOAD_RELAXED(actor->drain_level);
    }
    return 0;
}

static int64_t get_stop_timeout(const ms_system *system, const ms__actor *actor) {
    return actor->extra->stop_timeout ? actor->extra->stop_timeout : system->config.stop_timeout;
}

static void schedule_poll(ms_domain *domain, ms__actor *actor, int64_t now) {
    ms__drain *drain = actor->extra->drain;
    ms__actor_resource *resource = ms__resource_find(domain, drain->poll_timer);
    if (!resource && !(resource = ms__resource_new(domain, actor, MS__DRAIN_POLL))) return;
    drain->poll_timer = resource->token;
    int64_t interval = ms__min((now - drain->progress_at) / 4 + MS_MILLISECOND, MAX_POLL_INTERVAL);
    if (resource->node.next && drain->poll_at <= now + interval) return;
    drain->poll_at = now + interval;
    ms__resource_arm(domain, resource, drain->poll_at);
}

void ms__drain_begin(ms_domain *domain, ms__actor *actor, ms_msg *signal) {
    ms__extra *extra = ms__get_extra(actor);
    bool is_worker = signal->kind == MS__STOP;
    ms__drain_cause cause = is_worker ? MS__DRAIN_FOR_RESIZE : (ms__drain_cause)signal->drain_cause;
    int64_t now = ms_now(domain->system), timeout = signal->timeout;
    if (!timeout) timeout = ms__max(DEFAULT_TIMEOUT, get_stop_timeout(domain->system, actor));
    bool is_first = !extra->drain;
    if (is_first) {
        extra->drain = ms__calloc_or_abort(sizeof *extra->drain);
        uint32_t handled_count = MS_LOAD_RELAXED(actor->handled_count);
        *extra->drain = (ms__drain){.started_at = now,
                                    .deadline = MS_FOREVER,
                                    .progress_at = now,
                                    .stall_timeout = STALL_TIMEOUT,
                                    .handled_count = handled_count,
                                    .first_later_message =
                                        handled_count +
                                        (uint32_t)ms__size_get_count(ms__get_mailbox_size(actor))};
        actor->flags |= MS__DRAINING;
        MS_STORE_RELAXED(actor->drain_level, (uint8_t)(is_worker ? 1 : signal->drain_depth + 1));
    }
    ms__drain *drain = extra->drain;
    if (cause > drain->cause) drain->cause = cause;
    int64_t grace = ms__min(timeout / 5, MAX_HANDLER_GRACE);
    if (ms__add_delay(now, timeout - grace) < drain->deadline) {
        drain->deadline = ms__add_delay(now, timeout - grace);
        drain->timeout = timeout;
        drain->grace = grace;
    }
    if (is_first && !is_worker && signal->size) {
        drain->stop_message = signal;
    } else {
        ms__msg_free(&domain->pool, signal);
    }
    schedule_poll(domain, actor, now);
    if (ms__get_state(actor) != MS__RUNNING) ms__make_ready(domain, actor);
}

void ms__log_lost_messages(ms_domain *domain, ms_id actor, const char *heading,
                           const ms_msg *first) {
    for (const ms_msg *msg = first; msg && ms_log_enabled(domain->system, MS_LOG_WARN);) {
        char buffer[(MESSAGES_PER_RECORD + 1) * (MAX_DESCRIPTION_BYTES + 1)];
        ms__text text = ms__text_init(buffer, sizeof buffer);
        ms__text_print(&text, "%s:", heading);
        unsigned count = 0;
        for (; msg && count < MESSAGES_PER_RECORD; msg = msg->next) {
            if (msg->kind > MS__ASK) continue;
            char description[MAX_DESCRIPTION_BYTES];
            ms_describe(domain->system, ms_msg_reader(msg), description, sizeof description);
            ms__text_print(&text, "\n%s", description);
            count++;
        }
        /* The key differs for each record, so that none is suppressed as a repeat. */
        uint64_t key[] = {actor, (uintptr_t)msg};
        if (count)
            ms__log(domain, MS_LOG_WARN, actor, ms__hash(key, sizeof key), text.data, text.size);
    }
}

static int64_t get_deadline(const ms_system *system, const ms__drain *drain, ms__work work) {
    int64_t start = MS_LOAD_RELAXED(system->shutdown_started_at),
            end = MS_LOAD_RELAXED(system->shutdown_deadline);
    if (end == MS_FOREVER || !MS_LOAD_RELAXED(system->draining)) return drain->deadline;
    int64_t one_percent = ms__max(end - start, 0) / 100;
    bool is_lossless = drain->cause == MS__DRAIN_FOR_MOVE && work == MS__WORK_MESSAGE;
    int64_t limit = start + one_percent * (is_lossless ? MOVE_MESSAGES_PERCENT : ALL_WORK_PERCENT);
    limit = ms__max(limit, drain->started_at + one_percent * MIN_DRAIN_PERCENT);
    return ms__min(drain->deadline, limit);
}

static void log_abandoned_work(ms_domain *domain, const ms__actor *actor, ms__work work) {
    const ms__drain *drain = actor->extra->drain;
    char buffer[4 * MS__PATH_BYTES];
    ms__text text = ms__text_init(buffer, sizeof buffer);
    ms__text_print(&text, "is not quiescent at the deadline of its graceful stop");
    if (work == MS__WORK_HANDLER) ms__text_print(&text, "; it is in a handler");
    if (work == MS__WORK_MESSAGE) ms__text_print(&text, "; it has queued messages");
    if (ms__find_actor(domain->system, drain->busy_descendant)) {
        ms__text_print(&text, "; it abandons the work of ");
        ms__text_add_path(&text, domain->system, drain->busy_descendant);
    }
    for (uint32_t index = actor->first_resource; index;
         index = ms__resource_get_by_index(domain, index)->next) {
        const ms__actor_resource *resource = ms__resource_get_by_index(domain, index);
        if (resource->kind == MS__DEFERRED_REPLY) {
            ms__text_print(&text, "; it fails the deferred ask of ");
            ms__text_add_path(&text, domain->system, resource->as.deferred_reply.asker);
        } else if (ms__is_piped_work(resource)) {
            char tag[MAX_DESCRIPTION_BYTES];
            ms_describe(domain->system, ms_msg_reader(resource->msg), tag, sizeof tag);
            ms__text_print(&text, "; it loses the piped result %s", tag);
        } else if (resource->kind == MS__REQUEST && !resource->msg && resource->as.request.target) {
            ms__text_print(&text, "; it has no reply from ");
            ms__text_add_path(&text, domain->system, resource->as.request.target);
        }
    }
    ms__log(domain, MS_LOG_WARN, ms__get_actor_id(actor), ms__get_actor_id(actor), text.data,
            text.size);
}

void ms__log_lost_pipes(ms_domain *domain, const ms__actor *actor) {
    if (actor->flags & MS__DRAINING) return;
    for (uint32_t index = actor->first_resource; index;
         index = ms__resource_get_by_index(domain, index)->next) {
        const ms__actor_resource *pipe = ms__resource_get_by_index(domain, index);
        if (pipe->kind != MS__PIPE || !pipe->delays_shutdown) continue;
        char tag[MAX_DESCRIPTION_BYTES];
        ms_describe(domain->system, ms_msg_reader(pipe->msg), tag, sizeof tag);
        ms__logf(domain, MS_LOG_WARN, ms__get_actor_id(actor),
                 "stopped in the shutdown before the piped result %s arrived", tag);
    }
}

/* A handler that is in progress may finish, if `work` says that there is one. */
static void stop_actor(ms_domain *domain, ms__actor *actor, ms__work work) {
    const ms__drain *drain = actor->extra->drain;
    bool is_requested = drain->cause <= MS__DRAIN_FOR_RESIZE;
    ms__request_transition_with_code(domain, actor, MS__EXIT,
                                     is_requested ? MS__NORMAL : MS__SHUTDOWN);
    if (work != MS__WORK_HANDLER) {
        if (ms__is_suspended(actor)) actor->flags |= MS__ABORT;
    } else if (!is_requested && !(actor->flags & MS__ENDING)) {
        ms__set_stop_deadline(domain, actor, ms__max(drain->grace, 1));
    }
}

static void send_stop_message(ms_domain *domain, ms__actor *actor, int64_t now) {
    ms__drain *drain = actor->extra->drain;
    ms_msg *msg = drain->stop_message;
    drain->stop_message = nullptr;
    drain->stop_message_deadline = ms__add_delay(now, get_stop_timeout(domain->system, actor));
    msg->kind = MS__TELL;
    msg->subtype = MS__IS_STOP_MESSAGE;
    msg->from = msg->token = 0;
    ms__deliver(domain, ms__get_actor_id(actor), msg);
}

/* An entity's new messages are buffered for its successor, yet its work may depend on one. */
static void deliver_blocking_messages(ms_domain *domain, ms__actor *actor, ms__work work,
                                      int64_t now) {
    ms__drain *drain = actor->extra->drain;
    /* An entity that called ms_passivate expects later messages to reach a new instance. */
    bool may_depend_on_any = drain->cause == MS__DRAIN_FOR_PASSIVATION
                                 ? work == MS__WORK_DEFERRED_REPLY
                                 : work != MS__WORK_HANDLER && work != MS__WORK_MESSAGE;
    bool is_stalled = may_depend_on_any && now - drain->progress_at >= drain->stall_timeout;
    /* The timeout doubles, so that steady traffic cannot keep a slow entity busy indefinitely. */
    if (domain->system->routing.deliver_buffered(domain, actor, is_stalled) && is_stalled)
        drain->stall_timeout *= 2;
}

static void probe_if_blocked(ms_domain *domain, ms__actor *actor, int64_t now) {
    ms__drain *drain = actor->extra->drain;
    int64_t interval =
        ms__min(MIN_PROBE_INTERVAL + (now - drain->progress_at) / 3, MAX_PROBE_INTERVAL);
    if (now - ms__max(drain->progress_at, drain->probed_at) < interval) return;
    drain->probed_at = now;
    domain->system->routing.start_drain_probe(domain, actor);
}

static void record_progress(ms__actor *actor, int64_t now) {
    ms__drain *drain = actor->extra->drain;
    uint32_t handled_count = MS_LOAD_RELAXED(actor->handled_count);
    if (handled_count == drain->handled_count) return;
    drain->handled_count = handled_count;
    drain->progress_at = now;
    /* No other node waits for these, so the timeout starts after the messages that were queued. */
    if (drain->cause <= MS__DRAIN_FOR_RESIZE &&
        (int32_t)(drain->first_later_message - handled_count) >= 0)
        drain->deadline = ms__add_delay(now, drain->timeout - drain->grace);
}

/* The successor of an entity that waits to restart can handle its messages just as well. */
static bool can_skip_restart(const ms__actor *actor) {
    ms__state state = ms__get_state(actor);
    return state == MS__BACKOFF || state == MS__WAIT_PARENT ||
           (state == MS__BACKOFF_WITH_MESSAGES && actor->extra->drain->cause == MS__DRAIN_FOR_MOVE);
}

void ms__drain_step(ms_domain *domain, ms__actor *actor) {
    MS_ASSERT(actor->flags & MS__DRAINING && actor->extra->drain);
    if (actor->pending_transition == MS__EXIT) return;
    ms__drain *drain = actor->extra->drain;
    int64_t now = ms_now(domain->system);
    record_progress(actor, now);
    if (can_skip_restart(actor)) {
        stop_actor(domain, actor, MS__QUIESCENT);
        return;
    }
    /* The full check is linear in the resources and descendants, so a long queue skips it. */
    bool has_next_message = ms__get_state(actor) == MS__IDLE && actor->mailbox.head &&
                            actor->mailbox.head->kind <= MS__ASK;
    ms__work work = has_next_message && now < get_deadline(domain->system, drain, MS__WORK_MESSAGE)
                        ? MS__WORK_MESSAGE
                        : ms__get_pending_work(domain, actor, &drain->busy_descendant);
    if (now >= get_deadline(domain->system, drain, work)) {
        if (work) log_abandoned_work(domain, actor, work);
        if (work == MS__WORK_MESSAGE && drain->cause == MS__DRAIN_FOR_SHUTDOWN)
            MS_STORE_RELAXED(domain->system->lost_work, true); /* There is no successor. */
        stop_actor(domain, actor, work);
        return;
    }
    /* The stop message may be what ends the actor's work, so it is not delayed for long. */
    if (drain->stop_message && (!work || now - drain->started_at >= STALL_TIMEOUT)) {
        send_stop_message(domain, actor, now);
    } else if (!work && now >= drain->stop_message_deadline) {
        stop_actor(domain, actor, work);
        return;
    } else if (actor->flags & MS__ENTITY && !drain->stop_message_deadline &&
               work != MS__WORK_MESSAGE) {
        deliver_blocking_messages(domain, actor, work, now);
    }
    probe_if_blocked(domain, actor, now);
    schedule_poll(domain, actor, now);
}

void ms__drain_collect(ms_domain *domain, ms__actor *actor) {
    ms__queue messages = ms__mailbox_take_all(domain, actor, false);
    for (ms_msg *msg; (msg = ms__queue_pop(&messages));) {
        if (msg->subtype == MS__IS_STOP_MESSAGE) {
            ms__msg_free(&domain->pool, msg);
        } else if (msg->kind > MS__ASK || msg->flags & MS__NOTIFICATION ||
                   ms__is_internal_msg(msg)) {
            ms__report_dead_letter(domain, ms__get_actor_id(actor), msg,
                                   MS_EDEAD); /* For this instance only. */
        } else {
            msg->flags = 0;
            ms__queue_push(&actor->extra->drain->collected, msg);
        }
    }
}

ms__queue ms__drain_finish(ms_domain *domain, ms__actor *actor) {
    ms__drain *drain = actor->extra->drain;
    ms__queue collected = drain->collected;
    ms__msg_free(&domain->pool, drain->stop_message);
    free(drain);
    actor->extra->drain = nullptr;
    actor->flags &= ~(uint32_t)MS__DRAINING;
    MS_STORE_RELAXED(actor->drain_level, 0);
    return collected;
}

void ms__drain_return_to_pool(ms_domain *domain, ms_id pool, ms__queue *messages) {
    const ms__actor *record = ms__find_actor(domain->system, pool);
    bool is_running =
        record ? !(MS_LOAD_RELAXED(record->shared_flags) & MS__STOPPING) : ms__is_remote(pool);
    if (!messages->head || !is_running) return;
    if (domain->system->routing.requeue(domain, pool, messages)) return;
    /* The pool's actor routes the messages itself, on this node or another. */
    for (ms_msg *msg; (msg = ms__queue_pop(messages));) {
        if (record) {
            ms__deliver(domain, pool, msg);
            continue;
        }
        ms__retarget_remote_ask(domain, msg, pool);
        int status = domain->system->remote.try_submit(domain, pool, msg);
        if (status < 0) ms__report_dead_letter(domain, pool, msg, status);
    }
}
