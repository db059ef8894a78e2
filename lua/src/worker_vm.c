/* Creates, runs and closes worker VMs for the core. */
#include "worker_vm.h"

#include "actor/dispatch.h"
#include "actor/spawn.h"
#include "codec/function_code.h"
#include "interpreter/interpreter.h"
#include "module.h"
#include "vm/fiber.h"
#include "vm/modules/search_paths.h"
#include "vm/script_state.h"

static int load_libraries(lua_State *L) {
    msl_vm *vm = lua_touserdata(L, 1);
    luaL_openlibs(L);
    msl_limit_c_stack(L);
    msl_sync_paths(L, vm);
    msl_push_package(L);
    lua_getfield(L, -1, "preload");
    for (size_t i = 0; i < vm->shared->preload_count; i++) {
        lua_pushcfunction(L, vm->shared->preloads[i].open);
        lua_setfield(L, -2, vm->shared->preloads[i].name);
    }
    lua_getfield(L, LUA_REGISTRYINDEX, "_LOADED");
    msl_open_module(L, vm);
    lua_setfield(L, -2, "moonstage.core");
    msl_test_bytecode(L, vm);
    lua_getglobal(L, "require");
    lua_pushliteral(L, "moonstage");
    lua_call(L, 1, 0);
    msl_update_worker_if_stale(L, vm);
    msl_require_preloaded_modules(L, vm);
    return 0;
}

static bool can_wait(void *vm) { return msl_can_sender_yield(vm); }

static void close_vm(void *state) {
    msl_vm *vm = state;
    vm->closing = true;
    msl_raise_heap_limit(vm);
    if (vm->main) {
        msl_fibers_free(vm);
        msl_clear_behaviour_entries(vm->main, vm);
    }
    msl_close_state(vm);
    ms_set_wait_check(vm->domain, nullptr, nullptr);
    msl_free_pending_messages(vm);
    free(vm->library_prefix);
    free(vm);
}

static void *open_vm(void *shared, ms_domain *domain) {
    msl_vm *vm = calloc(1, sizeof *vm);
    if (!vm) return nullptr;
    vm->shared = shared;
    vm->domain = domain;
    vm->node = ms_system_node(ms_domain_system(domain));
    lua_State *L = msl_open_state(vm);
    if (L) {
        lua_gc(L, LUA_GCSTOP, 0);
        msl_dispatch_open(L);
        msl_fibers_open(L, vm);
        lua_pushcfunction(L, msl_collect_protected);
        lua_pushcfunction(L, load_libraries);
        lua_pushlightuserdata(L, vm);
        if (!lua_pcall(L, 1, 0, 0)) {
            lua_gc(L, LUA_GCRESTART, 0);
            ms_set_wait_check(domain, can_wait, vm);
            msl_preemption_open(vm);
            return vm;
        }
        const char *message = lua_tostring(L, -1);
        if (message) msl_log_open_failure(vm, message);
    }
    close_vm(vm);
    return nullptr;
}

static void run_vm(void *state) {
    msl_vm *vm = state;
    msl_record_c_stack_base();
    msl_restore_heap_limit(vm);
    msl_update_worker_if_stale(vm->main, vm);
    msl_run_actors(vm);
    msl_collector_end_slice(vm);
}

ms_engine msl_get_engine(msl_shared *shared) {
    return (ms_engine){open_vm,
                       run_vm,
                       close_vm,
                       msl_interrupt_vm,
                       shared,
                       msl_get_behaviour_key,
                       msl_run_maintenance};
}
