/* The Lua functions for cluster-wide topics. */
#ifndef MSL_CLUSTER_PUBSUB_API_H
#define MSL_CLUSTER_PUBSUB_API_H

#include "interpreter/compat.h"

extern const luaL_Reg msl_pubsub_functions[];

#endif
