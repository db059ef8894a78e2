/* The pool of fibers, and the tracking of the user's coroutines that run on a fiber. */
#include "vm/fiber.h"

#include "interpreter/interpreter.h"
#include "vm/errors.h"

#include <stdio.h>

enum { MAX_FREE_FIBERS = 256, MAX_LOG_LINE_BYTES = 1024 };
/* Each nested coroutine uses C stack, which LuaJIT does not limit. Lua 5.4 has a lower limit. */
enum { MAX_NESTED_COROUTINES = 1000 };

/* Adds the coroutine at `index` to the set in `slot`, or removes it if `value` is false. */
static void set_membership(lua_State *L, const msl_vm *vm, msl_slot slot, int index, bool value) {
    msl_push_slot(L, vm, slot);
    lua_pushvalue(L, index);
    if (value) {
        lua_pushboolean(L, true);
    } else {
        lua_pushnil(L);
    }
    lua_rawset(L, -3);
    lua_pop(L, 1);
}

static int add_coroutine(lua_State *L) {
    msl_fiber *fiber = lua_touserdata(L, 1);
    fiber->co = lua_newthread(L);
    fiber->anchor = luaL_ref(L, LUA_REGISTRYINDEX);
    return 0;
}

void msl_fibers_open(lua_State *L, msl_vm *vm) {
    msl_find_finalizer_state(L, &vm->finalizer_state);
    lua_pushcfunction(L, add_coroutine);
}

static MSL_NOINLINE msl_fiber *create_fiber(msl_vm *vm) {
    msl_fiber *fiber = msl_heap_resize(&vm->heap, nullptr, 0, sizeof *fiber);
    if (!fiber) return nullptr;
    *fiber = (msl_fiber){};
    lua_pushvalue(vm->main, MSL_MAIN_ADD_COROUTINE);
    lua_pushlightuserdata(vm->main, fiber);
    if (!lua_pcall(vm->main, 1, 0, 0)) return fiber;
    lua_pop(vm->main, 1);
    msl_heap_resize(&vm->heap, fiber, sizeof *fiber, 0);
    return nullptr;
}

static void free_fiber(msl_vm *vm, msl_fiber *fiber) {
    luaL_unref(vm->main, LUA_REGISTRYINDEX, fiber->anchor);
    free(fiber->nested);
    msl_heap_resize(&vm->heap, fiber, sizeof *fiber, 0);
}

MSL_INLINE msl_fiber *msl_fiber_acquire(msl_vm *vm) {
    msl_fiber *fiber = vm->free_fibers;
    if (MSL_UNLIKELY(!fiber)) return create_fiber(vm);
    vm->free_fibers = fiber->next;
    vm->free_fiber_count--;
    return fiber;
}

/* Removes the innermost coroutine from `fiber`. An interrupted one stays busy, so that it is never
 * resumed. */
static void pop_nested(lua_State *L, msl_vm *vm, msl_fiber *fiber, bool is_interrupted) {
    lua_State *co = fiber->nested[--fiber->depth].co;
    if (fiber->unyieldable_from > fiber->depth) fiber->unyieldable_from = 0;
    msl_push_slot(L, vm, MSL_COROUTINE_ANCHORS);
    lua_pushlightuserdata(L, co);
    lua_rawget(L, -2);
    if (!is_interrupted) set_membership(L, vm, MSL_BUSY_COROUTINES, lua_gettop(L), false);
    lua_pushlightuserdata(L, co);
    lua_pushnil(L);
    lua_rawset(L, -4);
    lua_pop(L, 2);
}

void msl_fiber_leave_nested(lua_State *L, msl_vm *vm, msl_fiber *fiber) {
    if (vm->running) vm->running = fiber->co;
    while (fiber->depth) pop_nested(L, vm, fiber, true);
}

MSL_INLINE void msl_fiber_release(msl_vm *vm, msl_fiber *fiber) {
    if (MSL_UNLIKELY(fiber->depth)) msl_fiber_leave_nested(vm->main, vm, fiber);
    if (MSL_UNLIKELY(vm->free_fiber_count == MAX_FREE_FIBERS)) {
        free_fiber(vm, fiber);
        return;
    }
    fiber->next = vm->free_fibers;
    vm->free_fibers = fiber;
    vm->free_fiber_count++;
}

/* Closes the pending <close> variables of `co`, and logs an error that they raise. */
static void close_variables(msl_vm *vm, lua_State *co) {
    if (!MSL_HAS_TO_BE_CLOSED) return;
    vm->restricted_depth++;
    vm->running = co;
    bool had_failed = lua_status(co) > LUA_YIELD;
    if (msl_close_thread(co, nullptr) != LUA_OK && !had_failed) {
        char line[MAX_LOG_LINE_BYTES];
        snprintf(line, sizeof line, "a __close failed while the actor was stopped: %s",
                 lua_type(co, -1) == LUA_TSTRING ? lua_tostring(co, -1) : luaL_typename(co, -1));
        ms_log(vm->domain, MS_LOG_ERROR, ms_self(vm->domain), line, strlen(line));
    }
    vm->running = nullptr;
    lua_settop(co, 0);
    vm->restricted_depth--;
}

void msl_fiber_abandon(msl_vm *vm, msl_fiber *fiber) {
    fiber->suspended_depth = -1;
    while (fiber->depth) {
        close_variables(vm, fiber->nested[fiber->depth - 1].co);
        pop_nested(vm->main, vm, fiber, !MSL_HAS_TO_BE_CLOSED);
    }
    close_variables(vm, fiber->co);
    free_fiber(vm, fiber);
}

void msl_fibers_free(msl_vm *vm) {
    while (vm->free_fibers) free_fiber(vm, msl_fiber_acquire(vm));
}

bool msl_can_yield(const msl_vm *vm, lua_State *L) {
    return L && L == vm->running && !vm->restricted_depth && !vm->fiber->unyieldable_from &&
           lua_isyieldable(L);
}

/* A LuaJIT trace may be the caller, so this must not change any Lua state. */
bool msl_can_sender_yield(const msl_vm *vm) {
    lua_State *finalizer = vm->finalizer_state;
    lua_Debug frame;
    if (finalizer && (lua_gettop(finalizer) || lua_getstack(finalizer, 0, &frame))) return false;
    return msl_can_yield(vm, vm->running);
}

bool msl_is_coroutine_busy(lua_State *L, const msl_vm *vm, int index) {
    msl_push_slot(L, vm, MSL_BUSY_COROUTINES);
    lua_pushvalue(L, index);
    bool busy = msl_rawget(L, -2) != LUA_TNIL;
    lua_pop(L, 2);
    return busy;
}

static void reserve_nested(lua_State *L, msl_vm *vm, msl_fiber *fiber) {
    if (fiber->depth == MAX_NESTED_COROUTINES)
        msl_raise_usage_error(L, vm, "stack overflow, inside %d coroutines", MAX_NESTED_COROUTINES);
    if (fiber->depth < fiber->capacity) return;
    int capacity = 2 * fiber->depth + 4;
    void *nested = realloc(fiber->nested, (size_t)capacity * sizeof *fiber->nested);
    if (!nested) luaL_error(L, "not enough memory");
    fiber->nested = nested;
    fiber->capacity = capacity;
}

bool msl_enter_coroutine(lua_State *L, msl_vm *vm, int index) {
    if (msl_is_coroutine_busy(L, vm, index)) return false;
    if (!vm->running) return true;
    msl_fiber *fiber = vm->fiber;
    lua_State *co = lua_tothread(L, index);
    reserve_nested(L, vm, fiber);
    set_membership(L, vm, MSL_BUSY_COROUTINES, index, true);
    msl_push_slot(L, vm, MSL_COROUTINE_ANCHORS);
    lua_pushlightuserdata(L, co);
    lua_pushvalue(L, index);
    lua_rawset(L, -3);
    lua_pop(L, 1);
    if (!fiber->unyieldable_from && !msl_can_yield(vm, L))
        fiber->unyieldable_from = fiber->depth + 1;
    fiber->nested[fiber->depth].open_handlers = 0;
    fiber->nested[fiber->depth++].co = co;
    vm->running = co;
    return true;
}

bool msl_leave_coroutine(lua_State *L, msl_vm *vm, const lua_State *co) {
    msl_fiber *fiber = vm->running ? vm->fiber : nullptr;
    int depth = fiber ? fiber->depth : 0;
    while (depth && fiber->nested[depth - 1].co != co) depth--;
    if (!depth) return false;
    if (depth <= fiber->suspended_depth) return true;
    vm->running = depth > 1 ? fiber->nested[depth - 2].co : fiber->co;
    while (fiber->depth >= depth) pop_nested(L, vm, fiber, false);
    return false;
}

bool msl_is_main_thread(const msl_vm *vm, const lua_State *co) {
    return co == vm->main || (vm->fiber && co == vm->fiber->co);
}

bool msl_push_running_coroutine(lua_State *L, const msl_vm *vm) {
    bool is_main = msl_is_main_thread(vm, L);
    lua_pushthread(L);
    /* Other actors reuse the fiber's coroutine, so user code may never resume or close it. */
    if (is_main) set_membership(L, vm, MSL_BUSY_COROUTINES, lua_gettop(L), true);
    return is_main;
}

void msl_check_no_open_handler(lua_State *L, msl_vm *vm) {
    const msl_fiber *fiber = vm->fiber;
    if (L == vm->running && fiber && fiber->depth &&
        fiber->nested[fiber->depth - 1].open_handlers) {
        msl_raise_usage_error(
            L, vm,
            "cannot yield out of a handler of ms.receive; return the value, and yield it then");
    }
}

void msl_adjust_open_handlers(msl_vm *vm, int change) {
    msl_fiber *fiber = vm->fiber;
    fiber->open_handlers += (unsigned)change;
    if (fiber->depth) fiber->nested[fiber->depth - 1].open_handlers += (unsigned)change;
}

/* msl_enter_coroutine and msl_leave_coroutine, for vm/coroutines.lua. */
static int enter_coroutine(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTHREAD);
    lua_pushboolean(L, msl_enter_coroutine(L, msl_get_vm(L), 1));
    return 1;
}

static int leave_coroutine(lua_State *L) {
    lua_pushboolean(L, msl_leave_coroutine(L, msl_get_vm(L), lua_tothread(L, 1)));
    return 1;
}

const luaL_Reg msl_fiber_functions[] = {
    {"enter", enter_coroutine}, {"leave", leave_coroutine}, {nullptr, nullptr}};
