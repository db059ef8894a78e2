/* The Lua function that reports the machine's CPU and memory usage. */
#ifndef MSL_VM_HOST_METRICS_H
#define MSL_VM_HOST_METRICS_H

#include "interpreter/compat.h"

extern const luaL_Reg msl_host_metrics_functions[];

#endif
