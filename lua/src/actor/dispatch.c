/* Runs the events of a worker VM's actors.
 *
 * Handlers run one after another on a fiber. A handler that waits keeps its fiber, and
 * msl_run_actors continues with another one. Each event is a Lua call, which msl_prepare_call
 * pushes and msl_finish_call completes; the loop around them is in dispatch_loop.h. */
#include "actor/dispatch.h"

#include "actor/dispatch_loop.h"
#include "actor/failure.h"
#include "actor/handlers.h"
#include "actor/spawn.h"
#include "codec/decode.h"
#include "codec/encode.h"
#include "vm/fiber.h"

MSL_INLINE ms_event msl_get_next_fiber_event(msl_vm *vm) {
    ms_event event = vm->pending_event;
    if (event) {
        vm->pending_event = MS_EVENT_NONE;
        return event;
    }
    event = ms_next(vm->domain);
    if (MSL_LIKELY(event != MS_EVENT_RESUME && event != MS_EVENT_ABORT)) return event;
    vm->pending_event = event;
    return MS_EVENT_NONE;
}

static void clear_handlers(lua_State *L, const msl_vm *vm) {
    int index = (int)ms_get_actor_data(vm->domain)->index;
    ms_get_actor_data(vm->domain)->flag = false;
    if (msl_rawgeti(L, MSL_UPVALUE_HANDLER_TABLES, index) != LUA_TNIL) {
        lua_pushnil(L);
        lua_rawseti(L, MSL_UPVALUE_HANDLER_TABLES, index);
        lua_pushnil(L);
        lua_rawseti(L, MSL_UPVALUE_STATES, index);
    }
    lua_pop(L, 1);
}

static MSL_NOINLINE int prepare_lifecycle(lua_State *L, msl_vm *vm, ms_event event) {
    const ms_msg *msg = ms_get_event_msg(vm->domain);
    lua_pushnil(L); /* At MSL_CALL_BASE, where a message has its handler table. */
    if (event == MS_EVENT_START) {
        if (!msg) clear_handlers(L, vm);
        msl_restore_heap_limit(vm);
        return msl_push_behaviour(L, vm, msg);
    }
    if (event == MS_EVENT_CLEANUP) {
        msl_push_helper(L, vm, "run_hooks");
        msl_get_for_actor(L, vm, MSL_STOP_HOOKS);
        lua_pushnil(L);
        msl_set_for_actor(L, vm, MSL_STOP_HOOKS);
        return 1 + (msg ? msl_unpack(L, vm, ms_msg_reader(msg)) : 0);
    }
    if (event == MS_EVENT_FAILURE) {
        ms_reader error = ms_msg_reader(msg);
        ms_writer copy;
        ms_writer_init(&copy, vm->domain);
        ms_write_encoded(&copy, error.at, (size_t)(error.end - error.at));
        msl_supervise(L, vm, ms_writer_finish(&copy));
    } else {
        clear_handlers(L, vm);
        msl_release_start_args(L, vm);
        msl_restore_heap_limit(vm);
    }
    return -1;
}

MSL_INLINE int msl_prepare_call(lua_State *L, msl_vm *vm, ms_event event) {
    vm->fiber->event = event;
    if (MSL_UNLIKELY(event != MS_EVENT_MESSAGE)) return prepare_lifecycle(L, vm, event);
    lua_rawgeti(L, MSL_UPVALUE_HANDLER_TABLES, (int)ms_get_actor_data(vm->domain)->index);
    int count =
        msl_push_handler(L, vm, MSL_CALL_BASE, MSL_UPVALUE_STATES, ms_get_event_msg(vm->domain));
    if (MSL_UNLIKELY(count < 0)) ms_unhandled(vm->domain);
    return count;
}

static MSL_NOINLINE void finish_start(lua_State *L, msl_vm *vm, int first) {
    if (lua_toboolean(L, first)) {
        lua_settop(L, first + 1);
        msl_push_handler_table(L, vm, first, "what a behaviour returns");
        msl_set_for_actor(L, vm, MSL_HANDLER_TABLES);
        msl_set_state(L, vm);
    } else if (msl_get_for_actor(L, vm, MSL_HANDLER_TABLES) == LUA_TNIL) {
        return; /* The behaviour neither returned handlers nor called ms.become. */
    }
    ms_become_reactive(vm->domain);
}

MSL_INLINE void msl_finish_call(lua_State *L, msl_vm *vm, int first) {
    if (MSL_UNLIKELY(vm->fiber->event == MS_EVENT_START)) {
        finish_start(L, vm, first);
    } else if (ms_has_pending_reply(vm->domain)) {
        ms_reply(vm->domain, MS_OK,
                 msl_pack(L, vm, first, (msl_call_description){"the reply", "result", 1}));
    }
}

static int report_failure(lua_State *L) {
    msl_vm *vm = lua_touserdata(L, 1);
    lua_xmove(vm->fiber->co, L, 1);
    msl_fail_actor(L, vm, vm->fiber->co);
    return 0;
}

static void fail_out_of_memory(msl_vm *vm, ms_event event) {
    if (event == MS_EVENT_RELEASE) return;
    ms_fail(vm->domain, ms_error_new(vm->domain, MS_EFAILED, "not enough memory"),
            ms_decide(vm->domain, nullptr));
}

static MSL_NOINLINE void handle_fiber_error(msl_vm *vm, msl_fiber *fiber) {
    lua_State *L = vm->main;
    msl_raise_heap_limit(vm);
    lua_pushvalue(L, MSL_MAIN_REPORT_FAILURE);
    lua_pushlightuserdata(L, vm);
    if (msl_call_restricted(L, vm, 1, 0)) fail_out_of_memory(vm, fiber->event);
    lua_settop(L, MSL_MAIN_COLLECT);
    msl_fiber_abandon(vm, fiber);
}

void msl_dispatch_open(lua_State *L) { lua_pushcfunction(L, report_failure); }

void msl_run_actors(void *state) {
    msl_vm *vm = state;
    ms_domain *domain = vm->domain;
    msl_vm *outer = msl_running_vm;
    msl_running_vm = vm;
    for (ms_event event = ms_next(domain); event;) {
        ms_actor_data *data = ms_get_actor_data(domain);
        bool was_waiting = event == MS_EVENT_RESUME || event == MS_EVENT_ABORT;
        msl_fiber *fiber = vm->fiber = was_waiting ? data->waiting : msl_fiber_acquire(vm);
        vm->pending_event = was_waiting ? MS_EVENT_NONE : event;
        if (MSL_UNLIKELY(!fiber || event == MS_EVENT_ABORT)) {
            if (fiber) msl_fiber_abandon(vm, fiber);
            if (!fiber) fail_out_of_memory(vm, event);
            event = ms_next(domain);
            continue;
        }
        fiber->suspended_depth = -1;
        vm->running = fiber->depth ? fiber->nested[fiber->depth - 1].co : fiber->co;
        int status =
            was_waiting ? msl_resume(fiber->co, vm->main) : msl_start_dispatch_loop(vm, fiber);
        vm->running = nullptr;
        if (MSL_UNLIKELY(status > LUA_YIELD)) {
            handle_fiber_error(vm, fiber);
        } else if (fiber->suspended_depth >= 0) {
            ms_get_actor_data(domain)->waiting = fiber;
        } else {
            msl_fiber_release(vm, fiber);
            event = vm->pending_event;
            continue;
        }
        event = ms_next(domain);
    }
    vm->fiber = nullptr;
    vm->pending_event = MS_EVENT_NONE;
    msl_running_vm = outer;
    ms_report_memory(domain, vm->heap.in_use);
}
