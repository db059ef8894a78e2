/* Standard functions that a worker VM wraps, because its modules load on short-lived coroutines and
 * once in each VM. */
#include "vm/worker_libraries.h"

#include "vm/modules/module_loader.h"

/* A C module may keep the lua_State that opened it, as luv does for its callbacks. Only the main
 * thread lives as long as the VM and is never suspended. The upvalues are the VM and the function.
 */
static int call_on_main_thread(lua_State *L) {
    msl_vm *vm = msl_get_vm(L);
    lua_State *main_thread = vm->main;
    int argument_count = lua_gettop(L);
    if (!lua_checkstack(main_thread, argument_count + 1)) return luaL_error(L, "stack overflow");
    lua_pushvalue(L, lua_upvalueindex(2));
    lua_insert(L, 1);
    lua_xmove(L, main_thread, argument_count + 1);
    int base = lua_gettop(main_thread) - argument_count - 1;

    vm->native_load_depth++;
    vm->import_depth++;
    int status = msl_call_restricted(main_thread, vm, argument_count, LUA_MULTRET);
    vm->import_depth--;
    vm->native_load_depth--;

    int result_count = lua_gettop(main_thread) - base;
    if (!lua_checkstack(L, result_count)) {
        lua_settop(main_thread, base);
        return luaL_error(L, "stack overflow");
    }
    lua_xmove(main_thread, L, result_count);
    return status ? lua_error(L) : result_count;
}

void msl_bind_to_main_thread(lua_State *L, msl_vm *vm) {
    if (lua_tocfunction(L, -1) == call_on_main_thread) return;
    lua_pushlightuserdata(L, vm);
    lua_insert(L, -2);
    lua_pushcclosure(L, call_on_main_thread, 2);
}

lua_CFunction msl_get_native_loader(lua_State *L, int index) {
    int top = lua_gettop(L);
    lua_pushvalue(L, index);
    if (lua_tocfunction(L, -1) == call_on_main_thread) lua_getupvalue(L, -1, 2);
    lua_CFunction native = lua_tocfunction(L, -1);
    bool has_upvalues = lua_getupvalue(L, -1, 1);
    lua_settop(L, top);
    return has_upvalues ? nullptr : native;
}

/* Calls the function in upvalue 2, and binds its first result if that is a C function. */
static int call_and_bind_result(lua_State *L, bool binds_result) {
    lua_pushvalue(L, lua_upvalueindex(2));
    lua_insert(L, 1);
    lua_call(L, lua_gettop(L) - 1, LUA_MULTRET);
    if (binds_result && lua_iscfunction(L, 1)) {
        lua_pushvalue(L, 1);
        msl_bind_to_main_thread(L, msl_get_vm(L));
        lua_replace(L, 1);
    }
    return lua_gettop(L);
}

static int load_library(lua_State *L) {
    luaL_checkstring(L, 1);
    return call_and_bind_result(L, strstr(luaL_checkstring(L, 2), "luaopen_"));
}

/* [-1, +1] */
static void wrap_function(lua_State *L, msl_vm *vm, lua_CFunction wrapper) {
    lua_pushlightuserdata(L, vm);
    lua_insert(L, -2);
    lua_pushcclosure(L, wrapper, 2);
}

static int search_native_module(lua_State *L) {
    luaL_checkstring(L, 1);
    return call_and_bind_result(L, true);
}

/* Upvalue 1 is that of the original function, which reads the generator's state from it. */
static int seed_random(lua_State *L) {
    msl_vm *vm = lua_touserdata(L, lua_upvalueindex(3));
    if (msl_is_loading_module(L, vm)) vm->must_reseed = true;
    return lua_tocfunction(L, lua_upvalueindex(2))(L);
}

/* `load`, with the environment in upvalue 3 as the default outside a module's load. It calls the
 * original as a C function, so that errors have the caller's position. */
static int load_chunk(lua_State *L) {
    enum { ENVIRONMENT_ARGUMENT = 4 };
    if (lua_gettop(L) && lua_gettop(L) < ENVIRONMENT_ARGUMENT &&
        !msl_is_loading_module(L, msl_get_vm(L))) {
        lua_settop(L, ENVIRONMENT_ARGUMENT - 1);
        lua_pushvalue(L, lua_upvalueindex(3));
    }
    return lua_tocfunction(L, lua_upvalueindex(2))(L);
}

/* wrap_load(load, default_environment) */
static int wrap_load(lua_State *L) {
    luaL_argcheck(L, lua_tocfunction(L, 1), 1, "C function expected");
    lua_settop(L, 2);
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_insert(L, 1);
    lua_pushcclosure(L, load_chunk, 3);
    return 1;
}

const luaL_Reg msl_worker_library_functions[] = {{"wrap_load", wrap_load}, {nullptr, nullptr}};

void msl_wrap_worker_libraries(lua_State *L, msl_vm *vm) {
    enum { C_SEARCHER = 3, ALL_IN_ONE_SEARCHER = 4 };
    int top = lua_gettop(L);
    lua_getglobal(L, "package");
    lua_getfield(L, -1, "loadlib");
    wrap_function(L, vm, load_library);
    lua_setfield(L, -2, "loadlib");
    lua_getfield(L, -1, MSL_SEARCHERS_FIELD);
    for (int i = C_SEARCHER; i <= ALL_IN_ONE_SEARCHER; i++) {
        lua_rawgeti(L, -1, i);
        wrap_function(L, vm, search_native_module);
        lua_rawseti(L, -2, i);
    }

    lua_getglobal(L, "math");
    lua_getfield(L, -1, "randomseed");
    lua_getupvalue(L, -1, 1);
    lua_insert(L, -2);
    lua_pushlightuserdata(L, vm);
    lua_pushcclosure(L, seed_random, 3);
    lua_setfield(L, -2, "randomseed");
    lua_settop(L, top);
}
