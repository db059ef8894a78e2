/* The state that a worker VM copies from the script, other than modules. */
#ifndef MSL_VM_SCRIPT_STATE_H
#define MSL_VM_SCRIPT_STATE_H

#include "vm/vm.h"

/* Requires the modules of the option `preload`. */
void msl_require_preloaded_modules(lua_State *L, msl_vm *vm);
/* Repeats the script's new FFI declarations, and reseeds `math.random` if a module's load has
 * seeded it. Never raises. */
void msl_update_worker(lua_State *L, msl_vm *vm);
static inline void msl_update_worker_if_stale(lua_State *L, msl_vm *vm) {
    if (MSL_UNLIKELY(vm->must_reseed ||
                     vm->script_state_version != atomic_load(&vm->shared->script_state_version)))
        msl_update_worker(L, vm);
}
extern const luaL_Reg msl_script_state_functions[];

#endif
