/* The path of a message from its sender to the receiver's domain. */
#include "runtime/actor/send.h"
#include "runtime/actor/ask.h"
#include "runtime/actor/backpressure.h"
#include "runtime/actor/invariants.h"
#include "runtime/actor/lifecycle.h"
#include "runtime/actor/mailbox.h"
#include "runtime/actor/quiescence.h"
#include "runtime/actor/watch.h"
#include "runtime/domain.h"
#include "runtime/observe/event_stream.h"
#include "runtime/outbox.h"

/* A sender in another domain reads the mailbox size only once for each 8 KB enqueued, so that it
 * rarely reads the cache line that the receiver writes. */
enum { SIZE_CHECK_SHIFT = MS__COUNT_BITS + 13 };

static MS_NOINLINE void dispatch_to_terminated_actor(ms_domain *domain, ms__actor *record,
                                                     ms_msg *msg) {
    MS_ASSERT(ms__get_page(domain->system, msg->to)->owner_domain == domain);
    if (msg->kind == MS__WATCH) {
        ms__handle_watch_signal(domain, record, msg);
        return;
    }
    if (ms__is_user_message(msg))
        MS_ADD_SINGLE_WRITER(record->local_delta, -ms__get_msg_charge(msg));
    ms__report_dead_letter(domain, msg->to, msg, MS_EDEAD);
}

static MS_NOINLINE void handle_probe(ms_domain *domain, ms__actor *actor, ms_msg *probe) {
    if (probe->subtype == MS__IS_WORK_PROBE) {
        ms__work_probe_handle(domain, actor, probe);
    } else {
        domain->system->routing.handle_probe(domain, actor, probe);
    }
}

static MS_INLINE void dispatch_to_live_actor(ms_domain *domain, ms__actor *actor, ms_msg *msg) {
    MS_ASSERT(ms__is_owner_domain(domain, actor) && ms__is_domain_awake(domain));
    if (MS_LIKELY(msg->kind < MS__STOP) || msg->kind == MS__PROGRESS_MARKER ||
        msg->kind == MS__PLACEHOLDER) {
        ms__mailbox_put(domain, actor, msg);
    } else if (msg->kind == MS__REPLY) {
        ms__handle_reply(domain, msg);
    } else if (msg->kind == MS__WATCH || msg->kind == MS__UNWATCH) {
        ms__handle_watch_signal(domain, actor, msg);
    } else if (msg->kind == MS__WAIT_PROBE) {
        handle_probe(domain, actor, msg);
    } else {
        ms__handle_lifecycle_signal(domain, actor, msg);
    }
}

/* A stopping actor rejects asks: it would never reply, and it may be waiting for the caller to
 * stop. */
static MS_INLINE bool can_accept(const ms__actor *actor, ms_id id, const ms_msg *msg) {
    return ms__has_id(actor, id) && (MS_LIKELY(!(actor->flags & MS__ENDING)) ||
                                     actor->pending_transition != MS__EXIT || msg->kind != MS__ASK);
}

void ms__dispatch_message(ms_domain *domain, ms_msg *msg) {
    ms__page *page = ms__get_page(domain->system, msg->to);
    if (MS_UNLIKELY(!page)) {
        if (msg->kind == MS__WATCH) {
            ms__handle_watch_signal(domain, nullptr, msg);
        } else if (msg->kind == MS__NODE_LOST) {
            domain->system->remote.on_node_lost(domain, msg);
        } else if (msg->kind == MS__RETARGET) {
            domain->system->remote.on_retarget(domain, msg);
        } else {
            ms__report_dead_letter(domain, msg->to, msg,
                                   ms__is_remote(msg->to) ? MS_EUNREACHABLE : MS_EDEAD);
        }
        return;
    }
    ms__actor *actor = ms__get_record(page, msg->to);
    if (MS_LIKELY(can_accept(actor, msg->to, msg))) {
        dispatch_to_live_actor(domain, actor, msg);
    } else {
        dispatch_to_terminated_actor(domain, actor, msg);
    }
}

/* A message that the actor does not accept goes through the inbox, so that it becomes a dead letter
 * with no lock held. */
static MS_INLINE void transfer_message(ms_domain *domain, ms_domain *owner_domain, ms__actor *actor,
                                       ms_msg *msg) {
    if (owner_domain == domain && MS_LIKELY(can_accept(actor, msg->to, msg))) {
        dispatch_to_live_actor(domain, actor, msg);
    } else {
        ms__domain_post(domain, owner_domain, msg);
    }
}

static MS_INLINE void transfer_after_inbox(ms_domain *domain, ms_domain *owner_domain,
                                           ms__actor *actor, ms_msg *msg) {
    if (owner_domain == domain && MS_LOAD_RELAXED(domain->inbox)) {
        ms__domain_post(domain, domain, msg);
        domain->turns_until_poll = 1;
    } else {
        transfer_message(domain, owner_domain, actor, msg);
    }
}

/* The thread that unparks a domain has exclusive access until it schedules it, so it can deliver
 * directly. That saves two atomic operations for each request and each reply. */
static MS_INLINE bool try_deliver_to_parked(ms_domain *domain, ms_domain *owner_domain,
                                            ms__actor *actor, ms_msg *msg) {
    if (MS_LOAD_RELAXED(owner_domain->inbox) != MS__INBOX_PARKED || owner_domain->attached ||
        !atomic_compare_exchange_strong(&owner_domain->inbox, &(ms_msg *){MS__INBOX_PARKED},
                                        nullptr)) {
        return false;
    }
    bool is_user_message = msg->kind != MS__REPLY;
    bool is_delivered = can_accept(actor, msg->to, msg) &&
                        (!is_user_message || ms__size_get_bytes(ms__get_mailbox_size(actor) +
                                                                ms__get_msg_charge(msg)) <=
                                                 MS__BACKPRESSURE_THRESHOLD_BYTES);
    if (is_delivered && is_user_message)
        MS_ADD_SINGLE_WRITER(actor->local_delta, ms__get_msg_charge(msg));
    if (is_delivered) dispatch_to_live_actor(owner_domain, actor, msg);
    domain->system->platform->schedule(domain->system->platform, domain, owner_domain);
    return is_delivered;
}

static void deliver_message(ms_domain *domain, ms_id to, ms_msg *msg, bool after_inbox) {
    MS_ASSERT(msg->ownership == MS__MSG_OWNED);
    ms__outbox_flush_if_pending(domain);
    ms__page *page = ms__get_page(domain->system, to);
    msg->to = to;
    if (MS_UNLIKELY(!page)) {
        if (ms__is_remote(to)) {
            domain->system->remote.deliver(domain, to, msg);
        } else {
            ms__domain_post(domain, domain, msg);
        }
        return;
    }
    ms__actor *actor = ms__get_record(page, to);
    if (msg->kind == MS__REPLY && try_deliver_to_parked(domain, page->owner_domain, actor, msg))
        return;
    if (ms__is_user_message(msg)) {
        atomic_fetch_add_explicit(&actor->remote_enqueued, ms__get_msg_charge(msg),
                                  memory_order_relaxed);
    }
    if (after_inbox) {
        transfer_after_inbox(domain, page->owner_domain, actor, msg);
    } else {
        transfer_message(domain, page->owner_domain, actor, msg);
    }
}

void ms__deliver(ms_domain *domain, ms_id to, ms_msg *msg) {
    deliver_message(domain, to, msg, false);
}

void ms__deliver_after_inbox(ms_domain *domain, ms_id to, ms_msg *msg) {
    deliver_message(domain, to, msg, true);
}

void ms__send_signal(ms_domain *domain, ms_id to, ms__kind kind, ms_token token) {
    ms_msg *msg = ms__msg_new_or_abort(&domain->pool, 0);
    msg->kind = (uint8_t)kind;
    msg->from = ms_self(domain);
    msg->token = token;
    ms__deliver(domain, to, msg);
}

ms_msg *ms__create_notification(ms_domain *domain, const char *tag, ms_id subject,
                                const ms_msg *rest) {
    ms_writer head;
    ms_writer_init(&head, domain);
    ms_write_text(&head, tag);
    ms_write_ref(&head, subject);
    size_t size = ms_writer_offset(&head);
    ms_msg *msg = ms__msg_new_or_abort(&domain->pool, size + (rest ? rest->size : 0));
    memcpy(msg->data, head.base, size);
    if (rest) memcpy(msg->data + size, rest->data, rest->size);
    return msg;
}

MS_NOINLINE int ms__reject_message(ms_domain *domain, ms_id to, ms_msg *msg, int status) {
    if (msg->kind == MS__ASK) {
        const char *format =
            status == MS_ECLOSED     ? "cannot ask %s: the system is shutting down"
            : status == MS_EOVERSIZE ? "cannot ask %s: the message is too large to cross a link"
            : MS_LOAD_RELAXED(domain->system->free_list.exceeds_limit)
                ? "cannot ask %s: the total size of all messages exceeds max_node_bytes"
                : "the mailbox of %s is full";
        int code = status == MS_ECLOSED ? MS_EDEAD : status;
        ms_reply_later(domain, (ms_reply_to){msg->from, msg->token}, code,
                       ms__create_actor_error(domain, code, format, to));
    }
    ms__msg_free(&domain->pool, msg);
    return status;
}

static MS_NOINLINE int submit_slow_path(ms_domain *domain, ms_id to, ms_msg *msg, bool direct) {
    ms_system *system = domain->system;
    ms__outbox_flush_if_pending(domain);
    int status = MS_OK;

    if (domain == system->main && MS_LOAD_RELAXED(system->sealed)) status = MS_ECLOSED;
    if (MS_LOAD_RELAXED(system->free_list.exceeds_limit)) {
        ms__pool_report_bytes(&domain->pool);
        if (status == MS_OK && MS_LOAD_RELAXED(system->free_list.exceeds_limit) &&
            ms__handle_overflow(domain, to, 0) == MS_EFULL) {
            status = MS_EFULL;
        }
    }
    if (status == MS_OK && ms__is_remote(to)) {
        if (direct) msg->flags |= MS__DIRECT;
        status = domain->system->remote.try_submit(domain, to, msg);
    } else if (status == MS_OK && to & MS__HAS_SEND_POLICY) {
        return system->routing.submit(domain, to, msg, direct);
    } else if (status == MS_OK) {
        ms__deliver(domain, to, msg);
    }
    return status < 0 ? ms__reject_message(domain, to, msg, status) : status;
}

/* Nothing would flush the outbox of an attached thread, which has no time slices and no watchdog.
 * The loop's domain flushes its own. */
static MS_INLINE bool should_batch(ms_domain *domain, ms_id to, const ms_msg *msg) {
    ms__outbox *outbox = &domain->outbox;
    if (MS_LOAD_RELAXED(outbox->to) != to) {
        ms__outbox_flush_if_pending(domain);
        MS_STORE_RELAXED(outbox->to, to);
        outbox->consecutive_sends = 0;
    }
    return ++outbox->consecutive_sends > MS__MIN_CONSECUTIVE_SENDS && msg->kind == MS__TELL &&
           !msg->flags && msg->size <= MS__MAX_BATCHED_MESSAGE_BYTES &&
           (!domain->attached || domain->is_loop);
}

/* Returns true if the sender must check the mailbox size. */
static MS_INLINE bool add_remote_size(ms__actor *actor, uint64_t charge) {
    uint64_t posted =
        atomic_fetch_add_explicit(&actor->remote_enqueued, charge, memory_order_relaxed);
    return (posted ^ (posted + charge)) >> SIZE_CHECK_SHIFT ||
           MS_LOAD_RELAXED(actor->shared_flags) & MS__CONGESTED;
}

int ms__try_submit_routed(ms_domain *domain, ms_id to, ms_msg *msg) {
    MS_ASSERT(msg->ownership == MS__MSG_OWNED);
    ms__page *page = ms__get_page(domain->system, to);
    if (MS_UNLIKELY(!page)) {
        ms__deliver(domain, to, msg);
        return MS_OK;
    }
    ms__outbox_flush_if_pending(domain);
    ms__actor *actor = ms__get_record(page, to);
    uint64_t charge = ms__get_msg_charge(msg);
    int status = MS_UNLIKELY(add_remote_size(actor, charge))
                     ? ms__check_backpressure(domain, actor, to)
                     : MS_OK;
    msg->to = to;
    if (MS_UNLIKELY(status < 0)) {
        atomic_fetch_sub_explicit(&actor->remote_enqueued, charge, memory_order_relaxed);
    } else {
        transfer_after_inbox(domain, page->owner_domain, actor, msg);
    }
    return status;
}

MS_INLINE int ms__submit(ms_domain *domain, ms_id to, ms_msg *msg, bool direct) {
    MS_ASSERT(msg->ownership == MS__MSG_OWNED);
    ms_system *system = domain->system;
    ms__page *page = ms__get_page(system, to);
    if (MS_UNLIKELY(MS_LOAD_RELAXED(system->draining)))
        msg->flags |= ms__get_tick_flag(ms__get_current_actor(domain));
    if (MS_UNLIKELY(
            !page || to & MS__HAS_SEND_POLICY || MS_LOAD_RELAXED(system->free_list.exceeds_limit) ||
            (domain->attached && domain == system->main && MS_LOAD_RELAXED(system->sealed)))) {
        return submit_slow_path(domain, to, msg, direct);
    }
    ms__actor *actor = ms__get_record(page, to);
    uint64_t charge = ms__get_msg_charge(msg);
    bool must_check_size;
    if (page->owner_domain != domain && should_batch(domain, to, msg))
        return ms__outbox_add(domain, actor, msg);
    ms__outbox_flush_if_pending(domain);
    msg->to = to;
    if (page->owner_domain == domain) {
        MS_ADD_SINGLE_WRITER(actor->local_delta, charge);
        must_check_size =
            (actor->mailbox.head || actor->extra) &&
            ms__size_get_bytes(ms__get_mailbox_size(actor)) > MS__BACKPRESSURE_THRESHOLD_BYTES;
    } else if (try_deliver_to_parked(domain, page->owner_domain, actor, msg)) {
        return MS_OK;
    } else {
        must_check_size = add_remote_size(actor, charge);
    }
    int status = MS_UNLIKELY(must_check_size) ? ms__check_backpressure(domain, actor, to) : MS_OK;
    if (MS_UNLIKELY(status < 0)) {
        atomic_fetch_sub_explicit(&actor->remote_enqueued, charge, memory_order_relaxed);
        domain->outbox.consecutive_sends = 0;
        return ms__reject_message(domain, to, msg, status);
    }
    transfer_message(domain, page->owner_domain, actor, msg);
    return status;
}

int ms_send(ms_domain *domain, ms_id to, ms_msg *msg) {
    if (MS_UNLIKELY(!msg)) return MS_ENOMEM;
    msg->kind = MS__TELL;
    return ms__submit(domain, to, msg, false);
}

int ms_send_direct(ms_domain *domain, ms_id to, ms_msg *msg) {
    return msg ? ms__submit(domain, to, msg, true) : MS_ENOMEM;
}

ms_id ms_own_parent(const ms_domain *domain) {
    return ms_self(domain) == domain->system->user
               ? 0
               : ms__get_supervisor(ms__get_current_actor(domain));
}

ms_id ms_self(const ms_domain *domain) {
    const ms__actor *actor = ms__get_current_actor(domain);
    return actor ? ms__get_actor_id(actor) : 0;
}
