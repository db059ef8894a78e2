/* Workers search for modules on the script's package.path and package.cpath. */
#ifndef MSL_VM_MODULES_SEARCH_PATHS_H
#define MSL_VM_MODULES_SEARCH_PATHS_H

#include "vm/vm.h"

/* In the host, publishes the two paths. In a worker, adopts the published ones. */
void msl_sync_paths(lua_State *L, msl_vm *vm);
/* [-0, +1] Pushes `package.loaded.package`, and returns whether it is a table. */
bool msl_push_package(lua_State *L);

#endif
