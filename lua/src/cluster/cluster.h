/* The Lua functions for cluster membership. */
#ifndef MSL_CLUSTER_CLUSTER_H
#define MSL_CLUSTER_CLUSTER_H

#include "interpreter/compat.h"

extern const luaL_Reg msl_cluster_functions[];

#endif
