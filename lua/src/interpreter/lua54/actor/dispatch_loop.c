/* Lua 5.4's dispatch loop, which is a C function that handlers can yield across. */
#include "actor/dispatch_loop.h"

#include "actor/dispatch.h"
#include "actor/failure.h"

#define UPVALUE_MESSAGE_HANDLER lua_upvalueindex(4)
enum { MESSAGE_HANDLER = MSL_CALL_BASE - 1 };

static int continue_after_call(lua_State *L, int status, lua_KContext context);

static MSL_INLINE int dispatch_events(lua_State *L, msl_vm *vm) {
    for (ms_event event; (event = msl_get_next_fiber_event(vm)); lua_settop(L, MESSAGE_HANDLER)) {
        int count = msl_prepare_call(L, vm, event);
        if (count < 0) continue;
        /* In a coroutine this needs no setjmp: after an error or a wait, Lua calls
         * continue_after_call instead of returning here. */
        lua_pcallk(L, count, LUA_MULTRET, MESSAGE_HANDLER, (lua_KContext)vm, continue_after_call);
        msl_finish_call(L, vm, MSL_CALL_BASE + 1);
    }
    return 0;
}

static int continue_after_call(lua_State *L, int status, lua_KContext context) {
    msl_vm *vm = (msl_vm *)context; // NOLINT(performance-no-int-to-ptr)
    luaL_checkstack(L, LUA_MINSTACK, nullptr);
    if (status == LUA_YIELD) {
        msl_finish_call(L, vm, MSL_CALL_BASE + 1);
    } else {
        msl_fail_actor(L, vm, nullptr);
    }
    lua_settop(L, MESSAGE_HANDLER);
    return dispatch_events(L, vm);
}

static int run_dispatch_loop(lua_State *L) {
    msl_vm *vm = msl_get_vm(L);
    lua_pushvalue(L, UPVALUE_MESSAGE_HANDLER);
    return dispatch_events(L, vm);
}

void msl_open_dispatch_loop(lua_State *L, msl_vm *vm) {
    lua_pushlightuserdata(L, vm);
    msl_push_slot(L, vm, MSL_HANDLER_TABLES);
    msl_push_slot(L, vm, MSL_STATES);
    msl_push_function(L, vm, msl_record_traceback);
    lua_pushcclosure(L, run_dispatch_loop, 4);
    msl_set_slot(L, vm, MSL_DISPATCH_LOOP);
}

MSL_INLINE int msl_start_dispatch_loop(msl_vm *vm, msl_fiber *fiber) {
    msl_push_slot(fiber->co, vm, MSL_DISPATCH_LOOP);
    return msl_resume(fiber->co, vm->main);
}

/* A C function has no position. */
void msl_remove_dispatch_loop_position(lua_State *, const msl_vm *) {}
