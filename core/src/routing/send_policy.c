/* The lifetime of send policies, their buffers, and the dispatch to a bounded mailbox or a router.
 */
#include "routing/send_policy.h"

#include "routing/rebalance.h"

#include "routing/bounded_mailbox.h"
#include "routing/entity_stop.h"
#include "routing/router.h"
#include "runtime/actor/backpressure.h"
#include "runtime/actor/send.h"
#include "runtime/observe/event_stream.h"

static _Atomic(ms__send_policy *) *get_policy_slot(ms__page *page, ms_id id) {
    _Atomic(ms__send_policy *) *policies = atomic_load(&page->send_policies);
    return policies ? &policies[id % MS__PAGE_ACTORS] : nullptr;
}

void ms__send_policy_install(ms__page *page, ms_id id, const ms_spawn_options *options) {
    if (!get_policy_slot(page, id)) {
        _Atomic(ms__send_policy *) *policies =
                                       ms__calloc_or_abort(MS__PAGE_ACTORS * sizeof *policies),
                                   *none = nullptr;
        if (!atomic_compare_exchange_strong(&page->send_policies, &none, policies)) free(policies);
    }
    ms__send_policy *policy = atomic_load(get_policy_slot(page, id));
    if (!policy) {
        policy = ms__calloc_or_abort(sizeof *policy);
        uv_mutex_init(&policy->lock);
        atomic_store(get_policy_slot(page, id), policy);
    }
    if (options->route) MS_SET_LOCK_CLASS(&policy->lock, "a router's lock");
    if (!options->route) MS_SET_LOCK_CLASS(&policy->lock, "a bounded mailbox's lock");
    /* No other actor has this slot yet, and a sender with a stale id only compares `owner`. */
    policy->record = ms__get_record(page, id);
    MS_STORE_RELAXED(policy->is_bounded, !options->route);
    policy->mailbox.capacity = options->capacity;
    policy->mailbox.overflow = options->overflow;
    policy->router.route = options->route;
    policy->router.key_index = options->route_key;
    policy->mailbox.count = 0;
    policy->mailbox.rejected_count = policy->router.next_index = 0;
    policy->router.is_open = policy->router.is_closing = false;
    policy->router.may_notify = true;
    atomic_store(&policy->owner, id);
}

ms__send_policy *ms__send_policy_find(const ms_system *system, ms_id id) {
    ms__page *page = id & MS__HAS_SEND_POLICY ? ms__get_page(system, id) : nullptr;
    _Atomic(ms__send_policy *) *slot = page ? get_policy_slot(page, id) : nullptr;
    return slot ? atomic_load(slot) : nullptr;
}

ms__send_policy *ms__send_policy_lock(ms_system *system, ms_id id) {
    ms__send_policy *policy = ms__send_policy_find(system, id);
    if (!policy) return nullptr;
    uv_mutex_lock(&policy->lock);
    if (atomic_load(&policy->owner) == id) return policy;
    uv_mutex_unlock(&policy->lock);
    return nullptr;
}

void ms__send_policy_buffer(ms__send_policy *policy, ms__queue *queue, ms_msg *msg) {
    MS_ASSERT(ms__is_lock_held(&policy->lock));
    atomic_fetch_add_explicit(&policy->record->remote_enqueued, ms__get_msg_charge(msg),
                              memory_order_relaxed);
    ms__queue_push(queue, msg);
    policy->buffered_count++;
}

size_t ms__send_policy_buffer_in_front(ms__send_policy *policy, ms__queue *queue,
                                       ms__queue *messages) {
    ms__queue front = {};
    size_t count = 0;
    for (ms_msg *msg; (msg = ms__queue_pop(messages)); count++)
        ms__send_policy_buffer(policy, &front, msg);
    if (!count) return 0;
    front.tail->next = queue->head;
    if (!queue->head) queue->tail = front.tail;
    queue->head = front.head;
    return count;
}

ms_msg *ms__send_policy_unbuffer(ms__send_policy *policy, ms__queue *queue) {
    ms_msg *msg = ms__queue_pop(queue);
    if (!msg) return nullptr;
    MS_ASSERT(ms__is_lock_held(&policy->lock) && policy->buffered_count > 0);
    atomic_fetch_sub_explicit(&policy->record->remote_enqueued, ms__get_msg_charge(msg),
                              memory_order_relaxed);
    policy->buffered_count--;
    if (policy->router.route) MS_ADD_SINGLE_WRITER(policy->record->forwarded_count, 1);
    return msg;
}

int ms__send_policy_submit(ms_domain *domain, ms_id to, ms_msg *msg, bool direct) {
    ms__send_policy *policy = ms__send_policy_lock(domain->system, to);
    if (!policy || (policy->router.route && direct)) {
        if (policy) uv_mutex_unlock(&policy->lock);
        ms__deliver(domain, to, msg);
        return MS_OK;
    }
    ms__queue deferred = {};
    bool is_router = policy->router.route;
    int status = MS_OK;
    if (ms__size_get_bytes(ms__get_mailbox_size(policy->record)) >
        MS__BACKPRESSURE_THRESHOLD_BYTES) {
        status = ms__check_backpressure(domain, policy->record, to);
        if (status == MS_SLOW && !is_router)
            status = MS_OK; /* Its overflow policy applies instead. */
    }
    if (status >= MS_OK) {
        int policy_status =
            is_router ? ms__router_try_route(domain, policy, msg, &deferred)
                      : ms__bounded_mailbox_try_admit(domain, policy, to, msg, false, &deferred);
        if (policy_status != MS_OK) status = policy_status;
    }
    uv_mutex_unlock(&policy->lock);
    bool is_rejected = status < 0;
    if (MS_UNLIKELY(deferred.head)) {
        int deferred_status = is_router ? ms__router_flush_deferred(domain, to, &deferred) : MS_OK;
        if (deferred_status != MS_OK && status >= MS_OK) status = deferred_status;
        while (deferred.head)
            ms__report_dead_letter(domain, to, ms__queue_pop(&deferred), MS_EFULL);
    }
    return is_rejected ? ms__reject_message(domain, to, msg, status) : status;
}

static void clear_router(ms__pool *pool, ms__send_policy *policy) {
    ms__entities_clear(pool, policy);
    ms__rebalance_clear(policy);
    policy->entities.region = nullptr;
    free(policy->router.routees);
    policy->router.routees = nullptr;
    policy->router.routee_count = 0;
    while (policy->router.idle_workers.oldest)
        ms__idle_workers_remove(&policy->router.idle_workers, policy->router.idle_workers.oldest);
    policy->router.is_open = false;
    policy->router.may_notify = true;
}

bool ms__send_policy_prepare_stop(ms_domain *domain, ms__actor *actor) {
    ms__send_policy *policy = ms__send_policy_lock(domain->system, ms__get_actor_id(actor));
    ms__queue deferred = {};
    policy->router.is_closing = actor->pending_transition == MS__EXIT;
    /* Messages that wait for a remote owner can no longer be forwarded. */
    while (policy->entities.region && policy->router.is_closing && policy->buffered.head)
        ms__router_reject(ms__send_policy_unbuffer(policy, &policy->buffered), MS_EUNREACHABLE,
                          &deferred);
    bool draining = policy->router.is_closing && policy->router.is_open && policy->buffered_count &&
                    !(actor->flags & MS__KILLED);
    if (!draining) clear_router(&domain->pool, policy);
    uv_mutex_unlock(&policy->lock);
    ms__router_flush_deferred(domain, ms__get_actor_id(actor), &deferred);
    return draining;
}

void ms__send_policy_remove(ms_domain *domain, ms_id id) {
    ms__send_policy *policy = ms__send_policy_lock(domain->system, id);
    ms__queue deferred = {};
    clear_router(&domain->pool, policy);
    while (policy->buffered.head)
        ms__queue_push(&deferred, ms__send_policy_unbuffer(policy, &policy->buffered));
    atomic_store(&policy->owner, 0);
    uv_mutex_unlock(&policy->lock);
    while (deferred.head) ms__report_dead_letter(domain, id, ms__queue_pop(&deferred), MS_EDEAD);
}

void ms__send_policy_free(ms__send_policy *policy) {
    uv_mutex_destroy(&policy->lock);
    free(policy);
}

ms__send_policy_state ms__send_policy_get_state(ms_system *system, ms_id id) {
    ms__send_policy *policy = ms__send_policy_lock(system, id);
    if (!policy) return (ms__send_policy_state){};
    const ms__bounded_mailbox *mailbox = &policy->mailbox;
    ms__send_policy_state state = {.is_router = policy->router.route,
                                   .exceeds_capacity = mailbox->count > mailbox->capacity,
                                   .rejects_sends = !policy->router.route &&
                                                    mailbox->overflow == MS_REJECT &&
                                                    mailbox->count >= mailbox->capacity,
                                   .rejected_count = mailbox->rejected_count};
    uv_mutex_unlock(&policy->lock);
    return state;
}
