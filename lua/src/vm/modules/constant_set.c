/* Registers module constants, and hashes their contents to detect modifications. */
#include "vm/modules/constant_set.h"

#include "vm/vm.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

static void grow_set(lua_State *L, msl_vm *vm) {
    enum { INITIAL_CAPACITY = 64 };
    const msl_constant_set *old = &vm->constants;
    uint32_t capacity = old->slots ? 2 * (old->mask + 1) : INITIAL_CAPACITY;
    size_t size = capacity * sizeof *old->slots;
    msl_constant_set grown = {(const void **)memset(msl_newuserdata(L, size), 0, size),
                              capacity - 1, old->count};
    for (uint32_t i = 0; old->slots && i <= old->mask; i++) {
        if (old->slots[i]) *msl_constant_set_find_slot(&grown, old->slots[i]) = old->slots[i];
    }
    lua_rawseti(L, LUA_REGISTRYINDEX, vm->slots[MSL_CONSTANT_SLOTS]);
    vm->constants = grown;
}

/* register_constant(table). One with a metatable is never taken for plain data. */
static int register_constant(lua_State *L) {
    msl_vm *vm = msl_get_vm(L);
    luaL_checktype(L, 1, LUA_TTABLE);
    if (lua_getmetatable(L, 1)) return 0;
    if (4 * vm->constants.count >= vm->constants.mask) grow_set(L, vm);
    const void **slot = msl_constant_set_find_slot(&vm->constants, lua_topointer(L, 1));
    vm->constants.count += !*slot;
    *slot = lua_topointer(L, 1);
    return 0;
}

/* Strings and numbers count by value, and everything else by address. */
static uint64_t hash_value(lua_State *L, int index, uint64_t seed) {
    int type = lua_type(L, index);
    seed += (uint64_t)type;
    if (type == LUA_TSTRING) {
        size_t size;
        const char *bytes = lua_tolstring(L, index, &size);
        return XXH3_64bits_withSeed(bytes, size, seed);
    }
    uint64_t words[2] = {(uintptr_t)lua_topointer(L, index), (uint64_t)lua_toboolean(L, index)};
    if (type == LUA_TNUMBER) {
        double number = lua_tonumber(L, index);
        memcpy(words, &number, sizeof number);
        if (msl_isinteger(L, index)) words[1] = (uint64_t)lua_tointeger(L, index) + 2;
    }
    return XXH3_64bits_withSeed(words, sizeof words, seed);
}

/* Stack indexes of visit_tables. HASHES maps a table to the hash of its fields and metatable. */
enum { ROOT = 1, HASHES, EXPORTS, VISITED, PENDING, TABLE, KEY, VALUE };

/* Appends the value at `index` to PENDING if it is a table that is not always sent by name. */
static void add_pending_table(lua_State *L, int index, int *pending_count) {
    if (!lua_istable(L, index)) return;
    lua_pushvalue(L, index);
    bool is_named = msl_rawget(L, EXPORTS) == LUA_TSTRING && *lua_tostring(L, -1) == 'r';
    lua_pop(L, 1);
    if (is_named) return;
    lua_pushvalue(L, index);
    lua_rawseti(L, PENDING, ++*pending_count);
}

/* A hash of TABLE that is independent of the order of its fields, and exact as a double. Adds its
 * nested tables to PENDING, and its number of fields to `*field_count`. */
static lua_Number hash_table(lua_State *L, int *pending_count, int64_t *field_count) {
    uint64_t sum = lua_getmetatable(L, TABLE) ? hash_value(L, -1, 0) : 0;
    lua_settop(L, TABLE);
    for (lua_pushnil(L); lua_next(L, TABLE); lua_pop(L, 1), ++*field_count) {
        sum += hash_value(L, VALUE, hash_value(L, KEY, 0));
        add_pending_table(L, KEY, pending_count);
        add_pending_table(L, VALUE, pending_count);
    }
    return (lua_Number)(sum >> 11);
}

/* Hashes ROOT and the tables under it. Records the hashes that are missing, or else compares them
 * with the recorded ones. Returns whether all were equal, and the number of fields read. */
static int visit_tables(lua_State *L, bool is_recording) {
    luaL_checktype(L, ROOT, LUA_TTABLE);
    luaL_checktype(L, HASHES, LUA_TTABLE);
    lua_settop(L, HASHES);
    msl_push_slot(L, msl_get_vm(L), MSL_EXPORTS);
    if (is_recording) {
        lua_pushvalue(L, HASHES);
    } else {
        lua_newtable(L);
    }
    lua_createtable(L, 1, 0);
    lua_pushvalue(L, ROOT);
    lua_rawseti(L, PENDING, 1);
    bool is_equal = true;
    int64_t field_count = 0;
    for (int pending_count = 1; is_equal && pending_count; lua_settop(L, PENDING)) {
        lua_rawgeti(L, PENDING, pending_count--);
        lua_pushvalue(L, TABLE);
        if (msl_rawget(L, VISITED) != LUA_TNIL) continue;
        lua_Number hash = hash_table(L, &pending_count, &field_count);
        lua_pushvalue(L, TABLE);
        lua_pushnumber(L, hash);
        lua_rawset(L, VISITED);
        is_equal = is_recording || (msl_rawget(L, HASHES) && lua_tonumber(L, -1) == hash);
    }
    lua_pushboolean(L, is_equal);
    msl_pushint(L, field_count);
    return 2;
}

/* record_hashes(root, hashes) */
static int record_hashes(lua_State *L) { return visit_tables(L, true); }

/* compare_hashes(root, hashes) */
static int compare_hashes(lua_State *L) { return visit_tables(L, false); }

const luaL_Reg msl_constant_functions[] = {{"register_constant", register_constant},
                                           {"record_hashes", record_hashes},
                                           {"compare_hashes", compare_hashes},
                                           {nullptr, nullptr}};
