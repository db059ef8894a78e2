/* The routing of one message, and of the messages that a router has buffered. */
#ifndef MS_ROUTING_ROUTER_H
#define MS_ROUTING_ROUTER_H

#include "routing/send_policy.h"

/* These run under the policy's lock. They add to `deferred` the messages that need other locks:
 * those for nested routers, and dead letters. */
int ms__router_try_route(ms_domain *domain, ms__send_policy *policy, ms_msg *msg,
                         ms__queue *deferred);
int ms__router_try_forward(ms_domain *domain, ms_id to, ms_msg *msg, ms__queue *deferred);
/* Forwards a buffered message, whose send has already succeeded, regardless of capacity. */
void ms__router_forward_buffered(ms_domain *domain, ms_id to, ms_msg *msg, ms__queue *deferred);
void ms__router_reject(ms_msg *msg, int status, ms__queue *deferred);
/* Under no lock. Sends the messages in `deferred`, or reports them as dead letters. */
int ms__router_flush_deferred(ms_domain *domain, ms_id router, ms__queue *deferred);
/* Unlocks the policy and flushes `deferred`. Wakes a stopping router whose buffer is empty. */
void ms__router_unlock(ms_domain *domain, ms__send_policy *policy, ms__queue *deferred);
/* Routes the buffered messages, opens the router and unlocks the policy. */
void ms__router_open(ms_domain *domain, ms__send_policy *policy);
/* If the router is open, routes its buffered messages again. Unlocks the policy. */
void ms__router_reroute(ms_domain *domain, ms__send_policy *policy);
/* The same, also if the router is stopping. */
void ms__router_release_buffered(ms_domain *domain, ms__send_policy *policy);
/* Sends an idle worker the next buffered message, or lists it as idle. */
void ms__router_dispatch_next(ms_domain *domain, ms__actor *worker);
/* Removes a worker from the idle list. */
void ms__router_withdraw(ms_domain *domain, ms__actor *worker);
/* Hashes the next value. The result is the same on every node, and for an integral float as for the
 * integer. */
uint64_t ms__hash_key(ms_reader key);

/* Under no lock. Routes `messages` again, ahead of the buffered ones; a broadcast router leaves
 * them in the queue. Returns false if `router` is not a local router. */
bool ms__router_requeue(ms_domain *domain, ms_id router, ms__queue *messages);

#endif
