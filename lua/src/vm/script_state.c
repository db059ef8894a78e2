/* Copies the script's preloaded modules and FFI declarations to a worker VM. */
#include "vm/script_state.h"

#include "vm/modules/module_loader.h"

void msl_require_preloaded_modules(lua_State *L, msl_vm *vm) {
    const msl_guest_settings *guest = msl_get_guest_settings(vm);
    const char *names = guest ? guest->preload : vm->shared->preload;
    for (const char *end; names && (end = strchr(names, '\n')); names = end + 1) {
        lua_getglobal(L, "require");
        lua_pushlstring(L, names, (size_t)(end - names));
        vm->import_depth++;
        int status = msl_call_restricted(L, vm, 1, 0);
        vm->import_depth--;
        if (status) lua_error(L);
    }
}

void msl_update_worker(lua_State *L, msl_vm *vm) {
    bool reseeds = vm->must_reseed && !msl_is_loading_module(L, vm);
    vm->script_state_version = atomic_load(&vm->shared->script_state_version);
    if (vm->is_host) return;
    msl_push_helper(L, vm, "update_worker");
    lua_pushboolean(L, reseeds);
    if (msl_call_restricted(L, vm, 1, 0)) lua_pop(L, 1);
    if (reseeds) vm->must_reseed = false;
}

/* Makes each worker call msl_update_worker before it next runs an actor. */
static int publish_script_state(lua_State *L) {
    msl_shared *shared = msl_get_vm(L)->shared;
    if (shared) atomic_fetch_add(&shared->script_state_version, 1);
    return 0;
}

/* get_startup_module() returns the name of an additional module that sets up this VM, or nil. */
static int get_startup_module(lua_State *L) {
    const msl_vm *vm = msl_get_vm(L);
    const msl_guest_settings *guest = vm->shared ? msl_get_guest_settings(vm) : nullptr;
    lua_pushstring(L, guest ? guest->startup_module : nullptr);
    return 1;
}

const luaL_Reg msl_script_state_functions[] = {{"get_startup_module", get_startup_module},
                                               {"publish_script_state", publish_script_state},

                                               {nullptr, nullptr}};
