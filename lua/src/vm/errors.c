/* Argument checks, and the errors that the binding raises. */
#include "vm/errors.h"

#include "vm/exit.h"
#include "vm/host.h"
#include "vm/refs.h"

#include <stdarg.h>

enum {
    MAX_SEARCH_DEPTH = 250
}; /* Exceeds the deepest recursion of an argument check, which is that of a pattern. */

bool msl_is_library_file(const msl_vm *vm, const char *source) {
    if (!vm->library_prefix) return false;
    size_t size = strlen(vm->library_prefix);
    if (strncmp(source, vm->library_prefix, size) != 0) return false;
    /* The file must be "moonstage.lua" or in one of the library's directories, because a user's
     * directory may also be named "moonstage". */
    static const char *const directories[] = {
        "/actor/",      "/cli/",     "/cluster/", "/etcd/",        "/http/", "/io/", "/lab/",
        "/resilience/", "/routing/", "/stream/",  "/supervision/", "/util/", "/vm/"};
    if (source[size] == '/' && !strchr(source + size + 1, '/')) return true;
    for (size_t i = 0; i < sizeof directories / sizeof *directories; i++) {
        if (!strncmp(source + size, directories[i], strlen(directories[i]))) return true;
    }
    return !strcmp(source + size, ".lua");
}

/* [-0, +1] Pushes "file:line: " for the nearest caller outside the library, or "". */
static void push_position(lua_State *L, const msl_vm *vm) {
    lua_Debug frame;
    for (int level = 1; level < MAX_SEARCH_DEPTH && lua_getstack(L, level, &frame); level++) {
        lua_getinfo(L, "Sl", &frame);
        if (frame.currentline > 0 && !msl_is_library_file(vm, frame.source)) {
            lua_pushfstring(L, "%s:%d: ", frame.short_src, frame.currentline);
            return;
        }
    }
    lua_pushliteral(L, "");
}

int msl_raise_usage_error(lua_State *L, msl_vm *vm, const char *format, ...) {
    luaL_checkstack(L, 4, nullptr);
    push_position(L, vm);
    va_list arguments;
    va_start(arguments, format);
    lua_pushvfstring(L, format, arguments);
    va_end(arguments);
    lua_concat(L, 2);
    return lua_error(L);
}

int msl_throw(lua_State *L, msl_vm *vm) {
    if (lua_istable(L, -1)) {
        lua_pushliteral(L, "where");
        push_position(L, vm);
        lua_rawset(L, -3);
    }
    return lua_error(L);
}

int msl_throw_new(lua_State *L, msl_vm *vm, int status, const char *message) {
    lua_createtable(L, 0, 3);
    lua_pushstring(L, ms_status_name(status));
    lua_setfield(L, -2, "code");
    lua_pushstring(L, message);
    lua_setfield(L, -2, "message");
    msl_push_slot(L, vm, MSL_ERROR_META);
    lua_setmetatable(L, -2);
    return msl_throw(L, vm);
}

static const char *push_full_message(lua_State *L, msl_vm *vm, const char *call_name, ms_id to) {
    ms_system *system = ms_domain_system(vm->domain);
    if (ms_system_inspect(system).message_bytes > ms_system_config(system)->max_node_bytes) {
        return lua_pushfstring(L, "%s: the total size of all mailboxes exceeds max_node_bytes",
                               call_name);
    }
    if (!to) return lua_pushfstring(L, "%s: a mailbox is full", call_name);
    msl_push_path(L, vm, to);
    return lua_pushfstring(L, "%s: the mailbox of %s is full", call_name, lua_tostring(L, -1));
}

int msl_throw_status(lua_State *L, msl_vm *vm, const char *call_name, int status, ms_id to) {
    switch (status) {
    case MS_EFULL: return msl_throw_new(L, vm, status, push_full_message(L, vm, call_name, to));
    case MS_EOVERSIZE:
        return msl_throw_new(
            L, vm, status,
            lua_pushfstring(L,
                            "%s: the message exceeds the limit of %d MB for messages between nodes",
                            call_name, MS_MAX_REMOTE_MESSAGE >> 20));
    case MS_ECLOSED:
        msl_park_if_exiting(vm);
        return msl_throw_new(L, vm, MS_EDEAD,
                             lua_pushfstring(L, "%s: the system has shut down", call_name));
    case MS_ENOMEM: return msl_raise_usage_error(L, vm, "%s: not enough memory", call_name);
    case MS_ELIMIT:
        return msl_raise_usage_error(L, vm, "%s: this VM has too many timers and asks in progress",
                                     call_name);
    default: return msl_raise_usage_error(L, vm, "%s: %s", call_name, ms_status_name(status));
    }
}

static void remove_hook(lua_State *L, lua_Debug *) { lua_sethook(L, nullptr, 0, 0); }

static int do_nothing(lua_State *) { return 0; }

/* The collector is stopped in a finalizer, but the user can stop it too. Debug hooks are disabled
 * only in a finalizer. */
static MSL_NOINLINE bool are_hooks_disabled(lua_State *L) {
    lua_Hook hook = lua_gethook(L);
    int mask = lua_gethookmask(L), count = lua_gethookcount(L);
    lua_pushcfunction(L, do_nothing);
    lua_sethook(L, remove_hook, LUA_MASKCALL, 0);
    lua_call(L, 0, 0);
    bool off = lua_gethook(L) == remove_hook;
    lua_sethook(L, hook, mask, count);
    return off;
}

bool msl_is_in_finalizer(lua_State *L, msl_vm *vm) {
    int running = lua_gc(L, LUA_GCISRUNNING, 0); /* Since 5.4.4, negative in a finalizer. */
    return MSL_UNLIKELY(running != 1) && !(vm->is_host && vm->closing) &&
           (running < 0 || are_hooks_disabled(L));
}

msl_vm *msl_check_system(lua_State *L) {
    msl_vm *vm = msl_get_vm(L);
    if (MSL_UNLIKELY(!vm->domain)) msl_host_start(L, vm);
    return vm;
}

msl_vm *msl_check_actor(lua_State *L, const char *call_name) {
    msl_vm *vm = msl_check_system(L);
    if (MSL_UNLIKELY(msl_is_in_finalizer(L, vm) || !ms_self(vm->domain))) {
        msl_raise_usage_error(
            L, vm, "%s: a __gc finalizer belongs to no actor, and cannot wait; it may only tell",
            call_name);
    }
    return vm;
}

int64_t msl_to_nanoseconds(double seconds) {
    if (seconds >= 4e9) return MS_FOREVER;
    int64_t nanoseconds = (int64_t)(seconds * 1e9 + 0.5);
    return nanoseconds || !seconds ? nanoseconds : 1;
}

static int raise_mismatch(lua_State *L, msl_vm *vm, int index, const char *call_name,
                          const char *expected) {
    const char *actual = lua_type(L, index) == LUA_TNUMBER ? lua_tostring(L, index)
                         : lua_isnoneornil(L, index)
                             ? "nil"
                             : lua_pushfstring(L, "a %s", luaL_typename(L, index));
    return msl_raise_usage_error(L, vm, "%s must be %s, got %s", call_name, expected, actual);
}

int64_t msl_check_duration(lua_State *L, msl_vm *vm, int index, const char *call_name) {
    double seconds = lua_type(L, index) == LUA_TNUMBER ? lua_tonumber(L, index) : -1;
    if (MSL_UNLIKELY(!(seconds >= 0))) {
        raise_mismatch(L, vm, index, call_name, "given a number of seconds, 0 or more");
    }
    return msl_to_nanoseconds(seconds);
}

const char *msl_check_string(lua_State *L, msl_vm *vm, int index, const char *call_name,
                             size_t *size) {
    if (lua_type(L, index) != LUA_TSTRING) raise_mismatch(L, vm, index, call_name, "a string");
    return lua_tolstring(L, index, size);
}

static int raise_usage_error(lua_State *L) {
    return msl_raise_usage_error(L, msl_get_vm(L), "%s", luaL_checkstring(L, 1));
}

/* throw(error) raises an error object with the position of the user's code. */
static int throw_object(lua_State *L) {
    lua_settop(L, 1);
    return msl_throw(L, msl_get_vm(L));
}

const luaL_Reg msl_error_functions[] = {
    {"throw", throw_object}, {"raise_usage_error", raise_usage_error}, {nullptr, nullptr}};
