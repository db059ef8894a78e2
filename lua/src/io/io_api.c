/* The Lua functions behind moonstage.io. A handle is a table with the core's handle in its field
 * `id`, so it is encoded like any other object. The codec's object hooks transfer its ownership. */
#include "io/io_api.h"

#include "actor/ask.h"
#include "codec/encode.h"
#include "moonstage/io_engine.h"
#include "vm/errors.h"
#include "vm/wait.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

enum {
    MAX_IMMEDIATE_CALLS_PER_TURN = 64,
    DEFAULT_MAX_LINE_BYTES = 1 << 20,
    DEFAULT_MAX_READ_BYTES = 64 << 20
};
constexpr double MAX_EXACT_INTEGER = 9007199254740992.0;

/* Returns the handle in `field` of the table at `index`, or 0. */
static ms_handle get_handle_field(lua_State *L, int index, const char *field) {
    lua_pushstring(L, field);
    double id = msl_rawget(L, index) == LUA_TNUMBER ? lua_tonumber(L, -1) : 0;
    lua_pop(L, 1);
    return id > 0 && id < MAX_EXACT_INTEGER ? (ms_handle)id : 0;
}

/* Returns the handle of the object at `index`, or 0 if it has none or the handle is shared. */
static ms_handle get_transferable_handle(lua_State *L, const msl_vm *vm, int index) {
    if (!vm->domain || !lua_istable(L, index) || !luaL_getmetafield(L, index, "__io")) return 0;
    lua_pushliteral(L, "shared");
    bool shared = msl_rawget(L, index) != LUA_TNIL;
    lua_pop(L, 2);
    return shared ? 0 : get_handle_field(L, index, "id");
}

void msl_io_offer_handle(lua_State *L, msl_vm *vm, int index) {
    ms_handle handle = get_transferable_handle(L, vm, index);
    if (handle) ms_io_offer(vm->domain, handle);
}

void msl_io_claim_handle(lua_State *L, msl_vm *vm, int index) {
    ms_handle handle = get_transferable_handle(L, vm, index);
    if (handle) ms_io_claim(vm->domain, handle, false);
}

static ms_handle check_handle(lua_State *L, msl_vm *vm, const char *call_name) {
    ms_handle handle = lua_istable(L, 1) ? get_handle_field(L, 1, "id") : 0;
    if (MSL_UNLIKELY(!handle)) {
        msl_raise_usage_error(L, vm,
                              "%s: expected a handle of moonstage.io, got %s; call it with a colon",
                              call_name, luaL_typename(L, 1));
    }
    return handle;
}

static msl_vm *begin_call(lua_State *L, const char *call_name) {
    msl_vm *vm = msl_check_actor(L, call_name);
    msl_check_can_wait(L, vm, call_name);
    vm->fiber->timeout = MS_FOREVER;
    return vm;
}

static void set_timeout(lua_State *L, msl_vm *vm, int index, const char *call_name) {
    if (!lua_isnoneornil(L, index))
        vm->fiber->timeout = msl_check_duration(L, vm, index, call_name);
}

static size_t check_size(lua_State *L, msl_vm *vm, int index, const char *call_name,
                         const char *argument_name) {
    double size = lua_type(L, index) == LUA_TNUMBER ? lua_tonumber(L, index) : -1;
    if (MSL_UNLIKELY(!(size >= 1 && size <= INT32_MAX) || size != (double)(size_t)size)) {
        msl_raise_usage_error(L, vm, "%s: the %s must be a whole number from 1 to %d, got %s",
                              call_name, argument_name, INT32_MAX,
                              lua_type(L, index) == LUA_TNUMBER ? lua_tostring(L, index)
                                                                : luaL_typename(L, index));
    }
    return (size_t)size;
}

/* Rejects a zero byte, at which the operating system would truncate the string. */
static const char *check_c_string(lua_State *L, msl_vm *vm, int index, const char *call_name) {
    size_t size;
    const char *text = msl_check_string(L, vm, index, call_name, &size);
    if (strlen(text) != size)
        msl_raise_usage_error(L, vm, "%s cannot contain a zero byte", call_name);
    return text;
}

static int collect_result(lua_State *L, msl_vm *vm) {
    ms_io_settle(vm->domain, vm->fiber->request, vm->fiber->timeout);
    return msl_collect_reply(L, vm);
}

static int await_result(lua_State *L, msl_vm *vm, const char *call_name, int status) {
    if (MSL_UNLIKELY(status == MS_ELIMIT)) {
        return msl_raise_usage_error(
            L, vm, "%s: cannot create the I/O loop's threads or file descriptors: %s", call_name,
            uv_strerror(-errno));
    }
    if (MSL_UNLIKELY(status < 0)) return msl_throw_status(L, vm, call_name, status, 0);
    status =
        ms_wait_reply(vm->domain, vm->fiber->request, ms_deadline(vm->domain, vm->fiber->timeout));
    /* If the peer is fast, no call waits. Yield periodically, so that the VM's other actors can
     * run. */
    if (status == MS_OK && ++vm->immediate_io_count % MAX_IMMEDIATE_CALLS_PER_TURN == 0) {
        status = ms_wait_turn(vm->domain);
    }
    return msl_complete_call(L, vm, msl_continue_with(L, vm, status, collect_result));
}

static int start_read(lua_State *L, msl_vm *vm, const char *call_name, ms_handle handle,
                      ms_io_want mode) {
    return await_result(L, vm, call_name,
                        ms_io_take(vm->domain, handle, mode, &vm->fiber->request));
}

/* (stream, count, seconds) */
static int read_some(lua_State *L) {
    const char *call_name = "stream:read";
    msl_vm *vm = begin_call(L, call_name);
    ms_handle handle = check_handle(L, vm, call_name);
    ms_io_want mode = {MS_IO_SOME, 0};
    if (!lua_isnoneornil(L, 2))
        mode = (ms_io_want){MS_IO_COUNT, check_size(L, vm, 2, call_name, "count")};
    set_timeout(L, vm, 3, call_name);
    return start_read(L, vm, call_name, handle, mode);
}

static size_t check_limit(lua_State *L, msl_vm *vm, int index, const char *call_name,
                          ms_io_unit unit) {
    if (!lua_isnoneornil(L, index)) return check_size(L, vm, index, call_name, "limit");
    return unit == MS_IO_LINE ? DEFAULT_MAX_LINE_BYTES : DEFAULT_MAX_READ_BYTES;
}

/* (handle, seconds, limit) */
static int read_unit(lua_State *L, const char *call_name, ms_io_unit unit) {
    msl_vm *vm = begin_call(L, call_name);
    ms_handle handle = check_handle(L, vm, call_name);
    set_timeout(L, vm, 2, call_name);
    return start_read(L, vm, call_name, handle,
                      (ms_io_want){unit, check_limit(L, vm, 3, call_name, unit)});
}

static int read_line(lua_State *L) { return read_unit(L, "stream:read_line", MS_IO_LINE); }
static int read_all(lua_State *L) { return read_unit(L, "stream:read_all", MS_IO_ALL); }
static int accept_one(lua_State *L) { return read_unit(L, "server:accept", MS_IO_SOME); }

/* (server, tag) Later sends the caller a message: `tag`, then true and the results of accept, or
 * false and an error. */
static int request_connection(lua_State *L) {
    const char *call_name = "server:serve";
    msl_vm *vm = msl_check_actor(L, call_name);
    ms_handle handle = check_handle(L, vm, call_name);
    ms_msg *prefix = msl_pack(L, vm, 2, (msl_call_description){call_name, "argument", 1});
    ms_token request;
    int status = ms_io_take(vm->domain, handle, (ms_io_want){}, &request);
    if (status < 0) {
        ms_msg_free(vm->domain, prefix);
    } else {
        status = ms_pipe(vm->domain, request, prefix, MS_FOREVER);
    }
    return status < 0 ? msl_throw_status(L, vm, call_name, status, 0) : 0;
}

static int wait_for_exit(lua_State *L) { return read_unit(L, "process:wait", MS_IO_SOME); }

static int write_data(lua_State *L) {
    const char *call_name = "stream:write";
    msl_vm *vm = begin_call(L, call_name);
    ms_handle handle = check_handle(L, vm, call_name);
    size_t size;
    const char *data = msl_check_string(L, vm, 2, "stream:write: the data", &size);
    set_timeout(L, vm, 3, call_name);
    return await_result(L, vm, call_name,
                        ms_io_write(vm->domain, handle, data, size, &vm->fiber->request));
}

static int call_with_handle(lua_State *L, const char *call_name,
                            int (*start)(ms_domain *, ms_handle, ms_token *)) {
    msl_vm *vm = begin_call(L, call_name);
    return await_result(L, vm, call_name,
                        start(vm->domain, check_handle(L, vm, call_name), &vm->fiber->request));
}

static int close_write(lua_State *L) {
    return call_with_handle(L, "stream:close_write", ms_io_close_write);
}
static int sync_file(lua_State *L) { return call_with_handle(L, "file:sync", ms_io_sync); }

/* (handle, unit, size, window, tag, end tag, context) */
static int start_delivery(lua_State *L) {
    const char *call_name = "deliver";
    msl_vm *vm = begin_call(L, call_name);
    ms_handle handle = check_handle(L, vm, call_name);
    ms_io_unit unit = (ms_io_unit)luaL_checkoption(
        L, 2, nullptr, (const char *[]){"chunk", "count", "line", nullptr});
    ms_io_delivery delivery = {{unit, check_limit(L, vm, 3, call_name, unit)},
                               (unsigned)check_size(L, vm, 4, call_name, "window"),
                               check_c_string(L, vm, 5, "deliver: tag"),
                               check_c_string(L, vm, 6, "deliver: end_tag")};
    ms_msg *context = msl_pack(L, vm, 7, (msl_call_description){call_name, "context", 1});
    return await_result(L, vm, call_name,
                        ms_io_deliver(vm->domain, handle, &delivery, context, &vm->fiber->request));
}

/* (handle) -> nothing, or the name and the description of an error from close(2) */
static int close_handle(lua_State *L) {
    msl_vm *vm = msl_get_vm(L);
    ms_handle handle = check_handle(L, vm, "handle:close");
    int error = vm->domain ? ms_io_close(vm->domain, handle) : 0;
    if (!error) return 0;
    ms_io_error_text text = ms_io_describe_error(error);
    lua_pushstring(L, text.name);
    lua_pushstring(L, text.description);
    return 2;
}

static int reset_connection(lua_State *L) {
    msl_vm *vm = msl_get_vm(L);
    ms_handle handle = check_handle(L, vm, "stream:reset");
    if (vm->domain) ms_io_reset(vm->domain, handle);
    return 0;
}

static int acquire_handle(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "handle:own");
    lua_pushboolean(L, ms_io_claim(vm->domain, check_handle(L, vm, "handle:own"), true));
    return 1;
}

static int keep_handles(lua_State *L) {
    ms_io_keep(msl_check_actor(L, "server:serve")->domain);
    return 0;
}

static int is_numeric(lua_State *L) {
    lua_pushboolean(L, ms_io_is_numeric(check_c_string(L, msl_get_vm(L), 1, "a host")));
    return 1;
}

/* text -> host, port as a string of digits; or nothing if the syntax is invalid. */
static int split_address(lua_State *L) {
    size_t size;
    const char *text = msl_check_string(L, msl_get_vm(L), 1, "an address", &size);
    ms_address_parts parts;
    if (!ms_io_split_address(text, size, &parts)) return 0;
    lua_pushlstring(L, parts.host, parts.host_size);
    lua_pushlstring(L, parts.port, parts.port_size);
    return 2;
}

static int resolve_host(lua_State *L) {
    const char *call_name = "io.resolve";
    msl_vm *vm = begin_call(L, call_name);
    const char *host = check_c_string(L, vm, 1, "io.resolve: the host");
    set_timeout(L, vm, 2, call_name);
    return await_result(L, vm, call_name, ms_io_resolve(vm->domain, host, &vm->fiber->request));
}

/* (host, port, seconds) */
static int open_socket(lua_State *L, const char *call_name,
                       int (*start)(ms_domain *, const char *, uint16_t, ms_token *)) {
    msl_vm *vm = begin_call(L, call_name);
    const char *host = check_c_string(L, vm, 1, "a host");
    uint16_t port = (uint16_t)luaL_checkinteger(L, 2);
    set_timeout(L, vm, 3, call_name);
    return await_result(L, vm, call_name, start(vm->domain, host, port, &vm->fiber->request));
}

static int listen_on(lua_State *L) { return open_socket(L, "io.listen", ms_io_listen); }
static int connect_to(lua_State *L) { return open_socket(L, "io.connect", ms_io_connect); }

static int open_file(lua_State *L) {
    static const char *const modes[] = {"r", "w", "a", "x", "r+", "w+", "a+", nullptr};
    static const int flags[] = {O_RDONLY,
                                O_WRONLY | O_CREAT | O_TRUNC,
                                O_WRONLY | O_CREAT | O_APPEND,
                                O_WRONLY | O_CREAT | O_EXCL,
                                O_RDWR,
                                O_RDWR | O_CREAT | O_TRUNC,
                                O_RDWR | O_CREAT | O_APPEND};
    msl_vm *vm = begin_call(L, "io.open");
    const char *path = check_c_string(L, vm, 1, "io.open: the path");
    int mode = luaL_checkoption(L, 2, nullptr, modes);
    return await_result(L, vm, "io.open",
                        ms_io_open(vm->domain, path, flags[mode], &vm->fiber->request));
}

static int seek_file(lua_State *L) {
    static const int origins[] = {SEEK_SET, SEEK_CUR, SEEK_END};
    const char *call_name = "file:seek";
    msl_vm *vm = begin_call(L, call_name);
    ms_handle handle = check_handle(L, vm, call_name);
    int whence =
        origins[luaL_checkoption(L, 2, nullptr, (const char *[]){"set", "cur", "end", nullptr})];
    return await_result(
        L, vm, call_name,
        ms_io_seek(vm->domain, handle, whence, luaL_checkinteger(L, 3), &vm->fiber->request));
}

static int open_stdin(lua_State *L) {
    msl_vm *vm = begin_call(L, "io.stdin");
    return await_result(L, vm, "io.stdin", ms_io_stdin(vm->domain, &vm->fiber->request));
}

/* (call name, path, new path) */
static int call_with_path(lua_State *L) {
    static const char *const names[] = {"io.stat",   "io.list",   "io.mkdir",
                                        "io.remove", "io.rename", nullptr};
    ms_path_action action = (ms_path_action)luaL_checkoption(L, 1, nullptr, names);
    const char *call_name = names[action];
    msl_vm *vm = begin_call(L, call_name);
    lua_settop(L, 3);
    const char *argument_name = lua_pushfstring(L, "%s: a path", call_name);
    const char *path = check_c_string(L, vm, 2, argument_name);
    const char *to = action == MS_PATH_RENAME ? check_c_string(L, vm, 3, argument_name) : nullptr;
    return await_result(L, vm, call_name,
                        ms_io_path(vm->domain, action, path, to, &vm->fiber->request));
}

/* [-0, +1] Returns a null-terminated array of the strings in the list at `index`, which keeps them
 * alive. */
static const char **push_string_array(lua_State *L, msl_vm *vm, int index, const char *call_name) {
    luaL_checktype(L, index, LUA_TTABLE);
    int count = (int)lua_rawlen(L, index);
    const char **strings = msl_newuserdata(L, (size_t)(count + 1) * sizeof *strings);
    for (int i = 0; i < count; i++) {
        lua_rawgeti(L, index, i + 1);
        strings[i] = check_c_string(L, vm, lua_gettop(L), call_name);
        lua_pop(L, 1);
    }
    strings[count] = nullptr;
    return strings;
}

/* (arguments, env, cwd, clear_env, group, collect, stdin, stdout, stderr) */
static int spawn_process(lua_State *L) {
    static const char *const kinds[] = {"pipe", "inherit", "null", "stdout", nullptr};
    msl_vm *vm = begin_call(L, "io.spawn");
    lua_settop(L, 9);
    ms_io_command command = {.clear_env = lua_toboolean(L, 4),
                             .group = lua_toboolean(L, 5),
                             .collect = (size_t)luaL_checkinteger(L, 6)};
    command.arguments = push_string_array(L, vm, 1, "an argument of a command");
    command.env = push_string_array(L, vm, 2, "a command's env");
    command.cwd = lua_isnil(L, 3) ? nullptr : check_c_string(L, vm, 3, "a command's cwd");
    luaL_argcheck(L, command.arguments[0], 1, "no program");
    for (int i = 0; i < 3; i++)
        command.stdio[i] = (ms_stdio)luaL_checkoption(L, 7 + i, nullptr, kinds);
    return await_result(L, vm, "io.spawn", ms_io_spawn(vm->domain, &command, &vm->fiber->request));
}

static int send_signal(lua_State *L) {
    const char *call_name = "process:kill";
    msl_vm *vm = begin_call(L, call_name);
    ms_handle handle = check_handle(L, vm, call_name);
    return await_result(
        L, vm, call_name,
        ms_io_signal(vm->domain, handle, luaL_checkstring(L, 2), &vm->fiber->request));
}

static int get_signal_names(lua_State *L) {
    lua_newtable(L);
    for (size_t i = 0; ms_io_signal_name(i); i++) {
        lua_pushboolean(L, true);
        lua_setfield(L, -2, ms_io_signal_name(i));
    }
    return 1;
}

const luaL_Reg msl_io_functions[] = {{"io_read", read_some},
                                     {"io_read_line", read_line},
                                     {"io_read_all", read_all},
                                     {"io_accept", accept_one},
                                     {"io_request_connection", request_connection},
                                     {"io_wait", wait_for_exit},
                                     {"io_write", write_data},
                                     {"io_close_write", close_write},
                                     {"io_sync", sync_file},
                                     {"io_deliver", start_delivery},
                                     {"io_close", close_handle},
                                     {"io_reset", reset_connection},
                                     {"io_own", acquire_handle},
                                     {"io_keep_handles", keep_handles},
                                     {"io_is_numeric", is_numeric},
                                     {"io_split_address", split_address},
                                     {"io_resolve", resolve_host},
                                     {"io_listen", listen_on},
                                     {"io_connect", connect_to},
                                     {"io_open", open_file},
                                     {"io_seek", seek_file},
                                     {"io_stdin", open_stdin},
                                     {"io_path", call_with_path},
                                     {"io_spawn", spawn_process},
                                     {"io_signal", send_signal},
                                     {"io_signal_names", get_signal_names},
                                     {nullptr, nullptr}};
