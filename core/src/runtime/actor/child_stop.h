/* Stops an actor's children newest first, so that a child's stop hook can use its older siblings.
 * This covers the subtrees that a shutdown stops as one step (see stop_order.h), and entities. */
#ifndef MS_RUNTIME_ACTOR_CHILD_STOP_H
#define MS_RUNTIME_ACTOR_CHILD_STOP_H

#include "runtime/system.h"

/* For an actor that is ending, in its domain. Stops the next of the children that may have stop
 * hooks, and returns true until those have ended. The actor gets an MS__WAKEUP as each one ends. */
bool ms__stop_children_in_order(ms_domain *domain, ms__actor *actor);

#endif
