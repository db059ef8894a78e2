/* The Lua functions for `print` and the log. */
#ifndef MSL_ACTOR_LOG_H
#define MSL_ACTOR_LOG_H

#include "interpreter/compat.h"

extern const luaL_Reg msl_log_functions[];

#endif
