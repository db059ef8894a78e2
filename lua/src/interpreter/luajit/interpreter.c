/* The operations of interpreter.h for LuaJIT. */
#include "interpreter/interpreter.h"

#include <string.h>

/* LuaJIT's version does not identify its bytecode: builds since July 2026 have opcodes that earlier
 * ones reject. */
const char *msl_get_runtime_name(lua_State *L) {
    bool has_bit_operators = luaL_loadstring(L, "local a = ... return a & a") == LUA_OK;
    lua_pop(L, 1);
    return has_bit_operators ? "LuaJIT 2.1 with bit operators" : "LuaJIT 2.1";
}

intptr_t msl_read_prototype_address(lua_State *L, int function) {
    enum { PROTOTYPE_OFFSET = 32 };
    intptr_t address;
    memcpy(&address, (const char *)lua_topointer(L, function) + PROTOTYPE_OFFSET, sizeof address);
    return address;
}

int msl_close_thread(lua_State *, lua_State *) { return LUA_OK; }

/* lua_getstack takes time in proportion to the level, so a deeper stack is not examined. */
enum { MAX_FRAME_COUNT = 2000 };

bool msl_get_next_frame(lua_State *co, int level, lua_Debug *frame) {
    if (level == MAX_FRAME_COUNT) return false;
    return lua_getstack(co, level, frame);
}

bool msl_has_more_frames(lua_State *co, int level) {
    return level == MAX_FRAME_COUNT && lua_getstack(co, level, &(lua_Debug){});
}

bool msl_push_frame_function(lua_State *co, lua_Debug *frame) {
    lua_getinfo(co, "fl", frame);
    return true; /* LuaJIT keeps no record of tail calls. */
}

bool msl_collect_if_generational(lua_State *) { return false; }

void msl_push_display_string(lua_State *L, int index) {
    lua_getglobal(L, "tostring");
    lua_pushvalue(L, index);
    lua_call(L, 1, 1);
    if (!lua_isstring(L, -1)) luaL_error(L, "'tostring' must return a string to 'print'");
}

static int record_finalizer_state(lua_State *L) {
    *(lua_State **)lua_touserdata(L, lua_upvalueindex(1)) = L;
    return 0;
}

/* Collects a userdata whose finalizer stores its state at the address in argument 1. */
static int run_probe_finalizer(lua_State *L) {
    lua_newuserdata(L, 0);
    lua_createtable(L, 0, 1);
    lua_pushvalue(L, 1);
    lua_pushcclosure(L, record_finalizer_state, 1);
    lua_setfield(L, -2, "__gc");
    lua_setmetatable(L, -2);
    lua_pop(L, 1);
    lua_gc(L, LUA_GCCOLLECT, 0);
    lua_gc(L, LUA_GCSTOP, 0);
    return 0;
}

/* Since November 2025, LuaJIT runs finalizers on a separate state. */
void msl_find_finalizer_state(lua_State *L, lua_State **state) {
    if (lua_cpcall(L, run_probe_finalizer, (void *)state)) lua_pop(L, 1);
    if (*state == L) *state = nullptr;
}

enum { MAX_C_STACK_BYTES = 2 << 20 };

/* The address of this thread's C stack when it began to run a VM. */
static thread_local uintptr_t stack_base __attribute__((tls_model("initial-exec")));

static int call_if_stack_allows(lua_State *L) {
    if (stack_base > (uintptr_t)__builtin_frame_address(0) + MAX_C_STACK_BYTES)
        return luaL_error(L, "C stack overflow");
    return lua_tocfunction(L, lua_upvalueindex(1))(L);
}

/* LuaJIT limits only the Lua stack. string.gsub has a large C frame, so a recursion through its
 * callback would overflow the C stack first. */
void msl_limit_c_stack(lua_State *L) {
    lua_getglobal(L, "string");
    lua_getfield(L, -1, "gsub");
    lua_pushcclosure(L, call_if_stack_allows, 1);
    lua_setfield(L, -2, "gsub");
    lua_pop(L, 1);
}

void msl_record_c_stack_base() { stack_base = (uintptr_t)__builtin_frame_address(0); }
