/* A VM's registry slots, and calls between C and the library's Lua code. */
#include "vm/vm.h"

static const struct {
    const char *field; /* Its name in the module, if Lua code needs it. */
    const char *weak;
} SLOTS[MSL_SLOT_COUNT] = {
    [MSL_REF_META] = {"RefMeta", nullptr},
    [MSL_REPLY_META] = {"ReplyMeta", nullptr},
    [MSL_TIMER_META] = {"TimerMeta", nullptr},
    [MSL_FUTURE_META] = {"FutureMeta", nullptr},
    [MSL_FROZEN_META] = {"FrozenMeta", nullptr},
    [MSL_ERROR_META] = {"Error", nullptr},
    [MSL_ENVIRONMENT_META] = {"EnvironmentMeta", nullptr},
    [MSL_REFS] = {nullptr, "v"},
    [MSL_PROTOTYPES] = {nullptr, "v"},
    [MSL_FUNCTION_INFO] = {nullptr, "k"},
    [MSL_EXPORTS] = {"exports", "k"},
    [MSL_MODULE_STATES] = {"module_states", nullptr},
    [MSL_STANDARD_GLOBALS] = {"standard", nullptr},
    [MSL_HELPERS] = {"helpers", nullptr},
    [MSL_BUSY_COROUTINES] = {nullptr, "k"},
};

void msl_create_slots(lua_State *L, msl_vm *vm) {
    for (int slot = 0; slot < MSL_SLOT_COUNT; slot++) {
        lua_newtable(L);
        if (SLOTS[slot].weak) {
            lua_createtable(L, 0, 1);
            lua_pushstring(L, SLOTS[slot].weak);
            lua_setfield(L, -2, "__mode");
            lua_setmetatable(L, -2);
        }
        if (SLOTS[slot].field) {
            lua_pushvalue(L, -1);
            lua_setfield(L, -3, SLOTS[slot].field);
        }
        vm->slots[slot] = luaL_ref(L, LUA_REGISTRYINDEX);
    }
}

void msl_push_function(lua_State *L, msl_vm *vm, lua_CFunction function) {
    lua_pushlightuserdata(L, vm);
    lua_pushcclosure(L, function, 1);
}

void msl_set_functions(lua_State *L, msl_vm *vm, const luaL_Reg *functions) {
    for (; functions->name; functions++) {
        msl_push_function(L, vm, functions->func);
        lua_setfield(L, -2, functions->name);
    }
}

void msl_push_helper(lua_State *L, const msl_vm *vm, const char *name) {
    msl_push_slot(L, vm, MSL_HELPERS);
    lua_getfield(L, -1, name);
    lua_remove(L, -2);
}

int msl_call_restricted(lua_State *L, msl_vm *vm, int arguments, int results) {
    vm->restricted_depth++;
    int status = lua_pcall(L, arguments, results, 0);
    vm->restricted_depth--;
    return status;
}

void msl_set_for_actor(lua_State *L, msl_vm *vm, msl_slot slot) {
    msl_push_slot(L, vm, slot);
    lua_insert(L, -2);
    lua_rawseti(L, -2, (int)ms_get_actor_data(vm->domain)->index);
    lua_pop(L, 1);
}

int msl_get_for_actor(lua_State *L, msl_vm *vm, msl_slot slot) {
    msl_push_slot(L, vm, slot);
    int type = msl_rawgeti(L, -1, (int)ms_get_actor_data(vm->domain)->index);
    lua_replace(L, -2);
    return type;
}

const msl_guest_settings *msl_get_guest_settings(const msl_vm *vm) {
    const msl_guest_settings *(*find)(const msl_vm *) =
        atomic_load(&vm->shared->find_guest_settings);
    return find ? find(vm) : nullptr;
}

void msl_free_pending_messages(msl_vm *vm) {
    ms_msg_free(vm->domain, vm->unpacking);
    ms_writer_discard(&vm->ffi.writer);
}
