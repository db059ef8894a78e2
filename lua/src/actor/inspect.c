/* The Lua functions that inspect the actor tree, the VMs and the system. */
#include "actor/inspect.h"

#include "vm/errors.h"
#include "vm/refs.h"

static void set_count(lua_State *L, const char *name, uint64_t count) {
    msl_pushint(L, (int64_t)count);
    lua_setfield(L, -2, name);
}

static void set_text(lua_State *L, const char *name, const char *text) {
    lua_pushstring(L, text);
    lua_setfield(L, -2, name);
}

static void set_flag(lua_State *L, const char *name, bool flag) {
    lua_pushboolean(L, flag);
    lua_setfield(L, -2, name);
}

static int get_children(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "ms.children");
    ms_id id = lua_isnoneornil(L, 1) ? ms_self(vm->domain) : msl_check_ref(L, vm, 1, "ms.children");
    ms_id *ids = nullptr;
    size_t capacity = 0, count;
    while ((count = ms_children(ms_domain_system(vm->domain), id, ids, capacity)) > capacity) {
        lua_settop(L, 0);
        capacity = count + count / 4;
        ids = msl_newuserdata(L, capacity * sizeof *ids);
    }
    lua_createtable(L, (int)count, 0);
    for (size_t i = 0; ids && i < count; i++) {
        msl_push_ref(L, vm, ids[i]);
        lua_rawseti(L, -2, (int)i + 1);
    }
    return 1;
}

static int look_up_path(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "ms.lookup");
    size_t size;
    const char *path = msl_check_string(L, vm, 1, "ms.lookup: the path", &size);
    msl_push_ref(L, vm, ms_lookup(ms_domain_system(vm->domain), ms_self(vm->domain), path, size));
    return 1;
}

static int get_actor_stats(lua_State *L) {
    msl_vm *vm = msl_check_system(L);
    ms_actor_stats stats;
    if (!ms_actor_inspect(ms_domain_system(vm->domain), msl_check_ref(L, vm, 1, "ms.stats"),
                          &stats)) {
        lua_pushnil(L);
        return 1;
    }
    lua_createtable(L, 0, 9);
    set_text(L, "state", stats.state);
    set_text(L, "waiting", stats.waiting);
    msl_push_ref(L, vm, stats.waiting_on);
    lua_setfield(L, -2, "waiting_on");
    set_count(L, "mailbox", stats.mailbox);
    set_count(L, "mailbox_bytes", stats.mailbox_bytes);
    set_count(L, "handled", stats.handled);
    set_count(L, "restarts", stats.restarts);
    set_count(L, "refused", stats.refused);
    set_count(L, "vm", stats.domain + 1);
    return 1;
}

static int get_vm_stats(lua_State *L) {
    ms_system *system = ms_domain_system(msl_check_system(L)->domain);
    ms_domain_stats stats;
    lua_newtable(L);
    for (unsigned i = 0; ms_domain_inspect(system, i, &stats); i++) {
        lua_createtable(L, 0, 6);
        set_count(L, "actors", stats.actors);
        set_count(L, "turns", stats.turns);
        set_count(L, "memory", stats.memory);
        set_text(L, "dispatcher", stats.dispatcher);
        set_flag(L, "isolated", stats.isolated);
        set_flag(L, "stuck", stats.stuck);
        lua_rawseti(L, -2, (int)i + 1);
    }
    return 1;
}

static int get_system_stats(lua_State *L) {
    ms_system_stats stats = ms_system_inspect(ms_domain_system(msl_check_system(L)->domain));
    lua_createtable(L, 0, 4);
    set_count(L, "dead_letters", stats.dead_letters);
    set_count(L, "failures", stats.failures);
    set_count(L, "message_bytes", stats.message_bytes);
    set_count(L, "threads", stats.threads);
    return 1;
}

/* get_path_segment(ref) returns the last segment of a local actor's path. */
static int get_path_segment(lua_State *L) {
    msl_vm *vm = msl_check_system(L);
    ms_system *system = ms_domain_system(vm->domain);
    ms_id id = msl_check_ref(L, vm, 1, "get_path_segment");
    char probe[8];
    size_t size = ms_get_path_segment(system, id, probe, sizeof probe) + sizeof probe;
    char *segment = msl_newuserdata(L, size);
    ms_get_path_segment(system, id, segment, size);
    lua_pushstring(L, segment + 1);
    return 1;
}

static int set_tracing(lua_State *L) {
    ms_trace(ms_domain_system(msl_check_system(L)->domain), lua_toboolean(L, 1));
    return 0;
}

const luaL_Reg msl_inspect_functions[] = {{"trace", set_tracing},
                                          {"children", get_children},
                                          {"lookup", look_up_path},
                                          {"actor_stats", get_actor_stats},
                                          {"vm_stats", get_vm_stats},
                                          {"system_stats", get_system_stats},
                                          {"get_path_segment", get_path_segment},
                                          {nullptr, nullptr}};
