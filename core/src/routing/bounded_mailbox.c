/* The send policy of a mailbox with a capacity: it rejects, drops or waits when the mailbox is
 * full. */
#include "routing/bounded_mailbox.h"
#include "routing/router.h"
#include "runtime/actor/backpressure.h"
#include "runtime/actor/send.h"

static bool may_wait_for(ms_domain *domain, ms_id to, const ms_msg *msg) {
    if (to == ms_self(domain) || msg->flags & MS__NOTIFICATION) return false;
    return domain->attached || (domain->can_wait && domain->can_wait(domain->can_wait_context));
}

/* With MS_DROP_OLD the messages are buffered in the policy, where a sender can drop them even while
 * the receiver is blocked. Placeholders keep their positions in the mailbox. */
MS_INLINE int ms__bounded_mailbox_try_admit(ms_domain *domain, ms__send_policy *policy, ms_id to,
                                            ms_msg *msg, bool routed, ms__queue *dropped) {
    bool full = policy->mailbox.count >= policy->mailbox.capacity;
    bool drops = policy->mailbox.overflow != MS_REJECT && policy->mailbox.overflow != MS_WAIT;
    if (full && !drops && !(policy->mailbox.overflow == MS_WAIT && may_wait_for(domain, to, msg)) &&
        ms__handle_overflow(domain, to, 0) == MS_EFULL) {
        policy->mailbox.rejected_count++;
        return MS_EFULL;
    }
    if (full && drops) {
        policy->mailbox.rejected_count++;
        if (policy->buffered.head) {
            msg->flags |= MS__COUNTED;
            ms__send_policy_buffer(policy, &policy->buffered, msg);
            msg = ms__send_policy_unbuffer(policy, &policy->buffered);
        }
        ms__queue_push(dropped, msg);
        return MS_OK;
    }
    policy->mailbox.count++;
    msg->flags |= MS__COUNTED;
    if (policy->mailbox.overflow == MS_DROP_OLD) {
        ms__send_policy_buffer(policy, &policy->buffered, msg);
        ms__send_signal(domain, to, MS__PLACEHOLDER, 0);
    } else if (routed) {
        ms__deliver_after_inbox(domain, to, msg);
    } else {
        ms__deliver(domain, to, msg);
    }
    if (!full) return MS_OK;
    domain->backpressure.target = to;
    domain->backpressure.must_wait = policy->mailbox.overflow == MS_WAIT;
    return MS_SLOW;
}

bool ms__bounded_mailbox_try_forward(ms_domain *domain, ms_id to, ms_msg *msg, ms__queue *deferred,
                                     int *status) {
    ms__send_policy *policy = ms__send_policy_find(domain->system, to);
    if (!policy || !MS_LOAD_RELAXED(policy->is_bounded) ||
        !(policy = ms__send_policy_lock(domain->system, to)))
        return false;
    ms__queue dropped = {};
    bool is_large =
        ms__size_get_bytes(ms__get_mailbox_size(policy->record)) > MS__BACKPRESSURE_THRESHOLD_BYTES;
    *status = is_large ? ms__check_backpressure(domain, policy->record, to) : MS_OK;
    if (*status >= MS_OK)
        *status = ms__bounded_mailbox_try_admit(domain, policy, to, msg, true, &dropped);
    uv_mutex_unlock(&policy->lock);
    while (dropped.head) ms__router_reject(ms__queue_pop(&dropped), MS_EFULL, deferred);
    return true;
}

ms_msg *ms__bounded_mailbox_take_buffered(ms_domain *domain, ms__actor *actor) {
    ms__send_policy *policy = ms__send_policy_lock(domain->system, ms__get_actor_id(actor));
    if (!policy) return nullptr;
    ms_msg *msg = ms__send_policy_unbuffer(policy, &policy->buffered);
    uv_mutex_unlock(&policy->lock);
    if (msg) MS_ADD_SINGLE_WRITER(actor->local_delta, ms__get_msg_charge(msg));
    return msg;
}

void ms__bounded_mailbox_add_count(ms_domain *domain, ms__actor *actor, int change) {
    ms__send_policy *policy = ms__send_policy_lock(domain->system, ms__get_actor_id(actor));
    if (!policy) return;
    MS_ASSERT((int64_t)policy->mailbox.count + change >= 0);
    policy->mailbox.count += (uint32_t)change;
    uv_mutex_unlock(&policy->lock);
}
