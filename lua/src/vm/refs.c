/* Creates, interns and checks refs. */
#include "vm/refs.h"

#include "vm/errors.h"
#include "vm/userdata.h"

enum { INLINE_PATH_BYTES = 256 };

static MSL_INLINE void push_cache_key(lua_State *L, const msl_vm *vm, const msl_ref *ref) {
    if (MSL_LIKELY(ref->tagged_node == (vm->node ^ MSL_REF_MAGIC))) {
        msl_pushint(L, (int64_t)ref->id);
    } else {
        lua_pushlstring(L, (const char *)ref, sizeof *ref);
    }
}

void msl_push_node_ref(lua_State *L, msl_vm *vm, uint64_t node, ms_id id) {
    msl_ref ref = {node ^ MSL_REF_MAGIC, ms_id_on_node(id)};
    msl_push_slot(L, vm, MSL_REFS);
    push_cache_key(L, vm, &ref);
    if (msl_rawget(L, -2) == LUA_TNIL) {
        lua_pop(L, 1);
        /* The local router of a service has no ref of its own. */
        ms_id service = node == vm->node && vm->domain
                            ? ms_router_get_service(ms_domain_system(vm->domain), ref.id)
                            : 0;
        if (MSL_UNLIKELY(service)) {
            msl_push_node_ref(L, vm, MS_SERVICE_NODE, service);
        } else {
            *(msl_ref *)msl_new_userdata(L, vm, sizeof ref, MSL_REF_META) = ref;
        }
        push_cache_key(L, vm, &ref);
        lua_pushvalue(L, -2);
        lua_rawset(L, -4);
    }
    lua_replace(L, -2);
}

void msl_push_ref(lua_State *L, msl_vm *vm, ms_id id) {
    if (id) {
        msl_push_node_ref(L, vm, ms_id_node(ms_domain_system(vm->domain), id), id);
    } else {
        lua_pushnil(L);
    }
}

void msl_push_path(lua_State *L, msl_vm *vm, ms_id id) {
    ms_system *system = ms_domain_system(vm->domain);
    char path[INLINE_PATH_BYTES];
    size_t size = ms_path(system, id == MS_NO_ACTOR ? 0 : id, path, sizeof path);
    if (size < sizeof path) {
        lua_pushlstring(L, path, size);
        return;
    }
    char *long_path = msl_newuserdata(L, size + 1);
    ms_path(system, id, long_path, size + 1);
    lua_pushstring(L, long_path);
    lua_remove(L, -2);
}

/* Returns the userdata at `index` if it has the size of a ref, and otherwise nullptr. */
static MSL_INLINE const msl_ref *get_ref_candidate(lua_State *L, int index) {
    const msl_ref *ref = lua_touserdata(L, index);
    return ref && lua_rawlen(L, index) == sizeof *ref ? ref : nullptr;
}

/* Returns the id of the service that `candidate` refers to, or 0. */
static MSL_INLINE ms_id get_service_id(const msl_ref *candidate) {
    return candidate && candidate->tagged_node == (MS_SERVICE_NODE ^ MSL_REF_MAGIC) ? candidate->id
                                                                                    : 0;
}

static MSL_NOINLINE ms_id check_foreign_ref(lua_State *L, msl_vm *vm, int index,
                                            const msl_ref *candidate, const char *call_name) {
    ms_id service = get_service_id(candidate);
    if (service && vm->domain) {
        ms_id router = ms_resolve(vm->domain, MS_SERVICE_NODE, service);
        return MSL_LIKELY(router != MS_NO_ACTOR) ? router
                                                 : vm->hooks->connect_service(L, vm, service);
    }
    if (candidate && msl_has_metatable(L, vm, index, MSL_REF_META)) {
        uint64_t node = candidate->tagged_node ^ MSL_REF_MAGIC;
        return vm->domain ? ms_resolve(vm->domain, node, candidate->id) : MS_NO_ACTOR;
    }
    bool is_method = index == 1 && !strncmp(call_name, "ref:", 4);
    return (ms_id)msl_raise_usage_error(L, vm, "%s: expected a ref, got %s%s", call_name,
                                        luaL_typename(L, index),
                                        is_method ? "; call it with a colon" : "");
}

MSL_INLINE ms_id msl_check_ref(lua_State *L, msl_vm *vm, int index, const char *call_name) {
    const msl_ref *candidate = get_ref_candidate(L, index);
    if (MSL_LIKELY(candidate && candidate->tagged_node == (vm->node ^ MSL_REF_MAGIC)))
        return candidate->id;
    return check_foreign_ref(L, vm, index, candidate, call_name);
}

static int is_ref(lua_State *L) {
    lua_pushboolean(L, msl_test_userdata(L, msl_get_vm(L), 1, MSL_REF_META) != nullptr);
    return 1;
}

/* is_local(ref) returns whether the actor belongs to this system, even if it has terminated. */
static int is_local(lua_State *L) {
    const msl_vm *vm = msl_get_vm(L);
    const msl_ref *ref = msl_test_userdata(L, vm, 1, MSL_REF_META);
    lua_pushboolean(L, ref && ref->tagged_node == (vm->node ^ MSL_REF_MAGIC));
    return 1;
}

static int get_path(lua_State *L) {
    msl_vm *vm = msl_get_vm(L);
    ms_id service = get_service_id(get_ref_candidate(L, 1));
    ms_id id = service ? 0 : msl_check_ref(L, vm, 1, "ref:path");
    if (vm->domain && service) {
        vm->hooks->push_service_path(L, vm, service);
    } else if (vm->domain) {
        msl_push_path(L, vm, id);
    } else {
        lua_pushliteral(L, "/dead");
    }
    return 1;
}

static int get_ref_by_id(lua_State *L) {
    msl_push_ref(L, msl_check_system(L), ms_id_on_node((ms_id)luaL_checknumber(L, 1)));
    return 1;
}

/* get_ref_id(ref) returns the id without the node, which is the same on every node. */
static int get_ref_id(lua_State *L) {
    const msl_ref *ref = msl_test_userdata(L, msl_get_vm(L), 1, MSL_REF_META);
    luaL_argcheck(L, ref, 1, "expected a ref");
    msl_pushint(L, (int64_t)ref->id);
    return 1;
}

/* get_function_source(f) returns the chunk name, or nil for a C function. It is much cheaper than
 * debug.getinfo. */
static int get_function_source(lua_State *L) {
    lua_Debug function;
    luaL_checktype(L, 1, LUA_TFUNCTION);
    lua_settop(L, 1);
    bool is_c_function = lua_iscfunction(L, 1);
    lua_pushstring(L,
                   !is_c_function && lua_getinfo(L, ">S", &function) ? function.source : nullptr);
    return 1;
}

const luaL_Reg msl_ref_functions[] = {{"is_ref", is_ref},
                                      {"is_local", is_local},
                                      {"path", get_path},
                                      {"get_ref_by_id", get_ref_by_id},
                                      {"get_function_source", get_function_source},

                                      {"get_ref_id", get_ref_id},
                                      {nullptr, nullptr}};
