/* LuaJIT cannot yield across a C function, so its dispatch loop is in vm/luajit/fast_path.lua.
 * These functions are the loop's slow path. */
#include "actor/dispatch_loop.h"

#include "actor/dispatch.h"
#include "interpreter/luajit/actor/ffi_calls.h"
#include "vm/errors.h"

#include <stdio.h>

enum { MAX_SEARCH_DEPTH = 100 };

/* prepare() returns the function to call for the pending event and its arguments, or nothing. */
static int prepare_call(lua_State *L) {
    msl_vm *vm = msl_get_vm(L);
    if (!vm->fiber || vm->is_host || !vm->pending_event) return 0;
    lua_settop(L, MSL_CALL_BASE - 1);
    return msl_prepare_call(L, vm, msl_get_next_fiber_event(vm)) + 1;
}

/* finish(...) takes the results of that call. */
static int finish_call(lua_State *L) {
    msl_finish_call(L, msl_check_actor(L, "finish"), 1);
    return 0;
}

void msl_open_dispatch_loop(lua_State *L, msl_vm *vm) {
    lua_pushlightuserdata(L, vm);
    msl_push_slot(L, vm, MSL_HANDLER_TABLES);
    msl_push_slot(L, vm, MSL_STATES);
    lua_pushcclosure(L, prepare_call, 3);
    lua_setfield(L, -2, "prepare");
    msl_push_function(L, vm, finish_call);
    lua_setfield(L, -2, "finish");
    msl_set_functions(L, vm, msl_ffi_functions);
}

/* The loop never returns: it yields when it has no event. */
MSL_INLINE int msl_start_dispatch_loop(msl_vm *vm, msl_fiber *fiber) {
    if (lua_status(fiber->co) != LUA_YIELD) msl_push_slot(fiber->co, vm, MSL_DISPATCH_LOOP);
    return msl_resume(fiber->co, vm->main);
}

void msl_remove_dispatch_loop_position(lua_State *L, const msl_vm *vm) {
    size_t size;
    const char *message = lua_type(L, 1) == LUA_TSTRING ? lua_tolstring(L, 1, &size) : nullptr;
    if (!message || !strstr(message, "moonstage/vm/luajit/fast_path.lua:")) return;
    lua_Debug frame;
    for (int level = 2; level < MAX_SEARCH_DEPTH && lua_getstack(L, level, &frame); level++) {
        lua_getinfo(L, "Sl", &frame);
        if (!msl_is_library_file(vm, frame.source)) continue;
        char position[LUA_IDSIZE + 16];
        size_t length = (size_t)snprintf(position, sizeof position, "%s:%d: ", frame.short_src,
                                         frame.currentline);
        if (strncmp(message, position, length) != 0) continue;
        lua_pushlstring(L, message + length, size - length);
        lua_replace(L, 1);
        return;
    }
}
