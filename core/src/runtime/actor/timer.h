/* Timers that send messages. */
#ifndef MS_RUNTIME_ACTOR_TIMER_H
#define MS_RUNTIME_ACTOR_TIMER_H

#include "runtime/actor/resource_table.h"

/* What happens when a resource falls due. */
/* Queues a tick, and arms a periodic timer again. */
void ms__expire_timer(ms_domain *domain, ms__actor_resource *resource);
/* Sends "idle" or passivates the actor, unless it is busy. */
void ms__expire_idle_timer(ms_domain *domain, ms__actor_resource *resource);
/* Called when the actor takes a tick of `resource` from its mailbox. */
void ms__acknowledge_tick(ms_domain *domain, ms__actor_resource *resource);
/* Starts an idle timer of `kind`, replacing the previous one. A `period` of 0 only cancels. */
int ms__set_idle_timer(ms_domain *domain, ms__actor *actor, ms__resource_kind kind, int64_t period);
void ms__restart_idle_timers(ms_domain *domain, ms__actor *actor);

#endif
