/* The Lua functions through which a pool updates its routees. */
#ifndef MSL_ACTOR_ROUTER_H
#define MSL_ACTOR_ROUTER_H

#include "interpreter/compat.h"

extern const luaL_Reg msl_router_functions[];

#endif
