/* The Lua functions that inspect the actor tree and the system. */
#ifndef MSL_ACTOR_INSPECT_H
#define MSL_ACTOR_INSPECT_H

#include "interpreter/compat.h"

extern const luaL_Reg msl_inspect_functions[];

#endif
