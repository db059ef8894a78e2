/* The functions of fiber.h for vm/coroutines.lua, which implements LuaJIT's coroutine library. */
#include "vm/coroutine.h"

#include "vm/errors.h"
#include "vm/fiber.h"

static int is_busy(lua_State *L) {
    lua_settop(L, 1);
    lua_pushboolean(L, msl_is_coroutine_busy(L, msl_get_vm(L), 1));
    return 1;
}

static int get_running(lua_State *L) {
    lua_pushboolean(L, msl_push_running_coroutine(L, msl_get_vm(L)));
    return 2;
}

static int check_yield(lua_State *L) {
    msl_vm *vm = msl_get_vm(L);
    if (msl_is_main_thread(vm, L))
        return msl_raise_usage_error(L, vm, "attempt to yield across C-call boundary");
    msl_check_no_open_handler(L, vm);
    return 0;
}

const luaL_Reg msl_coroutine_functions[] = {{"check_yield", check_yield},
                                            {"get_running", get_running},
                                            {"is_busy", is_busy},
                                            {nullptr, nullptr}};
