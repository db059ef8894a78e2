/* Converts Lua errors to failures with tracebacks, and applies the actor's supervision strategy. */
#include "actor/failure.h"

#include "actor/dispatch_loop.h"
#include "actor/spawn.h"
#include "codec/decode.h"
#include "codec/encode.h"
#include "vm/errors.h"
#include "vm/fiber.h"
#include "vm/refs.h"

#include <stdio.h>

enum {
    MAX_TRACEBACK_FRAMES = 24,
    MAX_SEARCH_DEPTH = 100,
    MAX_TRACEBACK_BYTES = 2400,
    MAX_DESCRIPTION_BYTES = 400
};
/* The fields of MSL_LAST_ERROR. */
enum { ERROR_VALUE = 1, TRACEBACK };

typedef struct {
    size_t size;
    char data[MAX_TRACEBACK_BYTES];
} traceback_text;

static void append_text(traceback_text *out, const char *part) {
    size_t size = strnlen(part, sizeof out->data - out->size);
    memcpy(out->data + out->size, part, size);
    out->size += size;
}

static void append_position(traceback_text *out, const char *file, int line) {
    char digits[16], *at = digits + sizeof digits - 1;
    *at = '\0';
    for (; line > 0; line /= 10) *--at = (char)('0' + line % 10);
    append_text(out, file);
    if (*at) append_text(out, ":");
    append_text(out, at);
}

/* Unlike luaL_traceback, this omits the library's frames, and does not search modules for function
 * names. */
void msl_push_traceback(lua_State *L, msl_vm *vm, lua_State *co, int level) {
    traceback_text out;
    lua_Debug frame;
    out.size = 0;
    append_text(&out, "stack traceback:");
    size_t size_before_c_frames = out.size;
    for (int frame_count = 0; lua_getstack(co, level, &frame); level++) {
        if (frame_count == MAX_TRACEBACK_FRAMES || level == MAX_SEARCH_DEPTH) {
            append_text(&out, "\n\t...");
            break;
        }
        lua_getinfo(co, "Sln", &frame);
        bool is_library = msl_is_library_file(vm, frame.source);
        if (is_library)
            out.size = size_before_c_frames; /* Also omit the C functions that it called. */
        if (is_library || (*frame.what == 'C' && !frame.name)) continue;
        frame_count++;
        append_text(&out, "\n\t");
        append_position(&out, frame.short_src, frame.currentline);
        append_text(&out, frame.name ? ": in function '" : ": in function <");
        append_position(&out, frame.name ? frame.name : frame.short_src,
                        frame.name ? 0 : frame.linedefined);
        append_text(&out, frame.name ? "'" : ">");
        if (*frame.what != 'C') size_before_c_frames = out.size;
    }
    lua_pushlstring(L, out.data, out.size);
}

/* [-0, +1] Pushes the recorded traceback of the error at `index`, or nil. Returns whether there is
 * one. */
static bool push_recorded_traceback(lua_State *L, msl_vm *vm, int index) {
    msl_push_slot(L, vm, MSL_LAST_ERROR);
    lua_rawgeti(L, -1, ERROR_VALUE);
    bool same = lua_rawequal(L, -1, index);
    lua_pop(L, 1);
    if (same) {
        lua_rawgeti(L, -1, TRACEBACK);
    } else {
        lua_pushnil(L);
    }
    lua_replace(L, -2);
    return lua_isstring(L, -1);
}

/* [-1, +0] Records the traceback on top as that of the error at `index`. */
static void store_traceback(lua_State *L, msl_vm *vm, int index) {
    msl_push_slot(L, vm, MSL_LAST_ERROR);
    lua_insert(L, -2);
    lua_rawseti(L, -2, TRACEBACK);
    lua_pushvalue(L, index);
    lua_rawseti(L, -2, ERROR_VALUE);
    lua_pop(L, 1);
}

int msl_record_traceback(lua_State *L) {
    msl_vm *vm = msl_get_vm(L);
    lua_settop(L, 1);
    msl_remove_dispatch_loop_position(L, vm);
    bool is_rethrown = vm->rethrowing && push_recorded_traceback(L, vm, 1);
    vm->rethrowing = false;
    if (!is_rethrown) {
        msl_push_traceback(L, vm, L, 1);
        store_traceback(L, vm, 1);
    }
    lua_settop(L, 1);
    return 1;
}

/* [-0, +1] Pushes a string that describes the error value at index `error`. */
static void push_error_text(lua_State *L, msl_vm *vm, int error) {
    int top = lua_gettop(L);
    lua_pushvalue(L, error);
    if (lua_isstring(L, -1)) {
        lua_tostring(L, -1);
        return;
    }
    if (luaL_getmetafield(L, error, "__tostring")) {
        lua_pushvalue(L, error);
        if (!msl_call_restricted(L, vm, 1, 1) && lua_type(L, -1) == LUA_TSTRING) {
            lua_replace(L, top + 1);
            return;
        }
        lua_settop(L, top + 1);
    }
    char description[MAX_DESCRIPTION_BYTES];
    ms_msg *packed = msl_try_pack(L, vm, top + 1, (msl_call_description){"error", "value", 1});
    if (packed)
        ms_describe(ms_domain_system(vm->domain), ms_msg_reader(packed), description,
                    sizeof description);
    ms_msg_free(vm->domain, packed);
    lua_settop(L, top);
    lua_pushfstring(L, "raised %s%s", packed ? "" : "a ",
                    packed ? description : luaL_typename(L, error));
}

static void write_field(ms_writer *writer, const char *name, lua_State *L, int index) {
    size_t size;
    const char *text = lua_tolstring(L, index, &size);
    ms_write_text(writer, name);
    ms_write_string(writer, text, size);
}

ms_msg *msl_pack_failure(lua_State *L, msl_vm *vm, lua_State *co) {
    int error = lua_gettop(L), message = error + 1, traceback = error + 2;
    push_error_text(L, vm, error);
    if (vm->heap.exceeded_limit && !strcmp(lua_tostring(L, message), "not enough memory")) {
        lua_pushfstring(L, ": %s", vm->heap.exceeded_limit);
        lua_concat(L, 2);
    }
    bool is_recorded = push_recorded_traceback(L, vm, error);
    if (co && !(is_recorded && vm->rethrowing)) {
        lua_pop(L, 1);
        msl_push_traceback(L, vm, co, 0);
    } else if (!is_recorded) {
        lua_pop(L, 1);
        lua_pushliteral(L, "stack traceback:");
    }
    /* The field `error` is the message if the value is a string or cannot be encoded. */
    lua_pushvalue(L, error);
    ms_msg *error_value =
        lua_type(L, error) == LUA_TSTRING
            ? nullptr
            : msl_try_pack(L, vm, traceback + 1, (msl_call_description){"error", "value", 1});

    ms_writer writer;
    ms_writer_init(&writer, vm->domain);
    ms_write_error(&writer);
    ms_write_table(&writer, 0, 4);
    ms_write_text(&writer, "code");
    ms_write_text(&writer, "failed");
    write_field(&writer, "message", L, message);
    write_field(&writer, "traceback", L, traceback);
    if (error_value) {
        ms_reader value = ms_msg_reader(error_value);
        ms_write_text(&writer, "error");
        ms_write_encoded(&writer, value.at, (size_t)(value.end - value.at));
        ms_msg_free(vm->domain, error_value);
    } else {
        write_field(&writer, "error", L, message);
    }
    lua_settop(L, error);
    ms_msg *failure = ms_writer_finish(&writer);
    return failure ? failure
                   : ms_error_new(vm->domain, MS_EFAILED,
                                  "raised an error value that is too large for a message");
}

typedef struct {
    msl_vm *vm;
    const ms_msg *error;
    ms_decision decision;
} supervision_request;

static void call_supervise_function(lua_State *L, supervision_request *request) {
    msl_vm *vm = request->vm;
    ms_actor_stats stats = {};
    ms_actor_inspect(ms_domain_system(vm->domain), ms_self(vm->domain), &stats);
    msl_push_helper(L, vm, "call_supervise_function");
    lua_insert(L, -2);
    if (!request->error || !msl_unpack(L, vm, ms_msg_reader(request->error))) lua_newtable(L);
    msl_push_ref(L, vm, ms_self(vm->domain));
    msl_pushint(L, (int64_t)stats.restarts);
    lua_call(L, 4, 2);
    request->decision = (ms_decision){(ms_directive)lua_tointeger(L, -2),
                                      msl_to_nanoseconds(lua_tonumber(L, -1)), false};
}

static int decide_directive(lua_State *L) {
    supervision_request *request = lua_touserdata(L, 1);
    msl_push_strategy(L, request->vm);
    if (lua_isfunction(L, -1)) {
        call_supervise_function(L, request);
        return 0;
    }
    ms_strategy strategy;
    bool is_packed = lua_type(L, -1) == LUA_TSTRING && lua_rawlen(L, -1) == sizeof strategy;
    if (is_packed) memcpy(&strategy, lua_tostring(L, -1), sizeof strategy);
    request->decision = ms_decide(request->vm->domain, is_packed ? &strategy : nullptr);
    return 0;
}

void msl_supervise(lua_State *L, msl_vm *vm, ms_msg *error) {
    supervision_request request = {vm, error, {.directive = MS_STOP}};
    lua_pushcfunction(L, decide_directive);
    lua_pushlightuserdata(L, &request);
    if (msl_call_restricted(L, vm, 1, 0)) {
        push_error_text(L, vm, lua_gettop(L));
        const char *line = lua_pushfstring(L, "its supervise function failed, so it stops: %s",
                                           lua_tostring(L, -1));
        ms_log(vm->domain, MS_LOG_ERROR, ms_self(vm->domain), line, strlen(line));
        lua_pop(L, 3);
    }
    ms_fail(vm->domain, error, request.decision);
}

void msl_fail_actor(lua_State *L, msl_vm *vm, lua_State *co) {
    msl_raise_heap_limit(vm);
    if (vm->fiber->suspended_depth >= 0) { /* The error was raised after a wait had begun. */
        ms_wait_cancel(vm->domain);
        vm->fiber->suspended_depth = -1;
    }
    msl_fiber_leave_nested(L, vm, vm->fiber);
    vm->fiber->open_handlers = 0;
    if (ms_is_aborting(vm->domain)) return; /* The error is the one that killed the actor. */
    ms_msg *failure = msl_pack_failure(L, vm, co);
    vm->rethrowing = false;
    lua_pushnil(L);
    store_traceback(L, vm, lua_gettop(L));
    msl_supervise(L, vm, failure);
}

/* fail_with(error) is called by LuaJIT's dispatch loop with the error that it has caught. */
static int fail_with(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "fail_with");
    lua_settop(L, 1);
    if (!vm->is_host) msl_fail_actor(L, vm, nullptr);
    return 0;
}

static int get_traceback(lua_State *L) {
    lua_settop(L, 1);
    push_recorded_traceback(L, msl_get_vm(L), 1);
    return 1;
}

const luaL_Reg msl_failure_functions[] = {{"record_traceback", msl_record_traceback},
                                          {"get_traceback", get_traceback},
                                          {"fail_with", fail_with},
                                          {nullptr, nullptr}};
