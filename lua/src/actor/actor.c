/* The Lua functions that stop, watch and configure actors. */
#include "actor/actor.h"

#include "codec/encode.h"
#include "vm/errors.h"
#include "vm/fiber.h"
#include "vm/host.h"
#include "vm/refs.h"
#include "vm/wait.h"

static int check_status(lua_State *L, msl_vm *vm, const char *call_name, int status) {
    return status < 0 ? msl_throw_status(L, vm, call_name, status, 0) : 0;
}

static int get_self(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "ms.self");
    msl_push_ref(L, vm, ms_self(vm->domain));
    return 1;
}

static int get_parent(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "ms.parent");
    msl_push_ref(L, vm, ms_own_parent(vm->domain));
    return 1;
}

static int stop_self(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "ms.stop");
    if (vm->is_host)
        return msl_raise_usage_error(
            L, vm, "ms.stop: the script cannot stop itself; use ms.shutdown or os.exit");
    lua_settop(L, 1);
    ms_exit(vm->domain, lua_isnil(L, 1)
                            ? nullptr
                            : msl_pack(L, vm, 1, (msl_call_description){"ms.stop", "argument", 1}));
    return 0;
}

static ms_id check_stoppable(lua_State *L, msl_vm *vm, const char *call_name) {
    ms_id id = msl_check_ref(L, vm, 1, call_name);
    ms_system *system = ms_domain_system(vm->domain);
    if (id == ms_lookup(system, 0, "/user", strlen("/user"))) {
        msl_raise_usage_error(L, vm, "%s: the script cannot be stopped; use ms.shutdown or os.exit",
                              call_name);
    }
    return id;
}

static int stop_actor(lua_State *L) {
    msl_vm *vm = msl_check_system(L);
    ms_id id = check_stoppable(L, vm, "ref:stop");
    bool has_timeout = !lua_isnoneornil(L, 2);
    int64_t timeout = has_timeout ? msl_check_duration(L, vm, 2, "ref:stop") : 0;
    ms_stop(vm->domain, id, has_timeout && !timeout ? 1 : timeout);
    return 0;
}

/* drain(ref) */
static int drain_actor(lua_State *L) {
    msl_vm *vm = msl_check_system(L);
    ms_drain(vm->domain, check_stoppable(L, vm, "drain"), 0);
    return 0;
}

static int reserve_start_rank(lua_State *L) {
    msl_pushint(L, ms_reserve_start_rank(ms_domain_system(msl_check_system(L)->domain)));
    return 1;
}

static int is_shutting_down(lua_State *L) {
    lua_pushboolean(L, ms_is_shutting_down(ms_domain_system(msl_check_system(L)->domain)));
    return 1;
}

static int kill_actor(lua_State *L) {
    msl_vm *vm = msl_check_system(L);
    ms_id id = check_stoppable(L, vm, "ref:kill");
    ms_kill(vm->domain, id);
    bool kills_self = !vm->is_host && id == ms_self(vm->domain) && msl_can_yield(vm, L);
    return msl_complete_call(
        L, vm,
        kills_self ? msl_continue_with(L, vm, ms_wait_turn(vm->domain), msl_return_nothing) : 0);
}

static int send_child_command(lua_State *L) {
    static const char *const commands[] = {"suspend", "restart", "stop", nullptr};
    msl_vm *vm = msl_check_actor(L, "send_child_command");
    ms_send_child_command(vm->domain, msl_check_ref(L, vm, 1, "send_child_command"),
                          (ms_child_command)luaL_checkoption(L, 2, nullptr, commands));
    return 0;
}

static int add_stop_hook(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "ms.on_stop");
    if (!lua_isfunction(L, 1))
        return msl_raise_usage_error(L, vm, "ms.on_stop must be given a function, got %s",
                                     luaL_typename(L, 1));
    lua_settop(L, 1);
    if (msl_get_for_actor(L, vm, MSL_STOP_HOOKS) == LUA_TNIL) {
        lua_pop(L, 1);
        lua_createtable(L, 1, 0);
        lua_pushvalue(L, 2);
        msl_set_for_actor(L, vm, MSL_STOP_HOOKS);
    }
    lua_pushvalue(L, 1);
    lua_rawseti(L, 2, (int)lua_rawlen(L, 2) + 1);
    ms_request_cleanup(vm->domain);
    return 0;
}

static int watch_actor(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "ms.watch");
    return check_status(L, vm, "ms.watch",
                        ms_watch(vm->domain, msl_check_ref(L, vm, 1, "ms.watch")));
}

static int unwatch_actor(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "ms.unwatch");
    ms_unwatch(vm->domain, msl_check_ref(L, vm, 1, "ms.unwatch"));
    return 0;
}

static int set_idle_timeout(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "ms.idle");
    int64_t period = lua_toboolean(L, 1) ? msl_check_duration(L, vm, 1, "ms.idle") : 0;
    if (!period && lua_toboolean(L, 1))
        return msl_raise_usage_error(
            L, vm, "ms.idle: the time must be more than 0 seconds; nil turns it off");
    return check_status(L, vm, "ms.idle", ms_idle(vm->domain, period));
}

static int stash_message(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "ms.stash");
    return ms_stash(vm->domain)
               ? 0
               : msl_raise_usage_error(L, vm, "ms.stash: there is no current message");
}

static int report_unhandled(lua_State *L) {
    ms_unhandled(msl_check_actor(L, "unhandled")->domain);
    return 0;
}

static int unstash_messages(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "ms.unstash");
    if (vm->restricted_depth)
        return msl_raise_usage_error(
            L, vm, "ms.unstash: cannot be called from a predicate or a supervise function");
    ms_unstash(vm->domain);
    return 0;
}

static int passivate_self(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "ms.passivate");
    return ms_passivate(vm->domain)
               ? 0
               : msl_raise_usage_error(L, vm,
                                       "ms.passivate: this actor is not a child of ms.entities");
}

static int subscribe_to_topic(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "ms.subscribe");
    size_t size;
    const char *topic = msl_check_string(L, vm, 1, "ms.subscribe: the topic", &size);
    return check_status(L, vm, "ms.subscribe", ms_subscribe(vm->domain, topic, size));
}

static int unsubscribe_from_topic(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "ms.unsubscribe");
    size_t size;
    const char *topic = msl_check_string(L, vm, 1, "ms.unsubscribe: the topic", &size);
    ms_unsubscribe(vm->domain, topic, size);
    return 0;
}

static int get_time(lua_State *L) {
    msl_vm *vm = msl_get_vm(L);
    if (!vm->domain && vm->simulator) msl_host_start(L, vm);
    /* Reading the clock does not start the system, so ms.configure may still follow. */
    int64_t time = vm->domain ? ms_now(ms_domain_system(vm->domain)) : (int64_t)uv_hrtime();
    lua_pushnumber(L, (double)time / MS_SECOND);
    return 1;
}

static int get_random_fraction(lua_State *L) {
    lua_pushnumber(L, (double)(ms_random(msl_check_system(L)->domain) >> 11) * 0x1p-53);
    return 1;
}

const luaL_Reg msl_actor_functions[] = {{"self", get_self},
                                        {"parent", get_parent},
                                        {"stop_self", stop_self},
                                        {"stop", stop_actor},
                                        {"drain", drain_actor},
                                        {"reserve_start_rank", reserve_start_rank},
                                        {"is_shutting_down", is_shutting_down},
                                        {"kill", kill_actor},
                                        {"send_child_command", send_child_command},
                                        {"on_stop", add_stop_hook},
                                        {"watch", watch_actor},
                                        {"unwatch", unwatch_actor},
                                        {"idle", set_idle_timeout},
                                        {"stash", stash_message},
                                        {"unstash", unstash_messages},
                                        {"unhandled", report_unhandled},
                                        {"passivate", passivate_self},
                                        {"subscribe", subscribe_to_topic},
                                        {"unsubscribe", unsubscribe_from_topic},
                                        {"now", get_time},
                                        {"random", get_random_fraction},
                                        {nullptr, nullptr}};
