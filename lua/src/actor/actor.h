/* The Lua functions that stop, watch and configure actors. */
#ifndef MSL_ACTOR_ACTOR_H
#define MSL_ACTOR_ACTOR_H

#include "interpreter/compat.h"

extern const luaL_Reg msl_actor_functions[];

#endif
