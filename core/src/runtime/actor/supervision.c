/* Supervision: decides what happens to an actor that fails. The decision is made in the actor's own
 * domain, so a busy parent does not delay it. */
#include "message/format.h"
#include "message/reader.h"
#include "runtime/actor/ask.h"
#include "runtime/actor/lifecycle.h"
#include "runtime/actor/mailbox.h"
#include "runtime/actor/send.h"
#include "runtime/observe/event_stream.h"
#include "runtime/observe/log.h"

enum { MAX_REPORT_BYTES = 8192, MAX_DESCRIPTION_BYTES = 200, MAX_DOUBLINGS = 62 };

constexpr int64_t MIN_THROTTLED_RESTART_DELAY = 100 * MS_MILLISECOND;

static const ms_strategy DEFAULT_STRATEGY = {.directive = MS_RESTART,
                                             .past_limit = MS_RESTART,
                                             .max_restarts = 10,
                                             .within = 10 * MS_SECOND};

/* The longest delay is well below the default timeout of an ask, so each ask sees an attempt. */
static const ms_strategy LOAD_RETRY_STRATEGY = {
    .backoff_min = 100 * MS_MILLISECOND, .backoff_max = 2 * MS_SECOND, .jitter = 0.2};
/* Queued asks wait for this many attempts to load an entity, and then fail with the cause. */
enum { LOAD_ATTEMPTS_PER_ASK = 3, MAX_LOAD_RETRIES_AT_SHUTDOWN = 5 };

static bool is_loading_entity(const ms__actor *actor) {
    return (actor->flags & (MS__ENTITY | MS__REACTIVE | MS__RECEIVED | MS__ENDING)) == MS__ENTITY;
}

/* Records a restart at `now`, and returns true if that exceeds the strategy's limit. */
static bool record_restart(ms__extra *extra, const ms_strategy *strategy, int64_t now) {
    if (!strategy->within) return false;
    int64_t *times = extra->history.times;
    uint32_t first = extra->history.first, count = extra->history.count;
    while (first < count &&
           (now - times[first] >= strategy->within || count - first > strategy->max_restarts)) {
        first++;
    }
    if (count == extra->history.capacity) {
        count -= first;
        if (count) memmove(times, times + first, count * sizeof *times);
        first = 0;
        extra->history.capacity = 2 * count + 4;
        times = ms__realloc_or_abort(times, extra->history.capacity * sizeof *times);
    }
    times[count++] = now;
    extra->history.times = times;
    extra->history.first = first;
    extra->history.count = count;
    return count - first > strategy->max_restarts;
}

/* The delay doubles with each failure, until the actor has run for as long as the longest delay. */
static int64_t compute_backoff(ms__extra *extra, const ms_strategy *strategy, int64_t now,
                               uint64_t random) {
    if (!strategy->backoff_min) return 0;
    if (now >= extra->history.backoff_reset_at) extra->history.consecutive_failures = 0;
    uint32_t doublings = extra->history.consecutive_failures;
    if (doublings < MAX_DOUBLINGS) extra->history.consecutive_failures++;
    int64_t delay = strategy->backoff_min > strategy->backoff_max >> doublings
                        ? strategy->backoff_max
                        : strategy->backoff_min << doublings;
    double jitter = (double)(delay >> 1) * strategy->jitter * (double)(random >> 11) * 0x1p-52;
    delay = ms__add_delay(delay, jitter < 0x1p62 ? (int64_t)jitter : MS_FOREVER);
    extra->history.backoff_reset_at =
        ms__add_delay(ms__add_delay(now, delay), strategy->backoff_max);
    return delay;
}

/* An entity has no caller that could start it again, and its messages are already queued. */
static ms_decision decide_load_retry(ms_domain *domain, ms__actor *actor) {
    ms__extra *extra = ms__get_extra(actor);
    bool ends_process = MS_LOAD_RELAXED(domain->system->draining) &&
                        extra->history.load_failure_count >= MAX_LOAD_RETRIES_AT_SHUTDOWN;
    if (ends_process) return (ms_decision){.directive = MS_STOP};
    return (ms_decision){.directive = MS_RESTART,
                         .delay = compute_backoff(extra, &LOAD_RETRY_STRATEGY,
                                                  ms_now(domain->system), ms_random(domain))};
}

ms_decision ms_decide(ms_domain *domain, const ms_strategy *strategy) {
    ms__actor *actor = ms__get_current_actor(domain);
    bool is_unlimited_restart =
        strategy && strategy->directive == MS_RESTART && strategy->past_limit == MS_RESTART;
    if ((actor->flags & (MS__ENTITY | MS__REACTIVE)) == MS__ENTITY &&
        (is_loading_entity(actor) ? !strategy || is_unlimited_restart
                                  : !strategy && ms__mailbox_has_messages(domain, actor))) {
        return decide_load_retry(domain, actor);
    }
    if (!strategy && actor->flags & MS__MANAGED) return (ms_decision){.directive = MS_DELEGATE};
    if (!strategy && !(actor->flags & MS__REACTIVE)) return (ms_decision){.directive = MS_STOP};
    if (!strategy) strategy = &DEFAULT_STRATEGY;
    ms_decision decision = {.directive = strategy->directive};
    if (decision.directive != MS_RESTART) return decision;
    int64_t now = ms_now(domain->system);
    ms__extra *extra = ms__get_extra(actor);
    decision.delay = compute_backoff(extra, strategy, now, ms_random(domain));
    decision.past_limit = record_restart(extra, strategy, now);
    if (decision.past_limit) {
        decision.directive = strategy->past_limit;
        decision.delay = ms__max(decision.delay, MIN_THROTTLED_RESTART_DELAY);
    }
    return decision;
}

static const char *get_directive_name(ms_directive directive) {
    static const char *const names[] = {"resume", "restart", "stop", "escalate", "supervisor"};
    return names[directive];
}

static void add_field(ms__text *text, const ms_msg *error, const char *name, const char *before) {
    ms_reader field;
    const char *data;
    size_t size;
    if (ms__read_field(ms_msg_reader(error), name, &field) &&
        ms__read_string(field, &data, &size)) {
        ms__text_print(text, "%s", before);
        ms__text_add(text, data, size < MAX_REPORT_BYTES / 3 ? size : MAX_REPORT_BYTES / 3);
    }
}

static void log_failure(ms_domain *domain, ms__actor *actor, const ms_msg *error,
                        ms_decision decision) {
    char buffer[MAX_REPORT_BYTES], description[MAX_DESCRIPTION_BYTES];
    ms__text text = ms__text_init(buffer, sizeof buffer);
    add_field(&text, error, "message", "failed: ");
    uint64_t dedup_key =
        ms__hash(text.data, text.size) ^ ms__get_actor_id(actor) ^ decision.directive;
    if (actor->current) {
        ms_describe(domain->system, ms_msg_reader(actor->current), description, sizeof description);
        ms__text_print(&text, "\nwhile handling: %s", description);
    }
    add_field(&text, error, "traceback", "\n");
    ms__text_print(&text, "\ndecision: %s",
                   decision.directive == MS_DELEGATE ? "delegated to its supervisor"
                                                     : get_directive_name(decision.directive));
    if (decision.directive == MS_RESTART && decision.delay) {
        ms__text_print(&text, " in %.3g s", (double)decision.delay / MS_SECOND);
    }
    if (decision.past_limit) ms__text_print(&text, " (max_restarts exceeded)");
    if (decision.directive == MS_ESCALATE && actor->parent == domain->system->user) {
        ms__text_print(&text, " to /user, which stops it");
    }
    ms__log(domain, MS_LOG_ERROR, ms__get_actor_id(actor), dedup_key, text.data, text.size);
}

static void publish_failure(ms_domain *domain, ms_id id, const ms_msg *error,
                            ms_directive directive) {
    ms_writer writer;
    ms_writer_init(&writer, domain);
    ms_write_text(&writer, MS_TOPIC_FAILURE);
    ms_write_ref(&writer, id);
    ms_write_encoded(&writer, error->data, error->size);
    ms_write_text(&writer, get_directive_name(directive));
    ms__publish_notification(domain, ms_writer_finish(&writer));
}

/* Returns `directive`, or its fallback if it cannot apply to this actor. */
static ms_directive get_applicable_directive(const ms__actor *actor, ms_directive directive) {
    if (actor->pending_transition == MS__EXIT) return MS_STOP;
    if (directive == MS_RESUME && !(actor->flags & MS__REACTIVE)) directive = MS_DELEGATE;
    return directive == MS_DELEGATE && !(actor->flags & MS__MANAGED) ? MS_STOP : directive;
}

static void fail_queued_asks(ms_domain *domain, ms__actor *actor, const ms_msg *error) {
    ms__queue removed = ms__mailbox_take_all(domain, actor, true), markers = {};
    for (ms_msg *msg; (msg = ms__queue_pop(&removed));) {
        if (msg->kind != MS__ASK) {
            ms__queue_push(&markers, msg);
            continue;
        }
        ms__reply_with_error(domain, (ms_reply_to){msg->from, msg->token}, error);
        ms__msg_free(&domain->pool, msg);
    }
    while (markers.head) ms__queue_push(&actor->mailbox, ms__queue_pop(&markers));
}

static void handle_entity_failure(ms_domain *domain, ms__actor *actor, const ms_msg *error,
                                  ms_directive directive) {
    ms__extra *extra = ms__get_extra(actor);
    uint32_t *failure_count = &extra->history.load_failure_count;
    *failure_count = is_loading_entity(actor) ? *failure_count + 1 : 0;
    bool is_final = directive != MS_RESTART && !(actor->flags & MS__DRAINING);
    if (*failure_count >= (is_final ? 1 : LOAD_ATTEMPTS_PER_ASK))
        fail_queued_asks(domain, actor, error);
    /* No message waits for another attempt, and the next one starts the entity again. A singleton
     * must keep running. */
    if (*failure_count >= LOAD_ATTEMPTS_PER_ASK && directive == MS_RESTART &&
        !ms__mailbox_has_messages(domain, actor) &&
        !domain->system->routing.is_singleton(domain, actor))
        domain->system->routing.passivate(domain, actor, false);
}

void ms_fail(ms_domain *domain, ms_msg *error, ms_decision decision) {
    ms__actor *actor = ms__get_current_actor(domain);
    if (!error) error = ms__msg_new_or_abort(&domain->pool, 0);
    error->status = MS_EFAILED;
    decision.directive = get_applicable_directive(actor, decision.directive);
    MS_ADD_SINGLE_WRITER(domain->failure_count, 1);
    if (ms_log_enabled(domain->system, MS_LOG_ERROR)) log_failure(domain, actor, error, decision);
    bool is_handling_event = actor->current && actor->current->flags & MS__NOTIFICATION;
    if (!is_handling_event && ms__has_subscribers(domain->system, MS_TOPIC_FAILURE)) {
        publish_failure(domain, ms__get_actor_id(actor), error, decision.directive);
    }
    /* The escalation is sent first, so that the parent does not also fail on its own ask to this
     * actor. */
    ms_msg *escalated =
        decision.directive == MS_ESCALATE ? ms__msg_copy(&domain->pool, error) : nullptr;
    if (escalated) {
        escalated->kind = MS__ESCALATE;
        ms__deliver(domain, ms__get_supervisor(actor), escalated);
    }
    while (actor->current) ms__mailbox_finish(domain, actor, error);
    if (actor->flags & MS__ENTITY) handle_entity_failure(domain, actor, error, decision.directive);

    if (decision.directive == MS_RESUME) {
        ms__msg_free(&domain->pool, error);
    } else if (decision.directive == MS_RESTART) {
        if (decision.delay || actor->extra) ms__get_extra(actor)->restart_delay = decision.delay;
        ms__request_transition(domain, actor, MS__RESTART, error);
    } else {
        ms__request_transition(domain, actor,
                               decision.directive == MS_DELEGATE ? MS__SUSPEND : MS__EXIT, error);
    }
}
