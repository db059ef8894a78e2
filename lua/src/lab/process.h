/* The Lua functions of the lab's process driver. */
#ifndef MSL_LAB_PROCESS_H
#define MSL_LAB_PROCESS_H

#include "interpreter/compat.h"

extern const luaL_Reg msl_lab_process_functions[];

#endif
