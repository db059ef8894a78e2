/* JSON encoding and decoding with Jansson. It is a separate module so that only its users (the
 * command, the lab report and the etcd client) load that library. See moonstage/util/json.lua. */
#include <jansson.h>
#include <lauxlib.h>
#include <lua.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#if JANSSON_VERSION_HEX < 0x020e00
#error "moonstage needs Jansson 2.14 or later"
#endif

/* Stack indexes of the arguments of encode. */
enum { VALUE = 1, TO_TEXT };
enum { MAX_DEPTH = 2000 }; /* From 2.15.1, Jansson writes at most 2,048 levels. */

/* Jansson allocations. A userdata owns them, so that a Lua error does not leak them. */
typedef struct {
    json_t *root;
    char *text;
} allocations;

/* Also called on success, because the garbage collector does not know the size of this memory. */
static void release_allocations(allocations *owned) {
    json_decref(owned->root);
    free(owned->text);
    *owned = (allocations){};
}

static int finalize_allocations(lua_State *L) {
    release_allocations(lua_touserdata(L, 1));
    return 0;
}

/* [-0, +1] */
static allocations *push_allocations(lua_State *L) {
    allocations *owned = lua_newuserdata(L, sizeof *owned);
    *owned = (allocations){};
    lua_createtable(L, 0, 1);
    lua_pushcfunction(L, finalize_allocations);
    lua_setfield(L, -2, "__gc");
    lua_setmetatable(L, -2);
    return owned;
}

/* [-0, +1] Converts the value at `index` with the to_text callback. */
static const char *push_text(lua_State *L, int index, size_t *size) {
    lua_pushvalue(L, TO_TEXT);
    lua_pushvalue(L, index);
    lua_call(L, 1, 1);
    return luaL_checklstring(L, -1, size);
}

static bool has_string_key(lua_State *L, int table) {
    for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) {
        if (lua_type(L, -2) == LUA_TSTRING) return true;
    }
    return false;
}

static json_t *create_number(lua_State *L, int index) {
#if LUA_VERSION_NUM >= 503
    if (lua_isinteger(L, index)) return json_integer(lua_tointeger(L, index));
#endif
    double number = lua_tonumber(L, index);
    if (!isfinite(number)) return json_null();
    bool is_integral = number == trunc(number) && fabs(number) < 0x1p63;
    return is_integral ? json_integer((json_int_t)number) : json_real(number);
}

/* Creates the node for the value at `index`; a table's node is empty. May push temporary values. */
static json_t *create_node(lua_State *L, int index) {
    size_t size;
    switch (lua_type(L, index)) {
    case LUA_TBOOLEAN: return json_boolean(lua_toboolean(L, index));
    case LUA_TNUMBER: return create_number(L, index);
    case LUA_TTABLE: return has_string_key(L, index) ? json_object() : json_array();
    default: const char *text = push_text(L, index, &size); return json_stringn(text, size);
    }
}

/* [-1, +0] Converts the top value and adds it to `parent`, under `key` unless that is nullptr. */
static void add_node(lua_State *L, json_t *parent, const char *key, size_t key_size, int depth) {
    int value = lua_gettop(L);
    luaL_checkstack(L, 6, nullptr);
    if (depth > MAX_DEPTH)
        luaL_error(L, "the data is nested too deeply for JSON (limit: %d levels)", MAX_DEPTH);
    json_t *node = create_node(L, value);
    if (key ? json_object_setn_new(parent, key, key_size, node)
            : json_array_append_new(parent, node))
        luaL_error(L, "not enough memory");
    lua_settop(L, value);
    for (int i = 1; json_is_array(node) && (lua_rawgeti(L, value, i), !lua_isnil(L, -1)); i++)
        add_node(L, node, nullptr, 0, depth + 1);
    for (lua_pushnil(L); json_is_object(node) && lua_next(L, value); lua_settop(L, value + 1)) {
        if (lua_type(L, value + 1) != LUA_TSTRING) continue;
        const char *name = push_text(L, value + 1, &key_size);
        lua_pushvalue(L, value + 2);
        add_node(L, node, name, key_size, depth + 1);
    }
    lua_settop(L, value - 1);
}

/* encode(value, to_text) returns compact JSON with sorted keys. to_text(x) must return valid UTF-8
 * for each key, and for each value that is not a table, number or boolean. */
static int encode(lua_State *L) {
    luaL_checktype(L, TO_TEXT, LUA_TFUNCTION);
    allocations *owned = push_allocations(L);
    lua_pushvalue(L, VALUE);
    add_node(L, owned->root = json_array(), nullptr, 0, 0);
    size_t flags = JSON_COMPACT | JSON_SORT_KEYS | JSON_ENCODE_ANY | JSON_REAL_PRECISION(14);
    owned->text = json_dumps(json_array_get(owned->root, 0), flags);
    if (!owned->text) return luaL_error(L, "not enough memory");
    lua_pushstring(L, owned->text);
    release_allocations(owned);
    return 1;
}

static void push_integer(lua_State *L, json_int_t value) {
#if LUA_VERSION_NUM >= 503
    lua_pushinteger(L, value);
#else
    lua_pushnumber(L, (lua_Number)value);
#endif
}

/* [-0, +1] Jansson's parser limits the depth of `node`, and therefore of this recursion. */
static void push_node(lua_State *L, json_t *node) {
    luaL_checkstack(L, 3, nullptr);
    switch (json_typeof(node)) {
    case JSON_OBJECT:
        lua_newtable(L);
        for (void *it = json_object_iter(node); it; it = json_object_iter_next(node, it)) {
            lua_pushlstring(L, json_object_iter_key(it), json_object_iter_key_len(it));
            push_node(L, json_object_iter_value(it));
            lua_rawset(L, -3);
        }
        break;
    case JSON_ARRAY:
        lua_newtable(L);
        for (size_t i = 0; i < json_array_size(node); i++) {
            push_node(L, json_array_get(node, i));
            lua_rawseti(L, -2, (int)i + 1);
        }
        break;
    case JSON_STRING: lua_pushlstring(L, json_string_value(node), json_string_length(node)); break;
    case JSON_INTEGER: push_integer(L, json_integer_value(node)); break;
    case JSON_REAL: lua_pushnumber(L, json_real_value(node)); break;
    case JSON_TRUE:
    case JSON_FALSE: lua_pushboolean(L, json_is_true(node)); break;
    case JSON_NULL: lua_pushnil(L); break;
    }
}

/* decode(text) returns the value, with nil for null. Raises an error if `text` is not JSON. */
static int decode(lua_State *L) {
    size_t size;
    const char *text = luaL_checklstring(L, 1, &size);
    /* Jansson's parser skips a zero byte that follows a number. */
    size_t zero_offset = strlen(text);
    if (zero_offset < size)
        return luaL_error(L, "invalid JSON at byte %d: zero byte", (int)zero_offset + 1);
    allocations *owned = push_allocations(L);
    json_error_t error;
    owned->root = json_loadb(text, size, JSON_DECODE_ANY | JSON_ALLOW_NUL, &error);
    if (!owned->root)
        return luaL_error(L, "invalid JSON at byte %d: %s", error.position, error.text);
    push_node(L, owned->root);
    release_allocations(owned);
    return 1;
}

/* is_utf8(bytes) returns whether the string is valid UTF-8. */
static int is_utf8(lua_State *L) {
    size_t size;
    const char *bytes = luaL_checklstring(L, 1, &size);
    json_t *text = json_stringn(bytes, size);
    json_decref(text);
    lua_pushboolean(L, text != nullptr);
    return 1;
}

[[gnu::visibility("default")]] int luaopen_moonstage_json(lua_State *L) {
    lua_createtable(L, 0, 3);
    lua_pushcfunction(L, decode);
    lua_setfield(L, -2, "decode");
    lua_pushcfunction(L, encode);
    lua_setfield(L, -2, "encode");
    lua_pushcfunction(L, is_utf8);
    lua_setfield(L, -2, "is_utf8");
    return 1;
}
