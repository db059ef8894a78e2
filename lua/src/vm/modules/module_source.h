/* Conversions between loaders and entries of the module table. */
#ifndef MSL_VM_MODULES_MODULE_SOURCE_H
#define MSL_VM_MODULES_MODULE_SOURCE_H

#include "vm/vm.h"

/* Whether the value at `index` is a main chunk whose environment is the globals. */
bool msl_is_plain_chunk(lua_State *L, int index);
/* Stores the function at the absolute index `loader`, with the loader data at `loader + 1`. Returns
 * false only if `name` has an entry and `replace` is not set. A loader that cannot be serialized is
 * not stored. */
bool msl_store_loader(lua_State *L, msl_vm *vm, const char *name, int loader, bool replace);
/* [-0, +2] Pushes the loader and the loader data that are stored for `name`. Returns false and
 * pushes nothing if there is no entry. */
bool msl_push_stored_loader(lua_State *L, msl_vm *vm, const char *name);
bool msl_is_library_module(const char *name);
extern const luaL_Reg msl_module_source_functions[];

#endif
