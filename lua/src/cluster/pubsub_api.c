/* The Lua functions for cluster-wide topics. cluster/replication/pubsub.lua validates the
 * arguments. */
#include "cluster/pubsub_api.h"

#include "actor/send.h"
#include "codec/encode.h"
#include "vm/errors.h"
#include "vm/refs.h"

static int topic_subscribe(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "ms.cluster.subscribe");
    size_t size;
    const char *topic = luaL_checklstring(L, 1, &size);
    int status = ms_topic_subscribe(vm->domain, topic, size);
    return status < 0 ? msl_throw_status(L, vm, "ms.cluster.subscribe", status, 0) : 0;
}

static int topic_unsubscribe(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "ms.cluster.unsubscribe");
    size_t size;
    const char *topic = luaL_checklstring(L, 1, &size);
    ms_topic_unsubscribe(vm->domain, topic, size);
    return 0;
}

static int topic_publish(lua_State *L) {
    msl_vm *vm = msl_check_system(L);
    ms_msg *msg = msl_pack(L, vm, 1, (msl_call_description){"ms.cluster.publish", "argument", 1});
    return msl_complete_send(L, vm, "ms.cluster.publish", ms_topic_publish(vm->domain, msg), 0);
}

static int topics_set_coordinator(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "topics_set_coordinator");
    ms_id relay;
    int status = ms_topics_set_coordinator(vm->domain, &relay);
    if (status < 0) return msl_throw_status(L, vm, "topics_set_coordinator", status, 0);
    msl_push_ref(L, vm, relay);
    return 1;
}

/* topic_route(topic, relay, has_subscribers) */
static int topic_route(lua_State *L) {
    msl_vm *vm = msl_check_system(L);
    size_t size;
    const char *topic = luaL_checklstring(L, 1, &size);
    ms_id relay = msl_check_ref(L, vm, 2, "topic_route");
    int status = ms_topic_route(vm->domain, topic, size, relay, lua_toboolean(L, 3));
    return status < 0 ? msl_throw_status(L, vm, "topic_route", status, 0) : 0;
}

/* topics_are_routed([set]) returns the flag, after setting it if `set` is true. */
static int topics_are_routed(lua_State *L) {
    ms_system *system = ms_domain_system(msl_check_system(L)->domain);
    if (lua_toboolean(L, 1)) ms_topics_set_routed(system);
    lua_pushboolean(L, ms_topics_are_routed(system));
    return 1;
}

const luaL_Reg msl_pubsub_functions[] = {{"topic_subscribe", topic_subscribe},
                                         {"topic_unsubscribe", topic_unsubscribe},
                                         {"topic_publish", topic_publish},
                                         {"topics_set_coordinator", topics_set_coordinator},
                                         {"topic_route", topic_route},
                                         {"topics_are_routed", topics_are_routed},
                                         {nullptr, nullptr}};
