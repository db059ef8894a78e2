/* The Lua functions of the lab's simulated driver. */
#ifndef MSL_LAB_SIMULATED_H
#define MSL_LAB_SIMULATED_H

#include "interpreter/compat.h"

extern const luaL_Reg msl_lab_simulated_functions[];

#endif
