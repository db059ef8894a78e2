/* Creates and recognizes the binding's userdata. */
#include "vm/userdata.h"

bool msl_has_metatable(lua_State *L, const msl_vm *vm, int index, msl_slot slot) {
    if (!lua_getmetatable(L, index)) return false;
    msl_push_slot(L, vm, slot);
    bool same = lua_rawequal(L, -1, -2);
    lua_pop(L, 2);
    return same;
}

void *msl_test_userdata(lua_State *L, const msl_vm *vm, int index, msl_slot slot) {
    bool matches = lua_type(L, index) == LUA_TUSERDATA && msl_has_metatable(L, vm, index, slot);
    return matches ? lua_touserdata(L, index) : nullptr;
}

void *msl_new_userdata(lua_State *L, const msl_vm *vm, size_t size, msl_slot slot) {
    void *block = msl_newuserdata(L, size);
    msl_push_slot(L, vm, slot);
    lua_setmetatable(L, -2);
    return block;
}

void msl_new_frozen(lua_State *L, const msl_vm *vm) {
    lua_newuserdata(L, 1); /* An empty userdata could have the same address as the next object. */
    msl_push_slot(L, vm, MSL_FROZEN_META);
    lua_setmetatable(L, -2);
    lua_insert(L, -2);
    lua_setuservalue(L, -2);
}

void *msl_new_finalized_userdata(lua_State *L, size_t size, const char *type_name,
                                 lua_CFunction finalize) {
    void *block = memset(msl_newuserdata(L, size), 0, size);
    if (luaL_newmetatable(L, type_name)) {
        lua_pushcfunction(L, finalize);
        lua_setfield(L, -2, "__gc");
    }
    lua_setmetatable(L, -2);
    return block;
}

static int freeze_table(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTABLE);
    lua_settop(L, 1);
    msl_new_frozen(L, msl_get_vm(L));
    return 1;
}

static int get_frozen_table(lua_State *L) {
    if (!msl_test_userdata(L, msl_get_vm(L), 1, MSL_FROZEN_META)) return 0;
    lua_getuservalue(L, 1);
    return 1;
}

const luaL_Reg msl_userdata_functions[] = {
    {"freeze", freeze_table}, {"thaw", get_frozen_table}, {nullptr, nullptr}};
