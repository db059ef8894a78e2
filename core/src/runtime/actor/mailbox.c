/* An actor's queued messages. It handles those in the save queue first, and then those in the
 * mailbox. Stashed messages wait until they are unstashed. */
#include "runtime/actor/mailbox.h"
#include "runtime/actor/ask.h"
#include "runtime/actor/barrier.h"
#include "runtime/actor/invariants.h"
#include "runtime/actor/save_queue.h"
#include "runtime/actor/timer.h"
#include "runtime/actor/wait.h"
#include "runtime/domain.h"
#include "runtime/observe/event_stream.h"
#include "runtime/observe/trace.h"

MS_INLINE void ms__mailbox_put(ms_domain *domain, ms__actor *actor, ms_msg *msg) {
    MS_ASSERT(ms__is_owner_domain(domain, actor) && msg->kind <= MS__PLACEHOLDER);
    ms__queue_push(&actor->mailbox, msg);
    ms__state state = ms__get_state(actor);
    if (MS_LIKELY(state == MS__IDLE)) {
        ms__make_ready(domain, actor);
    } else if (state == MS__WAIT_MESSAGE) {
        ms__wake(domain, actor);
    } else if (MS_UNLIKELY(state == MS__BACKOFF) && ms__is_user_message(msg)) {
        ms__set_state(domain, actor, MS__BACKOFF_WITH_MESSAGES);
    } else if (MS_UNLIKELY(state == MS__WAIT_PARENT) && ms__is_user_message(msg)) {
        ms__set_state(domain, actor, MS__WAIT_PARENT_WITH_MESSAGES);
    }
}

static MS_INLINE void subtract_from_size(ms_domain *domain, ms__actor *actor, const ms_msg *msg) {
    MS_ASSERT(ms__is_owner_domain(domain, actor) && ms__is_user_message(msg));
    MS_ASSERT(ms__size_includes(ms__get_mailbox_size(actor), msg));
    MS_ADD_SINGLE_WRITER(actor->local_delta, -ms__get_msg_charge(msg));
    if (MS_UNLIKELY(msg->flags & MS__COUNTED)) domain->system->routing.add_count(domain, actor, -1);
}

static bool is_stale(const ms_domain *domain, const ms__actor *actor, const ms_msg *msg) {
    if (msg->kind == MS__TICK) return !ms__resource_find(domain, msg->token);
    return msg->kind == MS__TERMINATED &&
           !(actor->extra && ms__map_find(&actor->extra->watching, &msg->from, sizeof msg->from));
}

static void discard_message(ms_domain *domain, ms__actor *actor, ms_msg *msg) {
    subtract_from_size(domain, actor, msg);
    ms__msg_free(&domain->pool, msg);
}

static MS_NOINLINE ms_msg *skip_to_deliverable(ms_domain *domain, ms__actor *actor) {
    ms_msg *msg;
    while ((msg = actor->mailbox.head)) {
        if (msg->kind == MS__PROGRESS_MARKER) {
            ms__return_marker(domain, actor, ms__queue_pop(&actor->mailbox));
        } else if (msg->kind == MS__PLACEHOLDER) {
            ms__msg_free(&domain->pool, ms__queue_pop(&actor->mailbox));
            if ((msg = domain->system->routing.take_buffered(domain, actor)))
                ms__queue_push_front(&actor->mailbox, msg);
        } else if (is_stale(domain, actor, msg)) {
            discard_message(domain, actor, ms__queue_pop(&actor->mailbox));
        } else {
            break;
        }
    }
    return msg;
}

/* Returns the head of the mailbox, after removing everything that is neither a valid user message
 * nor a stop marker. */
static MS_INLINE ms_msg *peek_deliverable(ms_domain *domain, ms__actor *actor) {
    ms_msg *msg = actor->mailbox.head;
    return !msg || MS_LIKELY(msg->kind <= MS__ASK) ? msg : skip_to_deliverable(domain, actor);
}

static MS_NOINLINE void accept_notification(ms_domain *domain, ms__actor *actor, ms_msg *msg) {
    if (msg->kind == MS__TICK) {
        ms__acknowledge_tick(domain, ms__resource_find(domain, msg->token));
    } else {
        ms__map_remove(&actor->extra->watching, &msg->from, sizeof msg->from);
    }
    msg->kind = MS__TELL;
}

static MS_INLINE void make_current(ms_domain *domain, ms__actor *actor, ms_msg *msg) {
    subtract_from_size(domain, actor, msg);
    if (MS_UNLIKELY(msg->kind > MS__ASK)) accept_notification(domain, actor, msg);
    msg->next = actor->current;
    actor->current = msg;
    MS_ADD_SINGLE_WRITER(actor->handled_count, 1);
    if (MS_UNLIKELY(MS_LOAD_RELAXED(domain->system->tracing)))
        ms__trace_message(domain, actor, msg);
}

static MS_NOINLINE ms_msg *take_from_save_queue(ms_domain *domain, ms__actor *actor) {
    while (actor->flags & MS__HAS_SAVE_QUEUE) {
        ms_msg *msg = ms__save_queue_remove(actor, ms__save_queue_get_first(actor));
        if (!is_stale(domain, actor, msg)) return msg;
        discard_message(domain, actor, msg);
    }
    return nullptr;
}

MS_INLINE ms_msg *ms__mailbox_take(ms_domain *domain, ms__actor *actor) {
    ms_msg *msg = MS_UNLIKELY(actor->flags & MS__HAS_SAVE_QUEUE)
                      ? take_from_save_queue(domain, actor)
                      : nullptr;
    if (!msg && peek_deliverable(domain, actor)) msg = ms__queue_pop(&actor->mailbox);
    if (msg && MS_LIKELY(msg->kind != MS__STOP)) make_current(domain, actor, msg);
    return msg;
}

/* A stashed or skipped message frees its slot in a bounded mailbox, which may be needed for the
 * message that the actor waits for. */
void ms__mailbox_stash(ms__actor *actor, ms_msg *msg) {
    MS_ADD_SINGLE_WRITER(actor->local_delta, ms__get_msg_charge(msg));
    MS_ADD_SINGLE_WRITER(actor->saved_size, ms__get_msg_charge(msg));
    /* Newest first, which is the order in which they are put back. */
    ms__queue_push_front(&ms__get_extra(actor)->stash, msg);
}

static MS_NOINLINE void save_head(ms_domain *domain, ms__actor *actor) {
    ms_msg *msg = ms__queue_pop(&actor->mailbox);
    if (msg->flags & MS__COUNTED) domain->system->routing.add_count(domain, actor, -1);
    msg->flags &= (uint8_t)~MS__COUNTED;
    ms__save_queue_put(actor, msg, false);
}

static MS_NOINLINE void finish_slow_path(ms_domain *domain, ms__actor *actor, ms_msg *msg,
                                         const ms_msg *error) {
    if (msg->flags & MS__STASHED && !error) {
        msg->flags &= MS__NOTIFICATION;
        ms__mailbox_stash(actor, msg);
        return;
    }
    if (msg->kind == MS__ASK && !(msg->flags & MS__ANSWERED)) {
        ms_reply_to to = {msg->from, msg->token};
        if (error) {
            ms__reply_with_error(domain, to, error);
        } else if (msg->flags & MS__TAKEN) {
            const char *format = "%s received the ask but did not answer it with ms.defer()";
            ms_reply_later(
                domain, to, MS_EUNHANDLED,
                ms__create_actor_error(domain, MS_EUNHANDLED, format, ms__get_actor_id(actor)));
        } else {
            ms_reply_later(domain, to, MS_OK, ms__msg_new_or_abort(&domain->pool, 0));
        }
    }
    ms__msg_free(&domain->pool, msg);
}

MS_INLINE void ms__mailbox_finish(ms_domain *domain, ms__actor *actor, const ms_msg *error) {
    ms_msg *msg = actor->current;
    MS_ASSERT(msg && ms__is_owner_domain(domain, actor));
    actor->current = msg->next;
    bool needs_reply = msg->kind == MS__ASK && !(msg->flags & MS__ANSWERED);
    if (MS_UNLIKELY(needs_reply || msg->flags & MS__STASHED)) {
        finish_slow_path(domain, actor, msg, error);
    } else {
        ms__msg_free(&domain->pool, msg);
    }
}

static void finish_taken(ms_domain *domain, ms__actor *actor) {
    if (actor->current && actor->current->flags & MS__TAKEN)
        ms__mailbox_finish(domain, actor, nullptr);
}

bool ms_stash(ms_domain *domain) {
    ms_msg *msg = ms__get_current_actor(domain)->current;
    if (msg) msg->flags |= MS__STASHED;
    if (msg && msg->flags & MS__ANSWERED) msg->kind = MS__TELL; /* Prevents a second reply. */
    return msg != nullptr;
}

void ms__mailbox_unstash(ms__actor *actor) {
    ms_msg *msg;
    while (actor->extra && (msg = ms__queue_pop(&actor->extra->stash))) {
        MS_ASSERT(ms__size_includes(MS_LOAD_RELAXED(actor->saved_size), msg));
        MS_ADD_SINGLE_WRITER(actor->saved_size, -ms__get_msg_charge(msg));
        if (actor->flags & MS__HAS_SAVE_QUEUE) {
            ms__save_queue_put(actor, msg, true);
        } else {
            ms__queue_push_front(&actor->mailbox, msg);
        }
    }
}

void ms_unstash(ms_domain *domain) {
    ms__actor *actor = ms__get_current_actor(domain);
    if (actor->current && actor->current->flags & MS__STASHED) finish_taken(domain, actor);
    ms__mailbox_unstash(actor);
}

ms__queue ms__mailbox_take_all(ms_domain *domain, ms__actor *actor, bool keeps_tells) {
    ms__queue kept = {}, removed = {};
    ms__mailbox_unstash(actor);
    for (ms_msg *msg;
         (msg = take_from_save_queue(domain, actor)) || peek_deliverable(domain, actor);) {
        if (!msg) msg = ms__queue_pop(&actor->mailbox);
        bool keep = keeps_tells && ms__is_user_message(msg) && msg->kind != MS__ASK;
        if (!keep && ms__is_user_message(msg)) subtract_from_size(domain, actor, msg);
        ms__queue_push(keep ? &kept : &removed, msg);
    }
    MS_ASSERT(!MS_LOAD_RELAXED(actor->saved_size));
    actor->mailbox = kept;
    return removed;
}

void ms__mailbox_dead_letter_all(ms_domain *domain, ms__actor *actor, bool asks_only) {
    ms__queue removed = ms__mailbox_take_all(domain, actor, asks_only);
    while (removed.head)
        ms__report_dead_letter(domain, ms__get_actor_id(actor), ms__queue_pop(&removed), MS_EDEAD);
}

void ms__mailbox_discard(ms_domain *domain, ms__actor *actor) {
    while (peek_deliverable(domain, actor))
        discard_message(domain, actor, ms__queue_pop(&actor->mailbox));
}

bool ms__mailbox_has_messages(ms_domain *domain, ms__actor *actor) {
    return actor->flags & MS__HAS_SAVE_QUEUE || peek_deliverable(domain, actor);
}

bool ms__mailbox_precedes_stop(const ms__actor *actor) {
    ms__save_queue_node *node = ms__save_queue_get_first(actor);
    const ms_msg *oldest = node ? ms__save_queue_get_msg(node) : actor->mailbox.head;
    return oldest && oldest->kind != MS__STOP;
}

void ms_scan_begin(ms_domain *domain) {
    finish_taken(domain, ms__get_current_actor(domain));
    domain->scan.count = 0;
    domain->scan.offered = nullptr;
    domain->scan.head_offered = domain->scan.polled = false;
}

bool ms_scan_has_saved_messages(const ms_domain *domain) {
    return ms__get_current_actor(domain)->flags & MS__HAS_SAVE_QUEUE;
}

static void add_cursor(ms_domain *domain, ms__save_queue_node *node, bool by_tag) {
    if (!node) return;
    if (domain->scan.count == domain->scan.capacity) {
        domain->scan.capacity = domain->scan.capacity * 2 + 8;
        domain->scan.cursors = ms__realloc_or_abort(
            domain->scan.cursors, domain->scan.capacity * sizeof(ms__save_queue_node *));
    }
    domain->scan.cursors[domain->scan.count++] = node;
    domain->scan.by_tag = by_tag;
}

void ms_scan_tag(ms_domain *domain, const char *tag, size_t size) {
    add_cursor(domain, ms__save_queue_find_tagged(ms__get_current_actor(domain), tag, size), true);
}

void ms_scan_all(ms_domain *domain) {
    domain->scan.count = 0;
    add_cursor(domain, ms__save_queue_get_first(ms__get_current_actor(domain)), false);
}

static MS_NOINLINE const ms_msg *offer_from_save_queue(ms_domain *domain, ms__actor *actor) {
    ms__save_queue_node **cursors = domain->scan.cursors;
    while (domain->scan.count) {
        unsigned oldest = 0;
        for (unsigned i = 1; i < domain->scan.count; i++) {
            if (ms__save_queue_is_older(cursors[i], cursors[oldest])) oldest = i;
        }
        ms__save_queue_node *node = cursors[oldest];
        cursors[oldest] = ms__save_queue_get_next(node, domain->scan.by_tag);
        if (!cursors[oldest]) cursors[oldest] = cursors[--domain->scan.count];
        ms_msg *msg = ms__save_queue_get_msg(node);
        if (is_stale(domain, actor, msg)) {
            discard_message(domain, actor, ms__save_queue_remove(actor, node));
        } else if (msg->kind != MS__STOP) {
            domain->scan.offered = node;
            return msg;
        }
    }
    return nullptr;
}

const ms_msg *ms_scan_next(ms_domain *domain) {
    ms__actor *actor = ms__get_current_actor(domain);
    const ms_msg *msg = domain->scan.count ? offer_from_save_queue(domain, actor) : nullptr;
    if (msg) return msg;
    domain->scan.offered = nullptr;
    if (domain->scan.head_offered) save_head(domain, actor);
    for (;;) {
        msg = peek_deliverable(domain, actor);
        domain->scan.head_offered = msg && msg->kind != MS__STOP;
        if (domain->scan.head_offered) return msg;
        if (msg) {
            save_head(domain, actor);
            /* Sequential code has now been offered all that came before the stop. */
            if (!(actor->flags & MS__REACTIVE)) return nullptr;
        } else if (domain->scan.polled || !(MS_LOAD_RELAXED(domain->inbox) || domain->attached)) {
            return nullptr;
        } else {
            domain->scan.polled = true;
            ms__domain_poll(domain);
        }
    }
}

void ms_scan_take(ms_domain *domain, bool for_handler) {
    ms__actor *actor = ms__get_current_actor(domain);
    ms_msg *msg = domain->scan.offered ? ms__save_queue_remove(actor, domain->scan.offered)
                                       : ms__queue_pop(&actor->mailbox);
    if (MS_UNLIKELY(msg->kind > MS__ASK) && is_stale(domain, actor, msg)) msg->kind = MS__TELL;
    make_current(domain, actor, msg);
    if (!for_handler) msg->flags |= MS__TAKEN;
    actor->flags |= MS__RECEIVED;
    if (MS_UNLIKELY(actor->flags & MS__IDLE_TIMERS)) ms__restart_idle_timers(domain, actor);
}

void ms_scan_finish(ms_domain *domain) {
    ms__actor *actor = ms__get_current_actor(domain);
    finish_taken(domain, actor);
    if (actor->current) ms__mailbox_finish(domain, actor, nullptr);
}
