/* The standard functions that a worker VM wraps. */
#ifndef MSL_VM_WORKER_LIBRARIES_H
#define MSL_VM_WORKER_LIBRARIES_H

#include "vm/vm.h"

void msl_wrap_worker_libraries(lua_State *L, msl_vm *vm);
/* [-1, +1] Replaces the C function on top with one that runs it on the VM's main thread. */
void msl_bind_to_main_thread(lua_State *L, msl_vm *vm);
/* The C function at `index`, or the one that it binds to the main thread. nullptr if that has
 * upvalues, or for any other value. */
lua_CFunction msl_get_native_loader(lua_State *L, int index);
extern const luaL_Reg msl_worker_library_functions[];

#endif
