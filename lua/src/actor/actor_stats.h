/* The Lua functions that aggregate statistics over all actors. */
#ifndef MSL_ACTOR_ACTOR_STATS_H
#define MSL_ACTOR_ACTOR_STATS_H

#include "interpreter/compat.h"

extern const luaL_Reg msl_actor_stats_functions[];

#endif
