/* A breadth-first traversal of the library's modules that assigns each value its export path. */
#include "vm/modules/library_index.h"

#include "vm/userdata.h"

#include <ctype.h>

enum { MAX_FIELD_DEPTH = 3 };

/* Stack indexes. QUEUE holds pairs of a value and its export of kind r, in breadth-first order, so
 * each value gets its shortest path. VALUE and EXPORT are the pair that is being visited. */
enum { NAMES = 1, MODULES, CHUNK_OWNERS, EXPORTS, VISITED, QUEUE, VALUE, EXPORT };

typedef struct {
    bool is_empty, has_functions, has_metafields, has_index, has_metatable, is_callable;
} table_summary;

/* Whether the table at `table` has the value at the absolute index `key` as a key. */
static bool has_key(lua_State *L, int table, int key) {
    lua_pushvalue(L, key);
    bool is_present = msl_rawget(L, table) != LUA_TNIL;
    lua_pop(L, 1);
    return is_present;
}

/* [-1, +0] */
static void mark_visited(lua_State *L) {
    lua_pushboolean(L, true);
    lua_rawset(L, VISITED);
}

/* Whether the value at the absolute `index` has an identity, and is neither exported nor queued. */
static bool is_candidate(lua_State *L, int index) {
    int type = lua_type(L, index);
    bool is_reference = type == LUA_TLIGHTUSERDATA || (type >= LUA_TTABLE && type != LUA_TTHREAD);
    return is_reference && !has_key(L, EXPORTS, index) && !has_key(L, VISITED, index);
}

/* [-1, +0] Appends the value at `index`, with the export on top. */
static void enqueue_value(lua_State *L, int index, int *count) {
    lua_rawseti(L, QUEUE, 2 * ++*count);
    lua_pushvalue(L, index);
    lua_rawseti(L, QUEUE, 2 * *count - 1);
    lua_pushvalue(L, index);
    mark_visited(L);
}

static void load_queue_entry(lua_State *L, int position) {
    lua_settop(L, QUEUE);
    lua_rawgeti(L, QUEUE, 2 * position - 1);
    lua_rawgeti(L, QUEUE, 2 * position);
}

/* [-0, +1] EXPORT extended by the field or upvalue name at `step`. */
static void push_child_export(lua_State *L, int step, bool is_upvalue) {
    lua_pushvalue(L, EXPORT);
    lua_pushlstring(L, "\0\1", 1 + is_upvalue);
    lua_pushvalue(L, step);
    lua_concat(L, 3);
}

static table_summary summarize_table(lua_State *L, int table) {
    table_summary summary = {.is_empty = true, .has_metatable = lua_getmetatable(L, table)};
    if (summary.has_metatable) {
        lua_pushliteral(L, "__call");
        summary.is_callable = msl_rawget(L, -2) != LUA_TNIL;
        lua_pop(L, 2);
    }
    for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) {
        const char *key = lua_type(L, -2) == LUA_TSTRING ? lua_tostring(L, -2) : "";
        summary.is_empty = false;
        summary.has_functions |= lua_isfunction(L, -1);
        if (key[0] != '_' || key[1] != '_') continue;
        summary.has_metafields = true;
        summary.has_index |= !strcmp(key, "__index");
    }
    return summary;
}

static bool is_private_class(lua_State *L, int table) {
    table_summary summary = summarize_table(L, table);
    if (summary.has_index) return true;
    if (summary.is_callable) return summary.has_metafields || summary.has_functions;
    return summary.has_metafields && (summary.has_functions || !summary.has_metatable);
}

/* Whether the function at `index` is a Lua function from the file of an indexed module. */
static bool is_from_module_file(lua_State *L, int index) {
    if (lua_iscfunction(L, index)) return false;
    lua_Debug function;
    lua_pushvalue(L, index);
    lua_getinfo(L, ">S", &function);
    lua_getfield(L, CHUNK_OWNERS, function.source);
    bool is_present = !lua_isnil(L, -1);
    lua_pop(L, 1);
    return is_present;
}

/* The kind of VALUE (see exports.lua), which is `depth` fields below a module; or 0 for none. */
static char classify_value(lua_State *L, msl_vm *vm, int depth) {
    if (lua_isfunction(L, VALUE))
        return lua_iscfunction(L, VALUE) || is_from_module_file(L, VALUE) ? 'r' : 0;
    if (!lua_istable(L, VALUE))
        return depth <= 1 && !msl_test_userdata(L, vm, VALUE, MSL_REF_META) ? 'r' : 0;
    table_summary summary = summarize_table(L, VALUE);
    bool is_sentinel = summary.has_metatable && (summary.is_empty || !depth);
    if (summary.has_functions || summary.has_index || is_sentinel) return 'r';
    return depth <= 1 ? 'd' : 0;
}

static void export_value(lua_State *L, char kind) {
    lua_pushvalue(L, VALUE);
    if (kind == 'r') {
        lua_pushvalue(L, EXPORT);
    } else {
        size_t size;
        const char *export = lua_tolstring(L, EXPORT, &size);
        lua_pushlstring(L, &kind, 1);
        lua_pushlstring(L, export + 1, size - 1);
        lua_concat(L, 2);
    }
    lua_rawset(L, EXPORTS);
}

static bool is_field_name(lua_State *L, int key) {
    if (lua_type(L, key) != LUA_TSTRING) return false;
    size_t size;
    const char *name = lua_tolstring(L, key, &size);
    return (unsigned char)*name >= ' ' && strlen(name) == size;
}

static void enqueue_fields(lua_State *L, const msl_vm *vm, int *count) {
    enum { TABLE = EXPORT + 1, KEY, FIELD };
    const char *name = lua_tostring(L, EXPORT) + 1;
    bool is_module = strlen(name) + 1 == lua_rawlen(L, EXPORT);
    if (is_module && !strcmp(name, "package")) return;
    if (is_module && !strcmp(name, "_G")) {
        msl_push_slot(L, vm, MSL_STANDARD_GLOBALS);
    } else {
        lua_pushvalue(L, VALUE);
    }
    for (lua_pushnil(L); lua_next(L, TABLE); lua_pop(L, 1)) {
        if (!is_candidate(L, FIELD) || !is_field_name(L, KEY)) continue;
        push_child_export(L, KEY, false);
        enqueue_value(L, FIELD, count);
    }
}

/* Finds the metatables that a module does not export, so that its objects keep their class. */
static void enqueue_upvalues(lua_State *L, int *count) {
    enum { UPVALUE = EXPORT + 1, STEP };
    const char *name;
    for (int i = 1; (name = lua_getupvalue(L, VALUE, i)); i++, lua_settop(L, EXPORT)) {
        if (!is_candidate(L, UPVALUE) || !strcmp(name, "_ENV")) continue;
        bool is_class = lua_istable(L, UPVALUE) && is_private_class(L, UPVALUE);
        if (!is_class && !lua_isfunction(L, UPVALUE)) {
            lua_pushvalue(L, UPVALUE);
            mark_visited(L);
            continue;
        }
        if (isalpha((unsigned char)*name) || *name == '_') {
            lua_pushstring(L, name);
        } else {
            lua_pushinteger(L, i); /* Stripped code has no names. */
        }
        push_child_export(L, STEP, true);
        enqueue_value(L, UPVALUE, count);
    }
}

/* index_library(names, modules, chunk_owners) indexes `modules[name]` for each of `names`. The keys
 * of `chunk_owners` are the chunk names of the modules' files. */
static int index_library(lua_State *L) {
    enum { EXPECTED_VALUE_COUNT = 512 };
    msl_vm *vm = msl_get_vm(L);
    for (int i = NAMES; i <= CHUNK_OWNERS; i++) luaL_checktype(L, i, LUA_TTABLE);
    lua_settop(L, CHUNK_OWNERS);
    msl_push_slot(L, vm, MSL_EXPORTS);
    lua_createtable(L, 0, EXPECTED_VALUE_COUNT);
    lua_createtable(L, 2 * EXPECTED_VALUE_COUNT, 0);
    msl_push_slot(L, vm, MSL_HELPERS);
    mark_visited(L);
    lua_getfield(L, LUA_REGISTRYINDEX, "_LOADED");
    mark_visited(L);

    int count = 0;
    for (int i = 1; msl_rawgeti(L, NAMES, i) == LUA_TSTRING; i++, lua_settop(L, QUEUE)) {
        lua_pushvalue(L, -1);
        lua_rawget(L, MODULES);
        lua_insert(L, VALUE);
        lua_pushliteral(L, "r");
        lua_insert(L, EXPORT);
        lua_concat(L, 2);
        if (is_candidate(L, VALUE)) enqueue_value(L, VALUE, &count);
    }
    for (int depth = 0, position = 1; depth <= MAX_FIELD_DEPTH; depth++) {
        for (int last = count; position <= last; position++) {
            load_queue_entry(L, position);
            char kind = classify_value(L, vm, depth);
            if (kind) export_value(L, kind);
            if (lua_istable(L, VALUE) && depth < MAX_FIELD_DEPTH) enqueue_fields(L, vm, &count);
        }
    }
    for (int position = 1, public_count = count; position <= count; position++) {
        load_queue_entry(L, position);
        if (lua_isfunction(L, VALUE) && is_from_module_file(L, VALUE)) enqueue_upvalues(L, &count);
        if (lua_istable(L, VALUE) && position > public_count) export_value(L, 'r');
    }
    return 0;
}

const luaL_Reg msl_library_index_functions[] = {{"index_library", index_library},
                                                {nullptr, nullptr}};
