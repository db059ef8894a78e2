/* The Lua functions behind ms.receive. */
#ifndef MSL_ACTOR_RECEIVE_H
#define MSL_ACTOR_RECEIVE_H

#include "interpreter/compat.h"

extern const luaL_Reg msl_receive_functions[];

#endif
