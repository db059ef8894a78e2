/* Describes a router's state, for timeout errors and the log. */
#include "routing/diagnostics.h"
#include "routing/shard_table.h"

typedef struct {
    ms_id id;
    uint64_t work;
} candidate;

static void update_busiest(void *context, ms__actor *routee) {
    candidate *busiest = context;
    uint64_t work =
        ms__size_get_count(ms__get_mailbox_size(routee)) + (ms__get_state(routee) != MS__IDLE);
    if (work > busiest->work &&
        !(ms__get_actor_id(routee) & MS__HAS_SEND_POLICY && ms__get_state(routee) == MS__IDLE)) {
        *busiest = (candidate){ms__get_actor_id(routee), work};
    }
}

/* Returns the routee that most likely has the router's unanswered ask, or 0 if none is busy. */
ms_id ms__find_busiest_routee(ms_system *system, ms_id router) {
    candidate busiest = {0, 0};
    ms__send_policy *policy = ms__send_policy_lock(system, router);
    if (!policy) return 0;
    for (size_t i = 0; i < policy->router.routee_count; i++) {
        ms__actor *routee = ms__find_actor(system, policy->router.routees[i]);
        if (routee) update_busiest(&busiest, routee);
    }
    bool routes_to_children = policy->router.route == MS_ROUTE_IDLE;
    uv_mutex_unlock(&policy->lock);
    if (routes_to_children) ms__tree_visit_children(system, router, update_busiest, &busiest);
    return busiest.id;
}

bool ms__text_add_buffering_cause(ms__text *text, ms_system *system, ms_id router) {
    ms__send_policy *policy = ms__send_policy_lock(system, router);
    if (!policy) return false;
    bool is_buffering =
        policy->buffered.head &&
        (policy->entities.region || (policy->router.route && !policy->router.is_open));
    if (is_buffering) ms__text_print(text, "it buffers its messages, because ");
    if (is_buffering && policy->entities.region)
        ms__shard_region_explain(policy->entities.region, text);
    if (is_buffering && !policy->entities.region) ms__text_print(text, "it has no routees yet");
    uv_mutex_unlock(&policy->lock);
    return is_buffering;
}
