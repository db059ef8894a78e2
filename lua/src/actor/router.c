/* The Lua functions through which a pool's router actor updates its routees in the core. */
#include "actor/router.h"

#include "codec/encode.h"
#include "vm/errors.h"
#include "vm/refs.h"

/* Returns the string at `index`, which concatenates `count` results of router_hash_routee; or
 * nullptr for nil. Lua aligns the bytes of a string. */
static const uint64_t *check_hashes(lua_State *L, int index, size_t count) {
    size_t size = 0;
    const void *hashes = luaL_optlstring(L, index, nullptr, &size);
    luaL_argcheck(L, !hashes || size == count * sizeof(uint64_t), index,
                  "expected one hash for each routee");
    return hashes;
}

static int router_hash_routee(lua_State *L) {
    msl_vm *vm = msl_check_system(L);
    ms_msg *name = msl_pack(L, vm, 1, (msl_call_description){"router_hash_routee", "argument", 1});
    uint64_t hash = ms_router_hash_routee(ms_msg_reader(name));
    ms_msg_free(vm->domain, name);
    lua_pushlstring(L, (const char *)&hash, sizeof hash);
    return 1;
}

/* [-0, +1] Returns the ids of the list of refs at index 1, in a userdata that it pushes. */
static const ms_id *check_routees(lua_State *L, msl_vm *vm, const char *call_name, size_t *count) {
    luaL_checktype(L, 1, LUA_TTABLE);
    *count = lua_rawlen(L, 1);
    ms_id *ids = msl_newuserdata(L, *count * sizeof *ids);
    for (size_t i = 0; i < *count; i++) {
        lua_rawgeti(L, 1, (int)i + 1);
        ids[i] = msl_check_ref(L, vm, lua_gettop(L), call_name);
        lua_pop(L, 1);
    }
    return ids;
}

/* router_hold_keys(routees, manager) */
static int router_hold_keys(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "router_hold_keys");
    ms_id manager = msl_check_ref(L, vm, 2, "router_hold_keys");
    size_t count;
    const ms_id *ids = check_routees(L, vm, "router_hold_keys", &count);
    ms_router_hold_keys(vm->domain, ids, count, manager);
    return 0;
}

/* router_set(routees[, hashes]) */
static int router_set(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "router_set");
    lua_settop(L, 2);
    size_t count;
    const ms_id *ids = check_routees(L, vm, "router_set", &count);
    const uint64_t *hashes = check_hashes(L, 2, count);
    int status = ms_router_set_hashed(vm->domain, ids, hashes, count);
    return status < 0 ? msl_throw_status(L, vm, "router_set", status, 0) : 0;
}

/* router_add(routee[, hash]) */
static int router_add(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "router_add");
    const uint64_t *hash = check_hashes(L, 2, 1);
    int status = ms_router_add(vm->domain, msl_check_ref(L, vm, 1, "router_add"), hash ? *hash : 0);
    return status < 0 ? msl_throw_status(L, vm, "router_add", status, 0) : 0;
}

/* router_remove(index) */
static int router_remove(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "router_remove");
    int status = ms_router_remove(vm->domain, (size_t)luaL_checkinteger(L, 1) - 1);
    return status < 0 ? msl_throw_status(L, vm, "router_remove", status, 0) : 0;
}

static int router_count_buffered(lua_State *L) {
    msl_pushint(L, (int64_t)ms_router_count_buffered(
                       msl_check_actor(L, "router_count_buffered")->domain, lua_toboolean(L, 1)));
    return 1;
}

static int router_remove_idle_worker(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "router_remove_idle_worker");
    msl_push_ref(L, vm,
                 ms_router_remove_idle_worker(
                     vm->domain, msl_check_duration(L, vm, 1, "router_remove_idle_worker")));
    return 1;
}

/* router_select_index(count, hashes or nil, key) */
static int router_select_index(lua_State *L) {
    msl_vm *vm = msl_check_system(L);
    lua_Integer count = luaL_checkinteger(L, 1);
    luaL_argcheck(L, count > 0, 1, "the routee count must be positive");
    lua_settop(L, 3);
    const uint64_t *hashes = check_hashes(L, 2, (size_t)count);
    ms_msg *key = msl_pack(L, vm, 3, (msl_call_description){"a route's key", "result", 1});
    size_t index = hashes ? ms_router_select_hashed_index(ms_msg_reader(key), hashes, (size_t)count)
                          : ms_router_select_index(ms_msg_reader(key), (size_t)count);
    ms_msg_free(vm->domain, key);
    msl_pushint(L, (int64_t)index + 1);
    return 1;
}

const luaL_Reg msl_router_functions[] = {{"router_set", router_set},
                                         {"router_hash_routee", router_hash_routee},
                                         {"router_count_buffered", router_count_buffered},
                                         {"router_add", router_add},
                                         {"router_hold_keys", router_hold_keys},
                                         {"router_remove", router_remove},
                                         {"router_remove_idle_worker", router_remove_idle_worker},
                                         {"router_select_index", router_select_index},
                                         {nullptr, nullptr}};
