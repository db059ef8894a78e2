/* The C side of vm/preemption/: it describes a handler's stack, and reads bytecode. */
#include "vm/preempt_check.h"

#include "interpreter/bytecode.h"
#include "interpreter/compat.h"
#include "interpreter/interpreter.h"
#include "vm/errors.h"

#include <time.h>

/* Stack slots of get_unsafe_reason. */
enum { VM_ARGUMENT = 1, POLICY_FUNCTION, STACK, COROUTINES, FUNCTION, FRAMES };
enum { VARARG_REGISTER = -1 };

/* Pushes `table[key]`, creating it if it is nil. The key is on top. [-1, +1] */
static void push_subtable(lua_State *L, int table) {
    lua_pushvalue(L, -1);
    if (msl_rawget(L, table) == LUA_TNIL) {
        lua_pop(L, 1);
        lua_newtable(L);
        lua_pushvalue(L, -2);
        lua_pushvalue(L, -2);
        lua_rawset(L, table);
    }
    lua_remove(L, -2);
}

/* Pops the value on top of `co`. If it is an object, adds it to the set `FRAMES[register_index]`.
 */
static void add_local(lua_State *L, lua_State *co, int register_index) {
    if (lua_type(co, -1) < LUA_TTABLE) {
        lua_pop(co, 1);
        return;
    }
    lua_xmove(co, L, co != L);
    lua_pushinteger(L, register_index);
    push_subtable(L, FRAMES);
    lua_insert(L, -2);
    lua_pushboolean(L, true);
    lua_rawset(L, -3);
    lua_pop(L, 1);
}

static void add_locals(lua_State *L, lua_State *co, lua_Debug *frame) {
    bool is_stripped = frame->currentline <= 0;
    const char *name;
    for (int n = 1; (name = lua_getlocal(co, frame, n)); n++) {
        /* Temporaries follow all the variables, and may hold values that are no longer used. */
        if (*name == '(' && !is_stripped && strstr(name, "temporary")) {
            lua_pop(co, 1);
            break;
        }
        add_local(L, co, n - 1);
    }
    for (int n = -1; lua_getlocal(co, frame, n); n--) add_local(L, co, VARARG_REGISTER);
}

/* Adds the user's Lua frames in `co` to STACK, as moonstage.Frames. False if there are too many. */
static bool add_frames(lua_State *L, const msl_vm *vm, lua_State *co) {
    if (!lua_checkstack(co, 1)) return false;
    lua_Debug frame;
    int level = 0;
    for (; msl_get_next_frame(co, level, &frame); level++) {
        lua_getinfo(co, "S", &frame);
        if (*frame.what == 'C' || msl_is_library_file(vm, frame.source)) continue;
        bool is_tail_call = msl_push_frame_function(co, &frame);
        lua_xmove(co, L, co != L);
        lua_pushvalue(L, FUNCTION);
        push_subtable(L, STACK);
        if (is_tail_call) {
            lua_pushboolean(L, true);
            lua_setfield(L, FRAMES, "is_tail_call");
        }
        add_locals(L, co, &frame);
        lua_settop(L, COROUTINES);
    }
    return !msl_has_more_frames(co, level);
}

/* Returns nil, or why the current handler cannot be preempted. */
static int get_unsafe_reason(lua_State *L) {
    msl_vm *vm = lua_touserdata(L, VM_ARGUMENT);
    const msl_fiber *fiber = vm->fiber;
    msl_push_helper(L, vm, "get_unsafe_preemption_reason");
    lua_newtable(L);
    lua_newtable(L);
    for (int depth = 0; depth <= fiber->depth; depth++) {
        lua_State *co = depth ? fiber->nested[depth - 1].co : fiber->co;
        if (!add_frames(L, vm, co)) {
            lua_pushliteral(L, "because its stack is too deep to examine");
            return 1;
        }
        if (!depth) continue;
        lua_pushthread(co);
        lua_xmove(co, L, co != L);
        lua_rawseti(L, COROUTINES, depth);
    }
    lua_call(L, 2, 1);
    return 1;
}

bool msl_check_preemption(lua_State *L, msl_vm *vm) {
    int top = lua_gettop(L);
    lua_pushcfunction(L, get_unsafe_reason);
    lua_pushlightuserdata(L, vm);
    bool has_failed = msl_call_restricted(L, vm, 1, 1);
    const char *text = lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : nullptr;
    char failure[LUA_IDSIZE * 4];
    if (has_failed) {
        snprintf(failure, sizeof failure, "because examining its stack failed: %s",
                 text ? text : luaL_typename(L, -1));
        text = failure;
    }
    ms_set_stall_reason(vm->domain, text);
    lua_settop(L, top);
    return !text;
}

/* The visitor's stack has the list of functions, and then the last function's two tables. */
enum { FUNCTION_LIST = 3, CONSTANTS, CHILDREN };

static void begin_function(void *context, const msl_function_parts *parts) {
    lua_State *L = context;
    lua_settop(L, FUNCTION_LIST);
    lua_newtable(L);
    lua_newtable(L);
    lua_createtable(L, 0, 5);
    lua_pushvalue(L, CONSTANTS);
    lua_setfield(L, -2, "constants");
    lua_pushvalue(L, CHILDREN);
    lua_setfield(L, -2, "children");
    lua_pushinteger(L, parts->parameter_count);
    lua_setfield(L, -2, "parameter_count");
    lua_pushlstring(L, (const char *)parts->upvalues, parts->upvalues_size);
    lua_setfield(L, -2, "upvalues");
    lua_createtable(L, (int)parts->instruction_count, 0);
    for (size_t i = 0; i < parts->instruction_count; i++) {
        uint32_t instruction;
        memcpy(&instruction, parts->code + sizeof instruction * i, sizeof instruction);
        msl_pushint(L, instruction);
        lua_rawseti(L, -2, (int)i + 1);
    }
    lua_setfield(L, -2, "code");
    lua_rawseti(L, FUNCTION_LIST, (int)lua_rawlen(L, FUNCTION_LIST) + 1);
}

static void add_string(void *L, size_t operand, const char *text, size_t size) {
    lua_pushlstring(L, text, size);
    lua_rawseti(L, CONSTANTS, (int)operand);
}

static void add_child(void *L, size_t operand) {
    msl_pushint(L, (int64_t)operand);
    lua_rawseti(L, CHILDREN, (int)lua_rawlen(L, CHILDREN) + 1);
}

/* read_prototypes(dump) returns a list of the functions in the dump, in the visitor's order. */
static int read_prototypes(lua_State *L) {
    size_t size;
    const uint8_t *dump = (const uint8_t *)luaL_checklstring(L, 1, &size);
    lua_settop(L, 1);
    const uint8_t **scratch = msl_newuserdata(L, size * sizeof *scratch);
    lua_newtable(L);
    const msl_visitor visitor = {begin_function, add_string, add_child, L};
    if (!msl_bytecode_visit(dump, size, scratch, &visitor))
        return luaL_error(L, "moonstage cannot read the bytecode of this interpreter");
    lua_settop(L, FUNCTION_LIST);
    return 1;
}

static int is_own_source(lua_State *L) {
    lua_pushboolean(L, msl_is_library_file(msl_get_vm(L), luaL_checkstring(L, 1)));
    return 1;
}

int64_t msl_get_thread_cpu_time() {
    struct timespec time = {};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * MS_SECOND + time.tv_nsec;
}

/* Returns the calling thread's CPU time in seconds. */
static int get_cpu_time(lua_State *L) {
    lua_pushnumber(L, (double)msl_get_thread_cpu_time() / MS_SECOND);
    return 1;
}

const luaL_Reg msl_preempt_check_functions[] = {{"read_prototypes", read_prototypes},
                                                {"is_own_source", is_own_source},
                                                {"get_cpu_time", get_cpu_time},
                                                {nullptr, nullptr}};
