/* Lua 5.4's coroutine library for worker VMs.
 *
 * It differs from the standard one in two ways: a wait inside a user's coroutine passes through
 * `resume` to the fiber, and the fiber appears as the main thread. It is written in C so that
 * error messages, error levels and tracebacks are those of the standard library. */
#include "vm/coroutine.h"

#include "interpreter/interpreter.h"
#include "vm/fiber.h"

#define WRAPPED_COROUTINE lua_upvalueindex(2)

static lua_State *check_coroutine(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTHREAD);
    return lua_tothread(L, 1);
}

/* Closes the coroutine at `index`, which is not busy. An error is left on top of its stack. */
static int close_coroutine(lua_State *L, msl_vm *vm, int index) {
    lua_State *co = lua_tothread(L, index);
    msl_enter_coroutine(L, vm, index); /* So that a kill can interrupt a __close. */
    int status = msl_close_thread(co, L);
    msl_leave_coroutine(L, vm, co);
    return status;
}

/* Ends a failed call of `resume` or of a wrapped function. The error is on top. */
static int fail_resume(lua_State *L, int index, int status) {
    if (index != WRAPPED_COROUTINE) {
        lua_pushboolean(L, false);
        lua_insert(L, -2);
        return 2;
    }
    if (status != LUA_ERRMEM && lua_type(L, -1) == LUA_TSTRING) {
        luaL_where(L, 1);
        lua_insert(L, -2);
        lua_concat(L, 2);
    }
    return lua_error(L);
}

static int reject_resume(lua_State *L, int index, const char *message) {
    lua_pushstring(L, message);
    return fail_resume(L, index, LUA_ERRRUN);
}

static int continue_resume(lua_State *L, int, lua_KContext index);

/* Runs the entered coroutine at `index`, whose arguments are on its own stack. */
static int run_coroutine(lua_State *L, int index, int argument_count) {
    msl_vm *vm = msl_get_vm(L);
    lua_State *co = lua_tothread(L, index);
    int result_count;
    int status = lua_resume(co, L, argument_count, &result_count);
    if (msl_leave_coroutine(L, vm, co)) return lua_yieldk(L, 0, index, continue_resume);
    if (status > LUA_YIELD) {
        if (index == WRAPPED_COROUTINE && lua_status(co) > LUA_YIELD)
            status = close_coroutine(L, vm, index);
        lua_xmove(co, L, 1);
        return fail_resume(L, index, status);
    }
    if (!lua_checkstack(L, result_count + 1)) {
        lua_pop(co, result_count);
        return reject_resume(L, index, "too many results to resume");
    }
    lua_pushboolean(L, true);
    lua_xmove(co, L, result_count);
    return index == WRAPPED_COROUTINE ? result_count : result_count + 1;
}

static int continue_resume(lua_State *L, int, lua_KContext index) {
    return run_coroutine(L, (int)index, 0);
}

static int start_resume(lua_State *L, int index, int argument_count) {
    msl_vm *vm = msl_get_vm(L);
    lua_State *co = lua_tothread(L, index);
    if (!lua_checkstack(co, argument_count))
        return reject_resume(L, index, "too many arguments to resume");
    if (!msl_enter_coroutine(L, vm, index))
        return reject_resume(L, index, "cannot resume non-suspended coroutine");
    lua_xmove(L, co, argument_count);
    return run_coroutine(L, index, argument_count);
}

static int library_resume(lua_State *L) {
    check_coroutine(L);
    return start_resume(L, 1, lua_gettop(L) - 1);
}

static int call_wrapped(lua_State *L) { return start_resume(L, WRAPPED_COROUTINE, lua_gettop(L)); }

static int library_wrap(lua_State *L) {
    luaL_checktype(L, 1, LUA_TFUNCTION);
    lua_pushlightuserdata(L, msl_get_vm(L));
    lua_State *co = lua_newthread(L);
    lua_pushvalue(L, 1);
    lua_xmove(L, co, 1);
    lua_pushcclosure(L, call_wrapped, 2);
    return 1;
}

static int library_yield(lua_State *L) {
    msl_vm *vm = msl_get_vm(L);
    if (msl_is_main_thread(vm, L)) {
        lua_pushliteral(L, "attempt to yield from outside a coroutine");
        return lua_error(L);
    }
    msl_check_no_open_handler(L, vm);
    return lua_yield(L, lua_gettop(L));
}

/* The status of the coroutine at index 1. */
static const char *get_status(lua_State *L) {
    lua_State *co = check_coroutine(L);
    if (co == L) return "running";
    if (msl_is_coroutine_busy(L, msl_get_vm(L), 1)) return "normal";
    if (lua_status(co) != LUA_OK) return lua_status(co) == LUA_YIELD ? "suspended" : "dead";
    lua_Debug frame;
    if (lua_getstack(co, 0, &frame)) return "normal";
    return lua_gettop(co) ? "suspended" : "dead";
}

static int library_status(lua_State *L) {
    lua_pushstring(L, get_status(L));
    return 1;
}

static int library_close(lua_State *L) {
    const char *current = get_status(L);
    if (!strcmp(current, "running") || !strcmp(current, "normal"))
        return luaL_error(L, "cannot close a %s coroutine", current);
    bool closed = close_coroutine(L, msl_get_vm(L), 1) == LUA_OK;
    lua_pushboolean(L, closed);
    if (closed) return 1;
    lua_xmove(lua_tothread(L, 1), L, 1);
    return 2;
}

static int library_running(lua_State *L) {
    lua_pushboolean(L, msl_push_running_coroutine(L, msl_get_vm(L)));
    return 2;
}

static int library_isyieldable(lua_State *L) {
    lua_State *co = lua_isnone(L, 1) ? L : check_coroutine(L);
    lua_pushboolean(L, lua_isyieldable(co) && !msl_is_main_thread(msl_get_vm(L), co));
    return 1;
}

/* install_coroutine_library(coroutine) replaces the functions of that table. */
static int install_coroutine_library(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"close", library_close},   {"isyieldable", library_isyieldable},
        {"resume", library_resume}, {"running", library_running},
        {"status", library_status}, {"wrap", library_wrap},
        {"yield", library_yield},   {nullptr, nullptr}};
    luaL_checktype(L, 1, LUA_TTABLE);
    lua_settop(L, 1);
    lua_pushlightuserdata(L, msl_get_vm(L));
    luaL_setfuncs(L, functions, 1);
    return 0;
}

const luaL_Reg msl_coroutine_functions[] = {
    {"install_coroutine_library", install_coroutine_library}, {nullptr, nullptr}};
