/* The entry point of the module. It makes the Lua state that loads it the host VM. */
#include "module.h"
#include "vm/host.h"
#include "worker_vm.h"

#include <unistd.h>

static msl_shared *create_shared(lua_State *L) {
    msl_module_table *modules = msl_module_table_create();
    msl_shared *shared = modules ? calloc(1, sizeof *shared) : nullptr;
    if (shared) shared->code_cache = luaL_newstate();
    if (!shared || !shared->code_cache) {
        free(shared);
        msl_module_table_destroy(modules);
        return nullptr;
    }
    shared->modules = modules;
    shared->engine = msl_get_engine(shared);
    uv_mutex_init(&shared->lock);
    uv_mutex_init(&shared->exit_lock);
    msl_reset_config(shared);
    lua_pushglobaltable(L);
    lua_pushliteral(L, "arg");
    shared->standalone = msl_rawget(L, -2) == LUA_TTABLE;
    /* Without a script, `arg[0]` is the interpreter and `arg[-1]` is nil. */
    shared->interactive =
        shared->standalone && msl_rawgeti(L, -1, -1) == LUA_TNIL && isatty(STDIN_FILENO);
    lua_pop(L, 2 + shared->standalone);
    return shared;
}

MSL_EXPORT int luaopen_moonstage_core(lua_State *L);

int luaopen_moonstage_core(lua_State *L) {
    /* If package.loaded was cleared, a second load returns the existing module. */
    lua_getfield(L, LUA_REGISTRYINDEX, "moonstage.core");
    if (lua_istable(L, -1)) return 1;
    msl_vm *vm = memset(msl_newuserdata(L, sizeof *vm), 0, sizeof *vm);
    lua_createtable(L, 0, 1);
    lua_pushcfunction(L, msl_host_close);
    lua_setfield(L, -2, "__gc");
    lua_setmetatable(L, -2);
    lua_setfield(L, LUA_REGISTRYINDEX, "moonstage.host");
    vm->is_host = true;
    vm->fiber = &vm->host_fiber;
    if (!(vm->shared = create_shared(L))) return luaL_error(L, "not enough memory");
    msl_open_module(L, vm);
    lua_pushvalue(L, -1);
    lua_setfield(L, LUA_REGISTRYINDEX, "moonstage.core");
    return 1;
}
