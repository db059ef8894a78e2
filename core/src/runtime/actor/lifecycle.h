/* How an actor starts, stops and restarts. */
#ifndef MS_RUNTIME_ACTOR_LIFECYCLE_H
#define MS_RUNTIME_ACTOR_LIFECYCLE_H

#include "runtime/system.h"

/* Kills the actor if its node's lease has expired. */
void ms__check_lease(ms_domain *domain, ms__actor *actor);
/* Sets the pending transition and its `reason`, unless an equal or higher one is pending. */
void ms__request_transition(ms_domain *domain, ms__actor *actor, ms__transition_kind transition,
                            ms_msg *reason);
void ms__request_transition_with_code(ms_domain *domain, ms__actor *actor,
                                      ms__transition_kind transition, ms__reason_code reason);
/* Keeps an earlier deadline if there is one. A `timeout` of 0 is the actor's `stop_timeout`. */
void ms__set_stop_deadline(ms_domain *domain, ms__actor *actor, int64_t timeout);
/* Handles a start, stop, kill, drain, command, escalation or wake-up signal. */
void ms__handle_lifecycle_signal(ms_domain *domain, ms__actor *actor, ms_msg *signal);
/* Returns the next event of an actor that is starting, ending or has a pending transition. */
ms_event ms__lifecycle_step(ms_domain *domain, ms__actor *actor);
/* The slow path at the end of a turn. */
void ms__finish_turn(ms_domain *domain, ms__actor *actor);
/* Begins the exit of an actor that has reached a stop marker. */
void ms__handle_stop_marker(ms_domain *domain, ms__actor *actor, ms_msg *marker);
/* Aborts or kills an actor whose stop deadline has expired. */
void ms__handle_stop_timeout(ms_domain *domain, ms__actor *actor);
void ms__report_child_started(ms_domain *domain, ms__actor *actor);
void ms__restart_actor(ms_domain *domain, ms__actor *actor);
/* Terminates an actor that has no children and no computation, and notifies its watchers. */
void ms__terminate(ms_domain *domain, ms__actor *actor);
/* Returns a copy of the actor's exit reason. */
ms_msg *ms__copy_exit_reason(ms_domain *domain, const ms__actor *actor);

#endif
