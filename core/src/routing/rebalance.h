/* Keeps each key's messages in order while the routees of a consistent-hash router change.
 *
 * A change starts a transition, which keeps the previous routing table and sends a barrier to each
 * routee that has had a message since the last change. Until a routee has passed its barrier, the
 * router buffers the messages whose keys moved away from it. All other messages keep flowing.
 * ms_router_hold_keys starts a transition whose barriers go to the routees' manager instead.
 *
 * These functions are called under the policy's lock unless noted. */
#ifndef MS_ROUTING_REBALANCE_H
#define MS_ROUTING_REBALANCE_H

#include "routing/send_policy.h"

/* Starts a transition. The router's own actor calls it before it changes its routees. */
void ms__rebalance_begin(ms_domain *domain, ms__send_policy *policy);
/* Returns true if a message for `key` has to wait before it goes to `routee`. Otherwise records
 * that the routee gets a message. */
bool ms__rebalance_must_hold(const ms_domain *domain, ms__send_policy *policy, ms_reader key,
                             ms_id routee);
void ms__rebalance_clear(ms__send_policy *policy);

/* In the router's domain, under no lock. Routes the messages whose barriers have been passed. */
void ms__rebalance_release(ms_domain *domain, ms_id router);

#endif
