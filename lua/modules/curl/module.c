/* The Lua module `moonstage.curl`. It is internal: moonstage.http validates users' arguments. */
#include "http.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

#define TRANSFER_METATABLE "moonstage.transfer"
#define MODULE_NAME "moonstage.http"

typedef struct {
    msh_transfer *transfer;
    uint64_t node;
    ms_id owner;
    ms_token cleanup_token;
    msh_events events; /* Stored here while Lua copies them, so that an error does not leak them. */
} transfer_handle;

static const msl_extension *get_extension(lua_State *L) {
    return lua_touserdata(L, lua_upvalueindex(2));
}

/* The cleanup handler that cancels a transfer when its actor ends. `context` is valid because the
 * Lua value removes this handler before it releases its reference. */
static void cancel_transfer(ms_domain *domain, void *context) {
    msh_transfer *transfer = context;
    if (!atomic_load(&transfer->ended) && transfer->extension->loop_enter(domain)) {
        msh_client_wake(transfer);
        msh_client_end(transfer);
        transfer->extension->loop_leave(domain);
    }
}

static void free_events(transfer_handle *handle) {
    free(handle->events.head.data);
    free(handle->events.body.data);
    handle->events = (msh_events){};
}

static int close_transfer(lua_State *L) {
    transfer_handle *handle = luaL_checkudata(L, 1, TRANSFER_METATABLE);
    free_events(handle);
    if (!handle->transfer) return 0;
    ms_domain *domain = get_extension(L)->find_domain(L, handle->node);
    if (domain && get_extension(L)->cancel(domain, handle->cleanup_token))
        cancel_transfer(domain, handle->transfer);
    msh_transfer_unref(handle->transfer);
    handle->transfer = nullptr;
    return 0;
}

/* [-0, +1] */
static const char *get_string_field(lua_State *L, const char *name, size_t *size) {
    lua_getfield(L, 1, name);
    return lua_type(L, -1) == LUA_TSTRING ? lua_tolstring(L, -1, size) : nullptr;
}

static bool get_boolean_field(lua_State *L, const char *name) {
    lua_getfield(L, 1, name);
    bool flag = lua_toboolean(L, -1);
    lua_pop(L, 1);
    return flag;
}

static int64_t get_count_field(lua_State *L, const char *name) {
    lua_getfield(L, 1, name);
    double count = lua_type(L, -1) == LUA_TNUMBER ? lua_tonumber(L, -1) : -1;
    lua_pop(L, 1);
    return count >= 0 && count <= 0x1p53 ? (int64_t)count : -1;
}

/* Reads the request table at index 1. Leaves its strings on the stack, to keep them alive. */
static msh_request read_request(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTABLE);
    size_t body_size = 0, headers_size = 0;
    msh_request request = {.url = get_string_field(L, "url", nullptr),
                           .method = get_string_field(L, "method", nullptr),
                           .headers = get_string_field(L, "header_lines", &headers_size),
                           .body = get_string_field(L, "body", &body_size),
                           .repeatable = get_boolean_field(L, "repeatable"),
                           .compressed = get_boolean_field(L, "compressed"),
                           .connect_timeout_ms = (long)get_count_field(L, "connect_timeout_ms"),
                           .ca_file = get_string_field(L, "ca_file", nullptr),
                           .cert_file = get_string_field(L, "cert_file", nullptr),
                           .key_file = get_string_field(L, "key_file", nullptr),
                           .proxy = get_string_field(L, "proxy", nullptr)};
    request.streams_body = !request.body && get_boolean_field(L, "body");
    request.length = request.body ? (int64_t)body_size : get_count_field(L, "length");
    luaL_argcheck(
        L, request.url && request.method && headers_size && !request.headers[headers_size - 1], 1,
        "expected a request with url, method and header_lines");
    return request;
}

/* Returns an error message, or nullptr on success. */
static const char *register_transfer(lua_State *L, ms_domain *domain, transfer_handle *handle) {
    const msl_extension *extension = get_extension(L);
    ms_system *system = extension->domain_system(domain);
    if (!extension->loop_enter(domain)) return "cannot start the I/O loop";
    const char *error_message = nullptr;
    msh_client *client;
    if (!extension->loop_handle(system)) {
        error_message = "there is no network on a virtual clock";
    } else if (!(client = msh_get_client(extension, system, extension->get_loop_state(L)))) {
        error_message = "not enough memory";
    } else if (extension->add_cleanup_handler(domain, cancel_transfer, handle->transfer,
                                              &handle->cleanup_token) < 0) {
        error_message = "this VM has too many timers and requests in progress";
    } else {
        msh_client_start(client, handle->transfer);
    }
    extension->loop_leave(domain);
    return error_message;
}

/* start(request) -> transfer | nil, error_message */
static int start_transfer(lua_State *L) {
    const msl_extension *extension = get_extension(L);
    ms_domain *domain = extension->check_actor(L, MODULE_NAME);
    extension->check_can_wait(L, MODULE_NAME);
    msh_request request = read_request(L);
    transfer_handle *handle = msl_newuserdata(L, sizeof *handle);
    *handle = (transfer_handle){.node = extension->system_node(extension->domain_system(domain)),
                                .owner = extension->self(domain)};
    luaL_setmetatable(L, TRANSFER_METATABLE);
    handle->transfer = msh_transfer_new(extension, &request);
    const char *error_message = handle->transfer ? register_transfer(L, domain, handle)
                                                 : "libcurl rejected the request's options";
    if (!error_message) return 1;
    lua_pushnil(L);
    lua_pushstring(L, error_message);
    return 2;
}

/* Returns the caller's domain if the caller owns the transfer and it has not ended, else nullptr.
 * */
static ms_domain *get_owner_domain(lua_State *L, const transfer_handle *handle) {
    const msl_extension *extension = get_extension(L);
    ms_domain *domain = extension->check_actor(L, MODULE_NAME);
    bool usable = handle->transfer && extension->find_domain(L, handle->node) &&
                  extension->self(domain) == handle->owner &&
                  !atomic_load(&handle->transfer->ended);
    return usable ? domain : nullptr;
}

static void push_bytes(lua_State *L, const msh_bytes *bytes) {
    lua_pushlstring(L, bytes->size ? bytes->data : "", bytes->size);
}

/* take_events(transfer) -> state, message, body, status, head | "not_owner" */
static int take_events(lua_State *L) {
    transfer_handle *handle = luaL_checkudata(L, 1, TRANSFER_METATABLE);
    ms_domain *domain = get_owner_domain(L, handle);
    if (!domain) {
        lua_pushliteral(L, "not_owner");
        return 1;
    }
    get_extension(L)->check_can_wait(L, MODULE_NAME);
    free_events(handle);
    get_extension(L)->loop_enter(domain);
    msh_transfer_take_events(handle->transfer, &handle->events);
    get_extension(L)->loop_leave(domain);
    lua_pushstring(L, handle->events.state);
    lua_pushstring(L, handle->events.message);
    push_bytes(L, &handle->events.body);
    lua_pushinteger(L, handle->events.status);
    push_bytes(L, &handle->events.head);
    free_events(handle);
    return 5;
}

/* send_body(transfer, string | nil) */
static int send_body(lua_State *L) {
    const transfer_handle *handle = luaL_checkudata(L, 1, TRANSFER_METATABLE);
    size_t size;
    const char *data = luaL_optlstring(L, 2, nullptr, &size);
    ms_domain *domain = get_owner_domain(L, handle);
    if (!domain) return 0;
    get_extension(L)->loop_enter(domain);
    msh_transfer_send_body(handle->transfer, data, size);
    get_extension(L)->loop_leave(domain);
    return 0;
}

/* wait(transfer, seconds): suspends the caller until the transfer has events. A wait without a
 * deadline may never end, so it delays neither a stop nor the end of the script. */
static int wait_for_events(lua_State *L) {
    const msl_extension *extension = get_extension(L);
    const transfer_handle *handle = luaL_checkudata(L, 1, TRANSFER_METATABLE);
    double seconds = luaL_checknumber(L, 2);
    luaL_argcheck(L, seconds >= 0, 2, "expected a non-negative number of seconds");
    ms_domain *domain = get_owner_domain(L, handle);
    if (!domain) return extension->await_reply(L, 0, 0);
    extension->check_can_wait(L, MODULE_NAME);
    ms_reply_to to = {};
    int status = MS_OK;
    extension->loop_enter(domain);
    if (!msh_transfer_has_events(handle->transfer)) {
        status = extension->request_open(domain, isinf(seconds) ? MS_FOR_PEER : MS_FOR_WORK, &to);
        if (status == MS_OK) msh_client_set_waiter(handle->transfer, to);
    }
    extension->loop_leave(domain);
    if (status < 0) return luaL_error(L, MODULE_NAME ": this VM has too many requests in progress");
    return extension->await_reply(L, to.token, seconds);
}

static void push_url_part(lua_State *L, CURLU *url, CURLUPart part_id, unsigned flags) {
    char *part = nullptr;
    curl_url_get(url, part_id, &part, flags);
    lua_pushstring(L, part ? part : "");
    curl_free(part);
}

/* parse_url(url[, relative_reference]) -> url, scheme, host, port | nil, error_message */
static int parse_url(lua_State *L) {
    const char *text = luaL_checkstring(L, 1), *reference = luaL_optstring(L, 2, nullptr);
    CURLU *url = curl_url();
    CURLUcode result = url ? curl_url_set(url, CURLUPART_URL, text, 0) : CURLUE_OUT_OF_MEMORY;
    if (!result && reference) {
        result = curl_url_set(url, CURLUPART_URL, reference, CURLU_URLENCODE | CURLU_ALLOW_SPACE);
    }
    if (result) {
        lua_pushnil(L);
        lua_pushstring(L, curl_url_strerror(result));
    } else {
        push_url_part(L, url, CURLUPART_URL, 0);
        push_url_part(L, url, CURLUPART_SCHEME, 0);
        push_url_part(L, url, CURLUPART_HOST, 0);
        push_url_part(L, url, CURLUPART_PORT, CURLU_DEFAULT_PORT);
    }
    curl_url_cleanup(url);
    return result ? 2 : 4;
}

static void init_libcurl() { curl_global_init(CURL_GLOBAL_DEFAULT); }

/* [-0, +1] Expects the extension table at index 1 and the VM at index 2; both become upvalues. */
static void push_function(lua_State *L, lua_CFunction function) {
    lua_pushvalue(L, 2);
    lua_pushvalue(L, 1);
    lua_pushcclosure(L, function, 2);
}

__attribute__((visibility("default"))) int luaopen_moonstage_curl(lua_State *L) {
    static const luaL_Reg functions[] = {{"start", start_transfer}, {"take_events", take_events},
                                         {"send_body", send_body},  {"wait", wait_for_events},
                                         {"close", close_transfer}, {"parse_url", parse_url}};
    static uv_once_t once = UV_ONCE_INIT;
    lua_settop(L, 0);
    if (luaL_loadstring(L, "return require('moonstage.core').extension()")) return lua_error(L);
    lua_call(L, 0, 2);
    const msl_extension *extension = lua_touserdata(L, 1);
    if (!extension || extension->version != MSL_EXTENSION_VERSION) {
        return luaL_error(L, "moonstage-http was built for another version of moonstage; "
                             "install both from the same release");
    }
    uv_once(&once, init_libcurl);

    luaL_newmetatable(L, TRANSFER_METATABLE);
    push_function(L, close_transfer);
    lua_setfield(L, -2, "__gc");
    lua_pushliteral(L, "an HTTP transfer, which stays with the actor that opened it");
    lua_setfield(L, -2, "__not_sendable");
    lua_newtable(L);
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
        push_function(L, functions[i].func);
        lua_setfield(L, -2, functions[i].name);
    }
    return 1;
}
