/* Tracks the transitions of a consistent-hash router. See rebalance.h. */
#include "routing/rebalance.h"

#include "routing/router.h"
#include "runtime/actor/barrier.h"

typedef struct ms__rebalance_transition {
    struct ms__rebalance_transition *next;
    ms__map pending; /* The routees that have not passed their barriers. The value is a token. */
    ms_id manager;   /* Of ms_router_hold_keys, or 0. */
    size_t routee_count;
    const uint64_t *routee_hashes; /* In the block of `routees`, or nullptr. */
    ms_id routees[];
} ms__rebalance_transition;

static ms__rebalance_transition *add_transition(ms__send_policy *policy) {
    size_t count = policy->router.routee_count, table_bytes = count * sizeof(ms_id);
    ms__rebalance_transition *transition = ms__calloc_or_abort(
        sizeof *transition + (policy->router.routee_hashes ? 2 : 1) * table_bytes);
    transition->routee_count = count;
    memcpy(transition->routees, policy->router.routees, table_bytes);
    if (policy->router.routee_hashes)
        transition->routee_hashes =
            memcpy(transition->routees + count, policy->router.routee_hashes, table_bytes);
    transition->next = policy->router.rebalance.transitions;
    return policy->router.rebalance.transitions = transition;
}

static void add_barrier(ms_domain *domain, ms__rebalance_transition *transition, ms_id routee,
                        ms_id target) {
    ms__entry *pending = ms__map_put_or_abort(&transition->pending, &routee, sizeof routee);
    if (!pending->value.number) pending->value.number = ms__barrier_start(domain, target, 0);
}

void ms__rebalance_begin(ms_domain *domain, ms__send_policy *policy) {
    ms__id_list *used = &policy->router.rebalance.used_routees;
    size_t count = policy->router.routee_count;
    if (!used->count) return;
    ms__rebalance_transition *transition = add_transition(policy);
    const ms_id *routees = used->count < count ? used->ids : policy->router.routees;
    for (size_t i = 0; i < (size_t)ms__min((int64_t)used->count, (int64_t)count); i++)
        add_barrier(domain, transition, routees[i], routees[i]);
    used->count = 0;
}

void ms_router_hold_keys(ms_domain *domain, const ms_id *routees, size_t count, ms_id manager) {
    ms__send_policy *policy = ms__send_policy_lock(domain->system, ms_self(domain));
    if (!policy) return;
    if (policy->router.route == MS_ROUTE_HASH && policy->router.routee_count && count) {
        ms__rebalance_transition *transition = add_transition(policy);
        transition->manager = manager;
        for (size_t i = 0; i < count; i++) add_barrier(domain, transition, routees[i], manager);
    }
    uv_mutex_unlock(&policy->lock);
}

static MS_NOINLINE bool has_moved_from_pending(const ms_domain *domain,
                                               const ms__send_policy *policy, ms_reader key,
                                               ms_id routee) {
    /* Buffered messages are routed with forced delivery, whichever actor is the current one. */
    ms_id sender = domain->forces_delivery ? 0 : ms_self(domain);
    bool has_moved = false;
    for (const ms__rebalance_transition *transition = policy->router.rebalance.transitions;
         transition; transition = transition->next) {
        if (transition->manager && transition->manager == sender) return false;
        if (has_moved) continue;
        size_t index = transition->routee_hashes
                           ? ms_router_select_hashed_index(key, transition->routee_hashes,
                                                           transition->routee_count)
                           : ms_router_select_index(key, transition->routee_count);
        ms_id previous = transition->routees[index];
        has_moved =
            previous != routee && ms__map_find(&transition->pending, &previous, sizeof previous);
    }
    return has_moved;
}

MS_INLINE bool ms__rebalance_must_hold(const ms_domain *domain, ms__send_policy *policy,
                                       ms_reader key, ms_id routee) {
    if (MS_UNLIKELY(policy->router.rebalance.transitions) &&
        has_moved_from_pending(domain, policy, key, routee))
        return true;
    /* Once the list is as long as the table, every routee counts as used. */
    if (MS_UNLIKELY(policy->router.rebalance.used_routees.count < policy->router.routee_count))
        ms__id_list_add(&policy->router.rebalance.used_routees, routee);
    return false;
}

void ms__rebalance_clear(ms__send_policy *policy) {
    for (ms__rebalance_transition *transition; (transition = policy->router.rebalance.transitions);
         free(transition)) {
        policy->router.rebalance.transitions = transition->next;
        ms__map_clear(&transition->pending);
    }
    free(policy->router.rebalance.used_routees.ids);
    policy->router.rebalance.used_routees = (ms__id_list){};
}

static bool take_if_passed(ms__entry *pending, void *domain) {
    return ms__barrier_take_if_passed(domain, pending->value.number);
}

void ms__rebalance_release(ms_domain *domain, ms_id router) {
    ms__send_policy *policy = ms__send_policy_lock(domain->system, router);
    MS_ASSERT(policy);
    for (ms__rebalance_transition **link = &policy->router.rebalance.transitions, *transition;
         (transition = *link);) {
        ms__map_remove_if(&transition->pending, take_if_passed, domain);
        if (transition->pending.count) {
            link = &transition->next;
            continue;
        }
        *link = transition->next;
        ms__map_clear(&transition->pending);
        free(transition);
    }
    ms__router_release_buffered(domain, policy);
}
