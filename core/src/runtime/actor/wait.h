/* Suspending and waking actors. */
#ifndef MS_RUNTIME_ACTOR_WAIT_H
#define MS_RUNTIME_ACTOR_WAIT_H

#include "runtime/system.h"

void ms__set_state(ms_domain *domain, ms__actor *actor, ms__state state);
void ms__wake(ms_domain *domain, ms__actor *actor);
/* Cancels the deadline of the actor's wait. */
void ms__end_wait(ms_domain *domain, ms__actor *actor);
/* Returns MS_PENDING, or MS_ELIMIT if there is no resource for `deadline`. */
int ms__suspend(ms_domain *domain, ms__actor *actor, ms__state state, int64_t deadline);

#endif
