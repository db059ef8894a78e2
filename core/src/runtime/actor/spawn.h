/* Spawning on behalf of any parent. */
#ifndef MS_RUNTIME_ACTOR_SPAWN_H
#define MS_RUNTIME_ACTOR_SPAWN_H

#include "runtime/system.h"

/* Like ms_spawn. `sibling_count` is the number of children that `parent` has spawned before. */
int ms__spawn(ms_domain *domain, ms_id parent, uint32_t sibling_count, const ms_engine *engine,
              ms_msg *start, const ms_spawn_options *options, ms_id *child);

#endif
