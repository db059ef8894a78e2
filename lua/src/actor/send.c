/* Sends that expect no reply: tells, forwarding, publishing and timers. */
#include "actor/send.h"

#include "codec/encode.h"
#include "vm/errors.h"
#include "vm/fiber.h"
#include "vm/refs.h"
#include "vm/userdata.h"
#include "vm/wait.h"

static MSL_NOINLINE int complete_send_slow_path(lua_State *L, msl_vm *vm, const char *call_name,
                                                int status, ms_id to) {
    if (status < 0) return msl_throw_status(L, vm, call_name, status, to);
    bool can_wait =
        vm->is_host ? !vm->restricted_depth && !msl_is_in_finalizer(L, vm) : msl_can_yield(vm, L);
    return msl_complete_call(
        L, vm,
        can_wait ? msl_continue_with(L, vm, ms_wait_room(vm->domain), msl_return_nothing) : 0);
}

MSL_INLINE int msl_complete_send(lua_State *L, msl_vm *vm, const char *call_name, int status,
                                 ms_id to) {
    return MSL_LIKELY(status == MS_OK) ? msl_complete_call(L, vm, 0)
                                       : complete_send_slow_path(L, vm, call_name, status, to);
}

static int tell_actor(lua_State *L) {
    msl_vm *vm = msl_check_system(L);
    ms_id to = msl_check_ref(L, vm, 1, "ref:tell");
    ms_msg *msg = msl_pack(L, vm, 2, (msl_call_description){"ref:tell", "argument", 1});
    return msl_complete_send(L, vm, "ref:tell", ms_send(vm->domain, to, msg), to);
}

/* The `tell` method of an entity's handle. It is in C to save a Lua call on Lua 5.4. */
static int tell_entity(lua_State *L) {
    if (MSL_UNLIKELY(!lua_istable(L, 1)))
        return msl_raise_usage_error(L, msl_get_vm(L),
                                     "tell: expected an entity's handle; call it with a colon");
    lua_getfield(L, 1, "router");
    lua_getfield(L, 1, "id");
    lua_replace(L, 1);
    lua_insert(L, 1);
    return tell_actor(L);
}

/* after_tell(ref, status) completes a tell of LuaJIT's fast path whose status was not MS_OK. */
static int complete_tell(lua_State *L) {
    msl_vm *vm = msl_check_system(L);
    return msl_complete_send(L, vm, "ref:tell", (int)luaL_checkinteger(L, 2),
                             msl_check_ref(L, vm, 1, "ref:tell"));
}

static int tell_direct(lua_State *L) {
    msl_vm *vm = msl_check_system(L);
    ms_id to = msl_check_ref(L, vm, 1, "tell_direct");
    int status = ms_send_direct(
        vm->domain, to, msl_pack(L, vm, 2, (msl_call_description){"ref:tell", "argument", 1}));
    return status < 0 ? msl_throw_status(L, vm, "ref:tell", status, to) : 0;
}

static int forward_message(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "ms.forward");
    ms_id to = msl_check_ref(L, vm, 1, "ms.forward");
    ms_msg *msg = msl_pack(L, vm, 2, (msl_call_description){"ms.forward", "argument", 2});
    return msl_complete_send(L, vm, "ms.forward", ms_forward(vm->domain, to, msg), to);
}

static int publish_message(lua_State *L) {
    msl_vm *vm = msl_check_system(L);
    msl_check_string(L, vm, 1, "ms.publish: the topic", nullptr);
    ms_msg *msg = msl_pack(L, vm, 1, (msl_call_description){"ms.publish", "argument", 1});
    return msl_complete_send(L, vm, "ms.publish", ms_publish(vm->domain, msg), 0);
}

static int start_timer(lua_State *L, const char *call_name, bool repeats) {
    msl_vm *vm = msl_check_actor(L, call_name);
    int64_t delay = msl_check_duration(L, vm, 1, call_name);
    if (repeats && !delay)
        return msl_raise_usage_error(L, vm, "ms.every: the period must be more than 0 seconds");
    ms_token token;
    ms_msg *msg = msl_pack(L, vm, 2, (msl_call_description){call_name, "argument", 2});
    int status = ms_timer_start(vm->domain, delay, repeats ? delay : 0, msg, &token);
    if (status != MS_OK) return msl_throw_status(L, vm, call_name, status, 0);
    *(msl_resource_handle *)msl_new_userdata(L, vm, sizeof(msl_resource_handle), MSL_TIMER_META) =
        (msl_resource_handle){.node = vm->node, .token = token};
    return 1;
}

static int start_single_timer(lua_State *L) { return start_timer(L, "ms.after", false); }

static int start_periodic_timer(lua_State *L) { return start_timer(L, "ms.every", true); }

static int cancel_timer(lua_State *L) {
    msl_vm *vm = msl_get_vm(L);
    const msl_resource_handle *timer = msl_test_userdata(L, vm, 1, MSL_TIMER_META);
    if (!timer)
        return msl_raise_usage_error(L, vm, "timer:cancel: expected a timer; call it with a colon");
    lua_pushboolean(L,
                    vm->domain && timer->node == vm->node && ms_cancel(vm->domain, timer->token));
    return 1;
}

const luaL_Reg msl_send_functions[] = {
    {"tell", tell_actor},          {"tell_entity", tell_entity},
    {"after_tell", complete_tell}, {"tell_direct", tell_direct},
    {"forward", forward_message},  {"publish", publish_message},
    {"after", start_single_timer}, {"every", start_periodic_timer},
    {"cancel", cancel_timer},      {nullptr, nullptr}};
