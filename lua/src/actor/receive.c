/* Selective receive. The filter is at stack index 1 in every step: a tag, a handler table, or nil
 * for any message. */
#include "actor/receive.h"

#include "actor/failure.h"
#include "actor/handlers.h"
#include "codec/decode.h"
#include "codec/encode.h"
#include "vm/errors.h"
#include "vm/fiber.h"
#include "vm/wait.h"

/* Lua 5.4 unwinds nested protected calls in quadratic time, which nothing can interrupt. */
enum { MAX_OPEN_HANDLERS = 1000 };

static void select_handled_tags(lua_State *L, ms_domain *domain) {
    int top = lua_gettop(L);
    lua_rawgeti(L, 1, MSL_HANDLERS_TAKE_ANY_TAG);
    if (lua_toboolean(L, -1)) {
        ms_scan_all(domain);
    } else {
        /* A compiled handler table has the set of its tags. In a plain one, they are the keys. */
        if (msl_rawgeti(L, 1, MSL_HANDLERS_CASE_TAGS) != LUA_TTABLE) lua_pushvalue(L, 1);
        for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
            size_t size;
            const char *tag =
                lua_type(L, -2) == LUA_TSTRING ? lua_tolstring(L, -2, &size) : nullptr;
            if (tag) ms_scan_tag(domain, tag, size);
        }
    }
    lua_settop(L, top);
}

/* The next two functions push their results and return the count, or return -1 if no message
 * matches. */
static int receive_for_handler(lua_State *L, msl_vm *vm, bool rescan) {
    if (rescan && ms_scan_has_saved_messages(vm->domain)) select_handled_tags(L, vm->domain);
    for (const ms_msg *msg; (msg = ms_scan_next(vm->domain));) {
        int count = msl_push_handler(L, vm, 1, 0, msg);
        if (count < 0) continue;
        ms_scan_take(vm->domain, true);
        msl_adjust_open_handlers(vm, 1);
        return count + 1;
    }
    return -1;
}

static MSL_INLINE int receive_tagged(lua_State *L, msl_vm *vm, bool rescan) {
    size_t size;
    const char *tag = lua_tolstring(L, 1, &size);
    if (rescan && ms_scan_has_saved_messages(vm->domain)) {
        if (tag) ms_scan_tag(vm->domain, tag, size);
        if (!tag) ms_scan_all(vm->domain);
    }
    for (const ms_msg *msg; (msg = ms_scan_next(vm->domain));) {
        ms_reader values = ms_msg_reader(msg);
        ms_value first;
        if (tag && !(ms_read(&values, &first) && first.type == MS_STRING &&
                     first.as.string.size == size && !memcmp(first.as.string.data, tag, size))) {
            continue;
        }
        ms_scan_take(vm->domain, false);
        return msl_unpack(L, vm, values);
    }
    return -1;
}

static int continue_receive(lua_State *L, msl_vm *vm);

static MSL_INLINE int try_receive(lua_State *L, msl_vm *vm, bool rescan, bool has_timed_out) {
    ms_scan_begin(vm->domain);
    int results =
        lua_istable(L, 1) ? receive_for_handler(L, vm, rescan) : receive_tagged(L, vm, rescan);
    if (results >= 0) return results;
    if (has_timed_out) {
        lua_pushnil(L);
        lua_pushliteral(L, "timeout");
        return 2;
    }
    return msl_continue_with(L, vm, ms_wait_message(vm->domain, vm->fiber->deadline),
                             continue_receive);
}

static int continue_receive(lua_State *L, msl_vm *vm) {
    return try_receive(L, vm, false, ms_wait_expired(vm->domain));
}

static int start_receive(lua_State *L, msl_vm *vm) {
    return try_receive(L, vm, true, !vm->fiber->timeout);
}

/* receive(filter, seconds). For a handler table, it returns the handler and its arguments. */
static int receive_message(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "ms.receive");
    int64_t timeout =
        lua_isnoneornil(L, 2) ? MS_FOREVER : msl_check_duration(L, vm, 2, "ms.receive");
    msl_check_can_wait(L, vm, "ms.receive");
    if (MSL_UNLIKELY(vm->fiber->open_handlers >= MAX_OPEN_HANDLERS) && lua_istable(L, 1)) {
        return msl_raise_usage_error(
            L, vm,
            "ms.receive: stack overflow, inside %d handlers of ms.receive; "
            "receive in a loop, not from the last handler",
            MAX_OPEN_HANDLERS);
    }
    lua_settop(L, 1);
    vm->fiber->timeout = timeout;
    vm->fiber->deadline = timeout ? ms_deadline(vm->domain, timeout) : 0;
    int status = MSL_UNLIKELY(ms_turn_is_over(vm->domain)) ? ms_wait_turn(vm->domain) : MS_OK;
    return msl_complete_call(L, vm, msl_continue_with(L, vm, status, start_receive));
}

static int get_handler_table(lua_State *L) {
    lua_settop(L, 1);
    msl_push_handler_table(L, msl_get_vm(L), 1, "ms.receive");
    return 1;
}

/* Takes the results of the xpcall of a received handler. Replies if the message is an ask, and then
 * returns the handler's results or raises its error. */
static int finish_handler(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "ms.receive");
    bool succeeded = lua_toboolean(L, 1);
    msl_adjust_open_handlers(vm, -1);
    if (succeeded && ms_has_pending_reply(vm->domain)) {
        ms_msg *reply = msl_try_pack(L, vm, 2, (msl_call_description){"the reply", "result", 1});
        if (reply) ms_reply(vm->domain, MS_OK, reply);
        succeeded = reply != nullptr;
    }
    if (!succeeded && ms_has_pending_reply(vm->domain))
        ms_reply(vm->domain, MS_EFAILED, msl_pack_failure(L, vm, nullptr));
    ms_scan_finish(vm->domain);
    if (succeeded) return lua_gettop(L) - 1;
    vm->rethrowing = true;
    return lua_error(L);
}

const luaL_Reg msl_receive_functions[] = {{"receive", receive_message},
                                          {"get_handler_table", get_handler_table},
                                          {"finish_handler", finish_handler},
                                          {nullptr, nullptr}};
