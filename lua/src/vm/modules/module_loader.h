/* Connects `require` to the module table.
 *
 * `require` stays the interpreter's own function and `package.searchers` the user's own table.
 * `require` is only given a private list with one searcher, which searches the module table and
 * then `package.searchers`. The loader that it returns is a wrapper, so the start and the end of
 * every load pass through module_loader.c. */
#ifndef MSL_VM_MODULES_MODULE_LOADER_H
#define MSL_VM_MODULES_MODULE_LOADER_H

#include "vm/vm.h"

/* Called once for each VM, after its registry slots are filled. */
void msl_install_module_loader(lua_State *L, msl_vm *vm);
/* Whether the caller is running inside the load of a module. */
bool msl_is_loading_module(lua_State *L, const msl_vm *vm);
extern const luaL_Reg msl_module_loader_functions[];

#endif
