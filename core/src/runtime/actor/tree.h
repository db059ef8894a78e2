/* The actor tree: the allocation of records, and the links between parents and children. */
#ifndef MS_RUNTIME_ACTOR_TREE_H
#define MS_RUNTIME_ACTOR_TREE_H

#include "runtime/system.h"

/* Allocates a record in state MS__NEW, as the newest child of `parent`, or as a root if that is 0.
 */
int ms__tree_add(ms_domain *owner_domain, ms_id parent, const ms_spawn_options *options,
                 ms__actor **actor);
/* Invalidates the id and unlinks the actor and its name. Returns true if the parent needs an
 * MS__WAKEUP. */
bool ms__tree_mark_terminated(ms_domain *domain, ms__actor *actor);
/* Returns a terminated actor's record to the free list. */
void ms__tree_recycle(ms_domain *domain, ms__actor *actor);
/* Calls `visit` on each child, newest first, under a lock. Returns false if there are none. */
bool ms__tree_visit_children(ms_system *system, ms_id parent, void (*visit)(void *, ms__actor *),
                             void *context);
void ms__tree_free(ms_system *system);

#endif
