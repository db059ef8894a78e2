/* Resolves refs to singletons and sharded services. */
#include "cluster/service.h"

#include "vm/errors.h"
#include "vm/refs.h"

ms_id msl_connect_service(lua_State *L, msl_vm *vm, ms_id service) {
    ms_service_info info;
    if (!ms_service_find(vm->domain, service, &info)) return MS_NO_ACTOR;
    luaL_checkstack(L, 4, nullptr);
    msl_push_helper(L, vm, "start_service_proxy");
    lua_pushstring(L, info.name);
    lua_pushboolean(L, info.singleton);
    /* It fails where spawning is not allowed, such as in a finalizer or while a module loads. */
    if (msl_call_restricted(L, vm, 2, 0)) lua_pop(L, 1);
    ms_id proxy = ms_resolve(vm->domain, MS_SERVICE_NODE, service);
    return proxy == MS_NO_ACTOR ? info.router : proxy;
}

void msl_push_service_path(lua_State *L, msl_vm *vm, ms_id service) {
    ms_id router = ms_resolve(vm->domain, MS_SERVICE_NODE, service);
    ms_service_info info;
    if (router == MS_NO_ACTOR && ms_service_find(vm->domain, service, &info)) {
        lua_pushfstring(L, "/system/%s-%s", info.singleton ? "singleton" : "sharded", info.name);
    } else {
        msl_push_path(L, vm, router);
    }
}

/* The id of the service whose name and `singleton` flag are the first two arguments. */
static ms_id check_service(lua_State *L) {
    size_t name_size;
    const char *name = luaL_checklstring(L, 1, &name_size);
    return ms_service_get_id(name, name_size, lua_toboolean(L, 2));
}

/* get_service_ref(name, singleton) returns the ref, or nothing if no member declares it. */
static int get_service_ref(lua_State *L) {
    msl_vm *vm = msl_check_system(L);
    ms_id service = check_service(L);
    ms_service_info info;
    if (ms_resolve(vm->domain, MS_SERVICE_NODE, service) == MS_NO_ACTOR &&
        !ms_service_find(vm->domain, service, &info)) {
        return 0;
    }
    msl_push_node_ref(L, vm, MS_SERVICE_NODE, service);
    return 1;
}

/* bind_service(name, singleton, router[, declaration]) returns the service's ref. */
static int bind_service(lua_State *L) {
    msl_vm *vm = msl_check_system(L);
    ms_id service = check_service(L), router = msl_check_ref(L, vm, 3, "bind_service");
    ms_service_bind(ms_domain_system(vm->domain), service, router, luaL_optstring(L, 4, nullptr));
    /* This VM may have cached a plain ref for the router before it was bound. */
    msl_push_slot(L, vm, MSL_REFS);
    msl_pushint(L, (int64_t)router);
    lua_pushnil(L);
    lua_rawset(L, -3);
    msl_push_node_ref(L, vm, MS_SERVICE_NODE, service);
    return 1;
}

/* get_service_declaration(name, singleton) returns what bind_service stored, or nothing. */
static int get_service_declaration(lua_State *L) {
    ms_system *system = ms_domain_system(msl_check_system(L)->domain);
    ms_id service = check_service(L);
    char *buffer = nullptr;
    size_t capacity = 0, size;
    while ((size = ms_service_get_declaration(system, service, buffer, capacity)) > capacity)
        buffer = msl_newuserdata(L, capacity = size);
    if (size) lua_pushlstring(L, buffer, size);
    return size != 0;
}

const luaL_Reg msl_service_functions[] = {{"get_service_ref", get_service_ref},
                                          {"bind_service", bind_service},
                                          {"get_service_declaration", get_service_declaration},
                                          {nullptr, nullptr}};
