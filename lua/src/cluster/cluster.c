/* The Lua functions for cluster membership. The modules of moonstage.cluster validate the
 * arguments. */
#include "cluster/cluster.h"

#include "codec/code_cache.h"
#include "codec/decode.h"
#include "codec/encode.h"
#include "interpreter/interpreter.h"
#include "vm/errors.h"
#include "vm/refs.h"

enum { MAX_ERROR_BYTES = 600 };

/* Returns nullptr unless the field is a string. The table keeps the string alive. */
static const char *get_string_field(lua_State *L, int table, const char *name, size_t *size) {
    lua_getfield(L, table, name);
    const char *text = lua_type(L, -1) == LUA_TSTRING ? lua_tolstring(L, -1, size) : nullptr;
    lua_pop(L, 1);
    return text;
}

static double get_number_field(lua_State *L, int table, const char *name) {
    lua_getfield(L, table, name);
    double number = lua_isboolean(L, -1) ? lua_toboolean(L, -1) : lua_tonumber(L, -1);
    lua_pop(L, 1);
    return number > 0 ? number : 0;
}

/* [-0, +1] Returns an array of the strings in the list on top, which keeps them alive. */
static const char *const *push_string_array(lua_State *L, size_t *count) {
    *count = lua_istable(L, -1) ? lua_rawlen(L, -1) : 0;
    const char **strings = msl_newuserdata(L, *count * sizeof *strings);
    for (size_t i = 0; i < *count; i++, lua_pop(L, 1)) {
        strings[i] = msl_rawgeti(L, -2, (int)i + 1) == LUA_TSTRING ? lua_tostring(L, -1) : "";
    }
    return strings;
}

/* cluster_join(options) returns nothing on success. Otherwise it returns the error message, and
 * whether the options caused the error. */
static int join_cluster(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "ms.cluster.join");
    luaL_checktype(L, 1, LUA_TTABLE);
    ms_cluster_options options = {
        .name = get_string_field(L, 1, "name", nullptr),
        .listen = get_string_field(L, 1, "listen", nullptr),
        .advertise = get_string_field(L, 1, "advertise", nullptr),
        .runtime = msl_get_runtime_name(L),
        .store = msl_get_code_cache(vm->shared),
        .patience = msl_to_nanoseconds(get_number_field(L, 1, "patience")),
        .observer = get_number_field(L, 1, "observer") != 0,
        .coordinated = get_number_field(L, 1, "coordinated") != 0,
        .state_directory = get_string_field(L, 1, "state_directory", nullptr),
        .forget_members = get_number_field(L, 1, "forget_members") != 0};
    options.secret = get_string_field(L, 1, "secret", &options.secret_size);
    lua_getfield(L, 1, "seeds");
    options.seeds = push_string_array(L, &options.seed_count);
    lua_getfield(L, 1, "roles");
    options.roles = push_string_array(L, &options.role_count);
    char error_message[MAX_ERROR_BYTES];
    int status = ms_cluster_join(vm->domain, &options, error_message, sizeof error_message);
    if (status == MS_OK) return 0;
    lua_pushstring(L, error_message);
    lua_pushboolean(L, status == MS_EINVAL || status == MS_EEXIST);
    return 2;
}

/* cluster_leave(stay_member). If `stay_member` is true, the node only hands over its services. */
static int leave_cluster(lua_State *L) {
    (lua_toboolean(L, 1) ? ms_cluster_hand_over : ms_cluster_leave)(msl_check_system(L)->domain);
    return 0;
}

static int get_state(lua_State *L) {
    static const char *const names[] = {"off", "seeking", "joining", "up", "leaving"};
    const msl_vm *vm = msl_get_vm(L);
    lua_pushstring(
        L, names[vm->domain ? ms_cluster_state(ms_domain_system(vm->domain)) : MS_NODE_OFF]);
    return 1;
}

static int push_report(lua_State *L, ms_msg *(*report)(ms_domain *)) {
    msl_vm *vm = msl_check_system(L);
    ms_msg *msg = report(vm->domain);
    return msg ? msl_unpack_owned(L, vm, msg, msg)
               : msl_throw_status(L, vm, "ms.cluster", MS_ENOMEM, 0);
}

static int get_status(lua_State *L) { return push_report(L, ms_cluster_status); }

static int get_members(lua_State *L) { return push_report(L, ms_cluster_members); }

static int get_links(lua_State *L) { return push_report(L, ms_cluster_links); }

static int get_services(lua_State *L) { return push_report(L, ms_cluster_services); }

static int subscribe_to_events(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "ms.cluster.subscribe");
    int result = ms_cluster_subscribe(vm->domain);
    return result < 0 ? msl_throw_status(L, vm, "ms.cluster.subscribe", result, 0) : 0;
}

static int unsubscribe_from_events(lua_State *L) {
    ms_cluster_unsubscribe(msl_check_actor(L, "ms.cluster.unsubscribe")->domain);
    return 0;
}

/* cluster_get_node_service(node name or ref) */
static int get_node_service(lua_State *L) {
    msl_vm *vm = msl_check_system(L);
    msl_push_ref(L, vm,
                 lua_type(L, 1) == LUA_TSTRING
                     ? ms_cluster_get_node_service(vm->domain, lua_tostring(L, 1))
                     : ms_get_node_service(msl_check_ref(L, vm, 1, "cluster_get_node_service")));
    return 1;
}

static int remember_path(lua_State *L) {
    msl_vm *vm = msl_check_system(L);
    size_t size;
    const char *path = luaL_checklstring(L, 2, &size);
    ms_remember_path(vm->domain, msl_check_ref(L, vm, 1, "remember_path"), path, size);
    return 0;
}

/* router_declare_service({ name, role, singleton, is_proxy }, the values of the stop message...) */
static int declare_service(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "router_declare_service");
    luaL_checktype(L, 1, LUA_TTABLE);
    ms_service service = {
        get_string_field(L, 1, "name", nullptr), get_string_field(L, 1, "role", nullptr),
        get_number_field(L, 1, "singleton") != 0, nullptr, get_number_field(L, 1, "is_proxy") != 0};
    luaL_argcheck(L, service.name, 1, "the field 'name' is missing");
    if (lua_gettop(L) > 1)
        service.stop_message =
            msl_pack(L, vm, 2, (msl_call_description){"stop_message", "value", 1});
    int result = ms_router_declare_service(vm->domain, &service);
    if (result == MS_ELIMIT)
        return msl_raise_usage_error(L, vm, "a node has at most %d singletons and sharded types",
                                     MS_MAX_SERVICES);
    return result < 0 ? msl_throw_status(L, vm, service.name, result, 0) : 0;
}

static int get_fencing_token(lua_State *L) {
    uint64_t number = ms_fencing_token(msl_check_actor(L, "ms.cluster.token")->domain);
    if (number) msl_pushint(L, (int64_t)number);
    return number != 0;
}

static uint64_t check_uid(lua_State *L) { return strtoull(luaL_checkstring(L, 1), nullptr, 16); }

static int suggest_seeds(lua_State *L) {
    size_t count;
    lua_settop(L, 2);
    const char *const *addresses = push_string_array(L, &count);
    ms_cluster_suggest(msl_check_system(L)->domain, check_uid(L), addresses, count);
    return 0;
}

static int bootstrap_cluster(lua_State *L) {
    ms_cluster_found(msl_check_system(L)->domain, check_uid(L));
    return 0;
}

static int renew_lease(lua_State *L) {
    msl_vm *vm = msl_check_system(L);
    ms_cluster_lease(vm->domain, check_uid(L), msl_check_duration(L, vm, 2, "the end of a lease"));
    return 0;
}

static int remove_member(lua_State *L) {
    ms_cluster_expel(msl_check_system(L)->domain, check_uid(L));
    return 0;
}

static int report_error(lua_State *L) {
    ms_cluster_report(msl_check_system(L)->domain, luaL_optstring(L, 1, ""));
    return 0;
}

static int inject_link_fault(lua_State *L) {
    msl_vm *vm = msl_check_system(L);
    luaL_checktype(L, 2, LUA_TTABLE);
    ms_link_fault fault = {
        get_number_field(L, 2, "cut") != 0, msl_to_nanoseconds(get_number_field(L, 2, "delay")),
        msl_to_nanoseconds(get_number_field(L, 2, "jitter")), get_number_field(L, 2, "loss")};
    int result = ms_cluster_fault(vm->domain, luaL_checkstring(L, 1), &fault);
    return result < 0 ? msl_throw_status(L, vm, "a link's fault", result, 0) : 0;
}

const luaL_Reg msl_cluster_functions[] = {{"cluster_join", join_cluster},
                                          {"cluster_leave", leave_cluster},
                                          {"cluster_state", get_state},
                                          {"cluster_status", get_status},
                                          {"cluster_members", get_members},
                                          {"cluster_links", get_links},
                                          {"cluster_services", get_services},
                                          {"cluster_subscribe", subscribe_to_events},
                                          {"cluster_unsubscribe", unsubscribe_from_events},
                                          {"cluster_get_node_service", get_node_service},
                                          {"remember_path", remember_path},
                                          {"router_declare_service", declare_service},
                                          {"fencing_token", get_fencing_token},
                                          {"cluster_suggest", suggest_seeds},
                                          {"cluster_bootstrap", bootstrap_cluster},
                                          {"cluster_lease", renew_lease},
                                          {"cluster_remove_member", remove_member},
                                          {"cluster_report", report_error},
                                          {"cluster_fault", inject_link_fault},
                                          {nullptr, nullptr}};
