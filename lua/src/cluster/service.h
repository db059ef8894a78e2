/* Refs to singletons and sharded services, which name a service and no particular node. */
#ifndef MSL_CLUSTER_SERVICE_H
#define MSL_CLUSTER_SERVICE_H

#include "vm/vm.h"

/* For a service that has no router on this node: starts a proxy router if it can, or else returns
 * the router of another member, or MS_NO_ACTOR if no member declares the service. [-0, +0] */
ms_id msl_connect_service(lua_State *L, msl_vm *vm, ms_id service);
/* The path that the router of `service` has, or would have, on this node. [-0, +1] */
void msl_push_service_path(lua_State *L, msl_vm *vm, ms_id service);

extern const luaL_Reg msl_service_functions[];

#endif
