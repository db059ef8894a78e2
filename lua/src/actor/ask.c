/* Asks, futures and deferred replies. */
#include "actor/ask.h"

#include "actor/failure.h"
#include "codec/decode.h"
#include "codec/encode.h"
#include "vm/errors.h"
#include "vm/exit.h"
#include "vm/fiber.h"
#include "vm/refs.h"
#include "vm/userdata.h"
#include "vm/wait.h"

enum { FUTURES_PER_GC_STEP = 64, GC_STEP_KB = 64 };

/* Pushes the results or raises the error. `owned` is freed either way. */
static int push_reply(lua_State *L, msl_vm *vm, const ms_msg *reply, ms_msg *owned) {
    if (!reply) return msl_throw_status(L, vm, "ref:ask", MS_ENOMEM, 0);
    bool failed = ms_msg_status(reply) != MS_OK;
    int count = msl_unpack_owned(L, vm, reply, owned);
    return MSL_UNLIKELY(failed) ? msl_throw(L, vm) : count;
}

int msl_collect_reply(lua_State *L, msl_vm *vm) {
    ms_msg *reply = ms_request_end(vm->domain, vm->fiber->request, vm->fiber->timeout);
    return push_reply(L, vm, reply, reply);
}

static int reject_self_ask(lua_State *L, msl_vm *vm) {
    msl_push_path(L, vm, ms_self(vm->domain));
    return msl_throw_new(
        L, vm, MS_EDEADLOCK,
        lua_pushfstring(L, "%s asks itself, and cannot reply while it waits", lua_tostring(L, -1)));
}

static MSL_INLINE int await_reply(lua_State *L, msl_vm *vm, ms_token request, int64_t timeout,
                                  msl_continuation continuation) {
    vm->fiber->request = request;
    vm->fiber->timeout = timeout;
    int status = ms_wait_reply(vm->domain, request, ms_deadline(vm->domain, timeout));
    if (MSL_UNLIKELY(status == MS_EDEADLOCK)) return reject_self_ask(L, vm);
    return msl_complete_call(L, vm, msl_continue_with(L, vm, status, continuation));
}

static MSL_INLINE int send_ask(lua_State *L, msl_vm *vm, const char *call_name, int first,
                               int64_t timeout) {
    ms_id to = msl_check_ref(L, vm, 1, call_name);
    msl_check_can_wait(L, vm, call_name);
    if (MSL_UNLIKELY(to == ms_self(vm->domain))) return reject_self_ask(L, vm);
    ms_token request;
    int status = ms_request(
        vm->domain, to,
        msl_pack(L, vm, first, (msl_call_description){call_name, "argument", first - 1}), &request);
    if (MSL_UNLIKELY(status < 0)) return msl_throw_status(L, vm, call_name, status, to);
    if (vm->is_host) msl_park_if_exiting(vm);
    return await_reply(L, vm, request, timeout, msl_collect_reply);
}

static int ask_with_default_timeout(lua_State *L) {
    return send_ask(L, msl_check_actor(L, "ref:ask"), "ref:ask", 2, MSL_DEFAULT_ASK_TIMEOUT);
}

static int ask_within(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "ref:ask_within");
    msl_check_ref(L, vm, 1, "ref:ask_within");
    return send_ask(L, vm, "ref:ask_within", 3, msl_check_duration(L, vm, 2, "ref:ask_within"));
}

static int push_future(lua_State *L, msl_vm *vm) {
    *(msl_resource_handle *)msl_new_userdata(L, vm, sizeof(msl_resource_handle), MSL_FUTURE_META) =
        (msl_resource_handle){.node = vm->node, .token = vm->fiber->request};
    return 1;
}

static int ask_async(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "ref:ask_async");
    ms_id to = msl_check_ref(L, vm, 1, "ref:ask_async");
    /* The collector does not count the replies that unreachable futures hold, so it gets extra
     * steps. */
    if (++vm->future_count % FUTURES_PER_GC_STEP == 0) lua_gc(L, LUA_GCSTEP, GC_STEP_KB);
    ms_msg *msg = msl_pack(L, vm, 2, (msl_call_description){"ref:ask_async", "argument", 1});
    int status = ms_request(vm->domain, to, msg, &vm->fiber->request);
    if (status < 0) return msl_throw_status(L, vm, "ref:ask_async", status, to);
    bool has_backpressure =
        status == MS_SLOW && (vm->is_host ? !vm->restricted_depth : msl_can_yield(vm, L));
    return msl_complete_call(
        L, vm,
        msl_continue_with(L, vm, has_backpressure ? ms_wait_room(vm->domain) : MS_OK, push_future));
}

/* request_barrier(ref) returns a future with no results; see ms_request_barrier. */
static int request_barrier(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "request_barrier");
    ms_id to = msl_check_ref(L, vm, 1, "request_barrier");
    int status = ms_request_barrier(vm->domain, to, &vm->fiber->request);
    return status < 0 ? msl_throw_status(L, vm, "request_barrier", status, to) : push_future(L, vm);
}

static msl_resource_handle *check_future(lua_State *L, msl_vm *vm, const char *call_name,
                                         const ms_msg **reply) {
    msl_resource_handle *future = msl_test_userdata(L, vm, 1, MSL_FUTURE_META);
    if (!future)
        msl_raise_usage_error(L, vm, "%s: expected a future, got %s", call_name,
                              luaL_typename(L, 1));
    if (!future || future->node != vm->node ||
        ms_request_peek(vm->domain, future->token, reply) < 0) {
        msl_raise_usage_error(
            L, vm,
            "%s: this future was piped already, is from before a restart, or is another actor's",
            call_name);
    }
    return future;
}

/* A future keeps its reply, so it can be awaited again, also after a timeout. */
static int collect_future(lua_State *L, msl_vm *vm) {
    const ms_msg *reply = nullptr;
    if (ms_request_peek(vm->domain, vm->fiber->request, &reply) == MS_OK)
        return push_reply(L, vm, reply, nullptr);
    ms_msg *timeout_error =
        ms_request_get_timeout_error(vm->domain, vm->fiber->request, vm->fiber->timeout);
    return push_reply(L, vm, timeout_error, timeout_error);
}

static int64_t check_optional_timeout(lua_State *L, msl_vm *vm, const msl_resource_handle *future,
                                      int index, const char *call_name) {
    if (!lua_isnoneornil(L, index)) return msl_check_duration(L, vm, index, call_name);
    return future->has_no_default_timeout ? MS_FOREVER : MSL_DEFAULT_ASK_TIMEOUT;
}

/* disable_default_timeout(future) returns the future. It is for work of unbounded duration, such as
 * a stream. */
static int disable_default_timeout(lua_State *L) {
    const ms_msg *reply;
    check_future(L, msl_check_actor(L, "disable_default_timeout"), "disable_default_timeout",
                 &reply)
        ->has_no_default_timeout = true;
    lua_settop(L, 1);
    return 1;
}

static int await_future(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "future:await");
    const ms_msg *reply;
    const msl_resource_handle *future = check_future(L, vm, "future:await", &reply);
    int64_t timeout = check_optional_timeout(L, vm, future, 2, "future:await");
    msl_check_can_wait(L, vm, "future:await");
    if (timeout) return await_reply(L, vm, future->token, timeout, collect_future);
    vm->fiber->request = future->token;
    vm->fiber->timeout = 0;
    return msl_complete_call(L, vm, collect_future(L, vm));
}

static int pipe_future(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "future:pipe");
    const ms_msg *reply;
    msl_resource_handle *future = check_future(L, vm, "future:pipe", &reply);
    msl_check_string(L, vm, 2, "future:pipe: the tag", nullptr);
    int64_t timeout = check_optional_timeout(L, vm, future, 3, "future:pipe");
    lua_settop(L, 2);
    ms_pipe(vm->domain, future->token,
            msl_pack(L, vm, 2, (msl_call_description){"future:pipe", "argument", 1}), timeout);
    future->token = 0;
    return 0;
}

static int finalize_future(lua_State *L) {
    msl_vm *vm = msl_get_vm(L);
    const msl_resource_handle *future = msl_test_userdata(L, vm, 1, MSL_FUTURE_META);
    if (future && vm->domain && future->node == vm->node) ms_cancel(vm->domain, future->token);
    return 0;
}

static int is_future(lua_State *L) {
    lua_pushboolean(L, msl_test_userdata(L, msl_get_vm(L), 1, MSL_FUTURE_META) != nullptr);
    return 1;
}

static int defer_reply(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "ms.defer");
    msl_reply_handle *handle = msl_new_userdata(L, vm, sizeof *handle, MSL_REPLY_META);
    handle->node = vm->node;
    handle->to = ms_defer(vm->domain, &handle->deferred_reply);
    return 1;
}

static msl_reply_handle *check_handle(lua_State *L, msl_vm *vm, const char *call_name) {
    msl_reply_handle *handle = msl_test_userdata(L, vm, 1, MSL_REPLY_META);
    if (!handle)
        msl_raise_usage_error(L, vm, "%s: expected the result of ms.defer(); call it with a colon",
                              call_name);
    return handle;
}

static int send_deferred_reply(msl_vm *vm, const msl_reply_handle *handle, int status,
                               ms_msg *msg) {
    bool is_local = handle->node == vm->node;
    if (is_local) ms_cancel(vm->domain, handle->deferred_reply);
    ms_id caller =
        is_local ? handle->to.asker : ms_resolve(vm->domain, handle->node, handle->to.asker);
    ms_reply_later(vm->domain, (ms_reply_to){caller, handle->to.token}, status, msg);
    return 0;
}

static int reply_with_values(lua_State *L) {
    msl_vm *vm = msl_check_system(L);
    const msl_reply_handle *handle = check_handle(L, vm, "handle:reply");
    return send_deferred_reply(
        vm, handle, MS_OK,
        msl_pack(L, vm, 2, (msl_call_description){"handle:reply", "argument", 1}));
}

static int reply_with_error(lua_State *L) {
    msl_vm *vm = msl_check_system(L);
    const msl_reply_handle *handle = check_handle(L, vm, "handle:fail");
    lua_settop(L, 2);
    bool is_error = lua_istable(L, 2) && lua_getmetatable(L, 2);
    msl_push_slot(L, vm, MSL_ERROR_META);
    is_error = is_error && lua_rawequal(L, -1, -2);
    lua_settop(L, 2);
    ms_msg *error = is_error
                        ? msl_pack(L, vm, 2, (msl_call_description){"handle:fail", "argument", 1})
                        : msl_pack_failure(L, vm, L);
    return send_deferred_reply(vm, handle, MS_EFAILED, error);
}

static int finalize_handle(lua_State *L) {
    msl_vm *vm = msl_get_vm(L);
    const msl_reply_handle *handle = msl_test_userdata(L, vm, 1, MSL_REPLY_META);
    if (handle && vm->domain && handle->node == vm->node)
        ms_deferred_reply_abandon(vm->domain, handle->deferred_reply);
    return 0;
}

static int is_ask(lua_State *L) {
    lua_pushboolean(L, ms_has_pending_reply(msl_check_actor(L, "is_ask")->domain));
    return 1;
}

const luaL_Reg msl_ask_functions[] = {{"ask", ask_with_default_timeout},
                                      {"ask_within", ask_within},
                                      {"ask_async", ask_async},
                                      {"request_barrier", request_barrier},
                                      {"await", await_future},
                                      {"pipe", pipe_future},
                                      {"drop_future", finalize_future},
                                      {"is_future", is_future},
                                      {"disable_default_timeout", disable_default_timeout},
                                      {"defer", defer_reply},
                                      {"reply", reply_with_values},
                                      {"fail", reply_with_error},
                                      {"is_ask", is_ask},
                                      {"drop_handle", finalize_handle},
                                      {nullptr, nullptr}};
