/* Starts the host's system on first use, and ends it when the script's Lua state closes. */
#include "vm/host.h"

#include "vm/errors.h"
#include "vm/exit.h"
#include "vm/fork.h"
#include "vm/modules/search_paths.h"
#include "vm/wait.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

void msl_reset_config(msl_shared *shared) {
    shared->config = ms_config_default();
    shared->shutdown_timeout = 5 * MS_SECOND;
    free(shared->preload);
    shared->preload = nullptr;
}

static void free_preloads(msl_shared *shared) {
    while (shared->preload_count) free(shared->preloads[--shared->preload_count].name);
    free(shared->preloads);
    shared->preloads = nullptr;
}

/* Records the C modules that an embedding program has preloaded, which workers cannot find on disk.
 */
static void copy_preloads(lua_State *L, msl_shared *shared) {
    if (shared->leaked) return;
    free_preloads(shared);
    lua_getfield(L, LUA_REGISTRYINDEX, "_PRELOAD");
    for (lua_pushnil(L); lua_istable(L, -2) && lua_next(L, -2); lua_pop(L, 1)) {
        lua_CFunction open = lua_type(L, -2) == LUA_TSTRING ? lua_tocfunction(L, -1) : nullptr;
        void *grown =
            open ? realloc(shared->preloads, (shared->preload_count + 1) * sizeof *shared->preloads)
                 : nullptr;
        if (!grown) continue;
        shared->preloads = grown;
        shared->preloads[shared->preload_count].open = open;
        shared->preloads[shared->preload_count].name = strdup(lua_tostring(L, -2));
        shared->preload_count += shared->preloads[shared->preload_count].name != nullptr;
    }
}

static void check_not_forked(lua_State *L, msl_vm *vm) {
    if (!msl_is_forked(vm)) return;
    msl_throw_new(L, vm, MS_EDEAD,
                  "moonstage cannot be used after fork: its threads stayed in the parent process; "
                  "fork before the first call that starts the system, such as ms.spawn or ms.log");
}

void msl_host_start(lua_State *L, msl_vm *vm) {
    msl_shared *shared = vm->shared;
    if (vm->closing) msl_throw_new(L, vm, MS_EDEAD, "the system has shut down");
    check_not_forked(L, vm);
    int top = lua_gettop(L);
    msl_sync_paths(L, vm);
    copy_preloads(L, shared);
    msl_push_helper(L, vm, "publish_loaders");
    if (lua_isfunction(L, -1)) lua_call(L, 0, 0);
    lua_settop(L, top);
    ms_config config = shared->config;
    ms_system *system = nullptr;
    config.simulator = vm->simulator;
    config.incarnation = shared->systems_started++;
    int status = vm->simulator || msl_fork_register_host(vm) ? ms_system_create(&config, &system)
                                                             : MS_ENOMEM;
    if (status != MS_OK) {
        const char *cause = status == MS_ELIMIT ? uv_strerror(-errno) : ms_status_name(status);
        msl_fork_unregister_host(vm);
        msl_raise_usage_error(
            L, vm, "moonstage cannot start: %s%s",
            status == MS_ELIMIT ? "cannot create its threads or file descriptors: " : "", cause);
    }
    uv_mutex_lock(&shared->exit_lock);
    shared->system = system;
    atomic_store(&shared->shutdown_started, false);
    atomic_store(&shared->stop_requested, false);
    uv_mutex_unlock(&shared->exit_lock);
    vm->domain = ms_system_main(system);
    vm->node = ms_system_node(system);
    if (shared->standalone && !vm->simulator) msl_signals_claim(shared);
    vm->hooks->on_system_start(L, vm);
}

bool msl_host_shutdown(lua_State *L, msl_vm *vm, int64_t timeout) {
    if (!vm->domain) return true;
    ms_system *system = ms_domain_system(vm->domain);
    atomic_store(&vm->shared->shutdown_started, true);
    atomic_store(&vm->shared->shutdown_in_progress, true);
    msl_park_if_exiting(vm);
    ms_shutdown_set_deadline(system, timeout);
    /* The script's stop hooks run first, while they can still use actors. */
    if (msl_get_for_actor(L, vm, MSL_STOP_HOOKS) != LUA_TNIL) {
        lua_pushnil(L);
        msl_set_for_actor(L, vm, MSL_STOP_HOOKS);
        msl_push_helper(L, vm, "run_hooks");
        lua_insert(L, -2);
        lua_pushliteral(L, "shutdown");
        if (!lua_pcall(L, 2, 0, 0)) lua_pushnil(L);
    }
    lua_pop(L, 1);
    bool in_time = ms_shutdown(system, vm->domain, timeout) == MS_OK;
    msl_park_if_exiting(vm);
    atomic_store(&vm->shared->shutdown_in_progress, false);
    return in_time;
}

static void end_system(msl_vm *vm) {
    msl_shared *shared = vm->shared;
    uv_mutex_lock(&shared->exit_lock);
    ms_system *system = shared->system;
    shared->system = nullptr;
    uv_mutex_unlock(&shared->exit_lock);
    msl_signals_release(shared);
    msl_fork_unregister_host(vm);
    if (system) msl_free_pending_messages(vm);
    vm->unpacking = nullptr;
    vm->ffi.writer.spill = nullptr;
    vm->domain = nullptr;
    vm->node = 0;
    if (system && !ms_system_destroy(system)) {
        shared->leaked = true;
    } else {
        ms_sim_destroy(vm->simulator);
    }
    vm->simulator = nullptr;
}

int msl_host_close(lua_State *L) {
    msl_vm *vm = lua_touserdata(L, 1);
    msl_shared *shared = vm->shared;
    if (!shared || vm->closing) return 0;
    vm->closing = true;
    if (msl_is_forked(vm)) {
        msl_fork_unregister_host(vm);
        vm->shared = nullptr; /* Leaked: the parent's threads may have held its locks. */
        return 0;
    }
    bool standalone = shared->standalone, was_running = !atomic_load(&shared->shutdown_started);
    if (standalone && vm->domain && !vm->simulator)
        msl_signals_claim(shared); /* The interpreter has just reset SIGINT. */
    int64_t timeout = atomic_load(&shared->stop_requested) ? shared->shutdown_timeout : MS_FOREVER;
    if (!msl_host_shutdown(L, vm, timeout) && was_running) vm->shutdown_timed_out = true;
    while (atomic_load(&shared->exit_requested))
        pause(); /* The actor that called os.exit chooses the exit code. */
    end_system(vm);
    free(vm->library_prefix);
    vm->library_prefix = nullptr;
    if (!shared->leaked) {
        free_preloads(shared);
        lua_close(shared->code_cache);
        free(shared->path);
        free(shared->cpath);
        free(shared->preload);
        msl_module_table_destroy(shared->modules);
        uv_mutex_destroy(&shared->lock);
        uv_mutex_destroy(&shared->exit_lock);
        free(shared);
    }
    vm->shared = nullptr;
    if (vm->shutdown_timed_out && standalone && !vm->has_exit_code) exit(EXIT_FAILURE);
    return 0;
}

static msl_vm *check_host(lua_State *L, const char *call_name) {
    msl_vm *vm = msl_get_vm(L);
    if (!vm->is_host)
        msl_raise_usage_error(L, vm, "%s is for the script, not for actors", call_name);
    if (!vm->shared) msl_throw_new(L, vm, MS_EDEAD, "the system has shut down");
    check_not_forked(L, vm);
    return vm;
}

static bool read_option(lua_State *L, const char *name, double *value) {
    lua_getfield(L, 1, name);
    bool is_present = !lua_isnil(L, -1);
    *value = lua_tonumber(L, -1);
    lua_pop(L, 1);
    return is_present;
}

static void read_dispatchers(lua_State *L, ms_config *config) {
    lua_getfield(L, 1, "dispatchers");
    if (!lua_istable(L, -1)) return;
    config->dispatcher_count = 0;
    for (int i = 1; i <= MS_MAX_DISPATCHERS && msl_rawgeti(L, -1, 2 * i - 1) == LUA_TSTRING; i++) {
        ms_dispatcher *dispatcher = &config->dispatchers[config->dispatcher_count++];
        snprintf(dispatcher->name, sizeof dispatcher->name, "%s", lua_tostring(L, -1));
        lua_rawgeti(L, -2, 2 * i);
        dispatcher->threads = (unsigned)lua_tonumber(L, -1);
        lua_pop(L, 2);
    }
}

void msl_read_config(lua_State *L, ms_config *config) {
    double value;
    if (read_option(L, "log_level", &value)) config->log_level = (ms_log_level)value;
    if (read_option(L, "threads", &value)) config->threads = (unsigned)value;
    if (read_option(L, "max_threads", &value)) config->max_threads = (unsigned)value;
    if (read_option(L, "max_actors", &value)) config->max_actors = (uint64_t)value;
    if (read_option(L, "max_mailbox_bytes", &value)) config->max_mailbox_bytes = (uint64_t)value;
    if (read_option(L, "max_node_bytes", &value)) config->max_node_bytes = (uint64_t)value;
    if (read_option(L, "max_vm_bytes", &value)) config->max_vm_bytes = (uint64_t)value;
    if (read_option(L, "max_heap_bytes", &value)) config->max_heap_bytes = (uint64_t)value;
    if (read_option(L, "stop_timeout", &value))
        config->stop_timeout = msl_to_nanoseconds(value + 1e-9);
    read_dispatchers(L, config);
}

/* configure(options, is_structural) takes options that config.lua has validated. `is_structural` is
 * true if they include any other than log_level. */
static int configure_system(lua_State *L) {
    msl_vm *vm = msl_get_vm(L);
    luaL_checktype(L, 1, LUA_TTABLE);
    bool is_structural = lua_toboolean(L, 2);
    double value;
    if (is_structural) check_host(L, "ms.configure");
    if (read_option(L, "log_level", &value)) {
        if (vm->domain) ms_log_set_level(ms_domain_system(vm->domain), (ms_log_level)value);
        if (vm->is_host)
            check_host(L, "ms.configure")->shared->config.log_level = (ms_log_level)value;
    }
    if (!is_structural) return 0;
    ms_config changed = vm->shared->config, *config = &changed;
    msl_read_config(L, config);
    int status = vm->domain ? ms_system_configure(ms_domain_system(vm->domain), config) : MS_OK;
    if (status == MS_EEXIST) {
        return msl_raise_usage_error(
            L, vm,
            "ms.configure must come before the first spawn; after that only log_level can change");
    }
    if (status != MS_OK) return msl_throw_status(L, vm, "ms.configure", status, 0);
    vm->shared->config = changed;
    lua_getfield(L, 1, "preload");
    if (lua_isstring(L, -1)) {
        free(vm->shared->preload);
        vm->shared->preload = strdup(lua_tostring(L, -1));
        if (!vm->shared->preload) return luaL_error(L, "not enough memory");
    }
    if (read_option(L, "shutdown_timeout", &value))
        vm->shared->shutdown_timeout = msl_to_nanoseconds(value);
    return 0;
}

static int shutdown_system(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "ms.shutdown");
    int64_t timeout = lua_isnoneornil(L, 1) ? vm->shared->shutdown_timeout
                                            : msl_check_duration(L, vm, 1, "ms.shutdown");
    if (!vm->is_host) { /* The script performs the shutdown, in ms.wait or when it ends. */
        if (atomic_load(&vm->shared->shutdown_started))
            ms_shutdown_set_deadline(ms_domain_system(vm->domain), timeout);
        atomic_store(&vm->shared->stop_requested, true);
        ms_unblock(ms_domain_system(vm->domain));
        return 0;
    }
    msl_check_can_wait(L, vm, "ms.shutdown");
    lua_pushboolean(L, msl_host_shutdown(L, vm, timeout));
    return 1;
}

static int await_stop_request(lua_State *L, msl_vm *vm) {
    msl_shared *shared = vm->shared;
    if (!atomic_load(&shared->stop_requested) && !atomic_load(&shared->shutdown_started)) {
        /* The wait has a deadline, so that waiting for a signal is not reported as a deadlock. */
        return msl_continue_with(
            L, vm, ms_wait_until(vm->domain, ms_deadline(vm->domain, 3600 * MS_SECOND)),
            await_stop_request);
    }
    bool in_time = msl_host_shutdown(L, vm, shared->shutdown_timeout);
    atomic_store(&shared->script_in_wait, false);
    vm->shutdown_timed_out |= !in_time;
    lua_pushboolean(L, in_time);
    return 1;
}

static int wait_for_shutdown(lua_State *L) {
    msl_vm *vm = check_host(L, "ms.wait");
    msl_check_can_wait(L, msl_check_actor(L, "ms.wait"), "ms.wait");
    atomic_store(&vm->shared->script_in_wait, true);
    if (!vm->simulator) msl_signals_claim(vm->shared);
    return msl_complete_call(L, vm, await_stop_request(L, vm));
}

/* reset([seed]) ends the system, so that the next call starts a new one: a simulated one if `seed`
 * is passed. Returns false if the shutdown timed out. */
static int reset_system(lua_State *L) {
    msl_vm *vm = check_host(L, "starting a fresh system");
    msl_check_can_wait(L, vm, "starting a fresh system");
    bool simulated = !lua_isnoneornil(L, 1);
    int64_t seed = simulated ? (int64_t)luaL_checknumber(L, 1) : 0;
    bool in_time = msl_host_shutdown(L, vm, vm->shared->shutdown_timeout);
    end_system(vm);
    msl_reset_config(vm->shared);
    msl_module_table_expire(vm->shared->modules, MSL_LIFETIME_SYSTEM);
    vm->shutdown_timed_out = false;
    msl_push_slot(L, vm, MSL_REFS); /* The next system reuses the ids. */
    for (lua_pushnil(L); lua_next(L, -2);) {
        lua_pop(L, 1);
        lua_pushvalue(L, -1);
        lua_pushnil(L);
        lua_rawset(L, -4);
    }
    if (simulated && !(vm->simulator = ms_sim_create((uint64_t)seed)))
        return luaL_error(L, "not enough memory");
    lua_pushboolean(L, in_time);
    return 1;
}

/* Marks the host as an interactive prompt, whose waits check for Ctrl-C more often. */
static int set_interactive(lua_State *L) {
    check_host(L, "a prompt")->shared->interactive = true;
    return 0;
}

static int get_domain(lua_State *L) {
    lua_pushlightuserdata(L, msl_check_system(L)->domain);
    return 1;
}

const luaL_Reg msl_host_functions[] = {{"configure", configure_system},
                                       {"shutdown", shutdown_system},
                                       {"wait", wait_for_shutdown},
                                       {"reset", reset_system},
                                       {"domain", get_domain},
                                       {"set_interactive", set_interactive},
                                       {nullptr, nullptr}};
