/* Encodes a function: its code, its upvalues, and the globals that it uses. */
#include "codec/encode_function.h"

#include "codec/encode.h"
#include "codec/encode_export.h"
#include "codec/extension_kinds.h"
#include "codec/function_code.h"

static int index_protected(lua_State *L) {
    lua_gettable(L, 1);
    return 1;
}

/* [-0, +1] Pushes `environment[name]`, or nil if a strict environment raises an error for it. */
static void push_global(lua_State *L, int environment, int name) {
    lua_pushvalue(L, name);
    if (msl_rawget(L, environment) != LUA_TNIL || !lua_getmetatable(L, environment)) return;
    lua_pop(L, 2);
    lua_pushcfunction(L, index_protected);
    lua_pushvalue(L, environment);
    lua_pushvalue(L, name);
    if (!lua_pcall(L, 2, 1, 0)) return;
    lua_pop(L, 1);
    lua_pushnil(L);
}

static bool is_standard_global(msl_encoder *e, int name, int value) {
    lua_State *L = e->L;
    msl_push_slot(L, e->vm, MSL_STANDARD_GLOBALS);
    lua_pushvalue(L, name);
    lua_rawget(L, -2);
    bool standard = lua_rawequal(L, -1, value);
    lua_pop(L, 2);
    return standard;
}

/* Writes the globals that the function names and the receiver lacks. The environment is on top. */
static bool encode_environment(msl_encoder *e, int info, int number) {
    lua_State *L = e->L;
    int environment = lua_gettop(L), names = environment + 2;
    if (msl_rawgeti(L, info, 2 * number + 2) != LUA_TNIL) {
        return msl_reject(
            e,
            "assigns to the global '%.64s'; actors share no globals, so make it a local "
            "or keep it in the actor's state",
            lua_tostring(L, -1));
    }
    size_t offset = ms_writer_offset(&e->writer);
    uint32_t parts = 0;
    ms_write_extension(&e->writer, MSL_ENVIRONMENT, 0);
    bool has_names = msl_rawgeti(L, info, 2 * number + 1) != LUA_TNIL;
    for (int i = 1; has_names && msl_rawgeti(L, names, i) != LUA_TNIL; i++, lua_settop(L, names)) {
        push_global(L, environment, names + 1);
        if (lua_isnil(L, -1) || is_standard_global(e, names + 1, names + 2)) continue;
        msl_encode_value(e, names + 1);
        if (!msl_encode_value(e, names + 2)) {
            return msl_prepend_path(e, " > global '%.48s'", lua_tostring(L, names + 1));
        }
        parts += 2;
    }
    ms_write_counts(&e->writer, offset, parts, 0);
    lua_settop(L, environment);
    return true;
}

static bool is_global_table(lua_State *L) {
    lua_pushglobaltable(L);
    bool same = lua_rawequal(L, -1, -2);
    lua_pop(L, 1);
    return same;
}

/* Whether the name on top is a standard global that `environment` does not provide. [-1, +0] */
static bool hides_global(msl_encoder *e, int environment) {
    lua_State *L = e->L;
    int name = lua_gettop(L);
    lua_pushnil(L);
    bool hides = !is_standard_global(e, name, name + 1);
    if (hides) {
        push_global(L, environment, name);
        hides = lua_isnil(L, -1);
    }
    lua_settop(L, name - 1);
    return hides;
}

/* Whether the table on top is the globals, or passes lookups on to them. Any other environment is
 * restricted, and is copied whole like any table. An `__index` function is opaque, so the test is
 * whether the privileged globals and those that the function names are all visible. */
static bool inherits_globals(msl_encoder *e, int info, int number) {
    static const char *const privileged[] = {"_G", "os", "io", "debug", "load", "require"};
    lua_State *L = e->L;
    int environment = lua_gettop(L);
    if (is_global_table(L)) return true;
    if (!lua_getmetatable(L, environment)) return false;
    msl_push_slot(L, e->vm, MSL_ENVIRONMENT_META);
    bool is_received_environment = lua_rawequal(L, -1, -2), is_restricted = false;
    lua_settop(L, environment);
    if (is_received_environment) return true;
    for (size_t i = 0; !is_restricted && i < sizeof privileged / sizeof *privileged; i++) {
        lua_pushstring(L, privileged[i]);
        is_restricted = hides_global(e, environment);
    }
    bool has_names = msl_rawgeti(L, info, 2 * number + 1) != LUA_TNIL;
    for (int i = 1; has_names && !is_restricted && msl_rawgeti(L, environment + 1, i) != LUA_TNIL;
         i++) {
        is_restricted = hides_global(e, environment);
    }
    lua_settop(L, environment);
    return !is_restricted;
}

static bool is_environment(msl_encoder *e, const char *name, int info, int number) {
    if (MSL_HAS_FUNCTION_ENVIRONMENTS || (*name && *name != '_' && *name != '(') ||
        !lua_istable(e->L, -1))
        return false;
    /* Stripped code has no upvalue names, so there only the global table itself counts. */
    return *name == '_' ? !strcmp(name, "_ENV") && inherits_globals(e, info, number)
                        : is_global_table(e->L);
}

/* The value of the upvalue is on top. */
static bool encode_upvalue(msl_encoder *e, int function, size_t offset, int number,
                           const char *name) {
    const msl_seen_entry *shared =
        msl_find_or_add_seen(e, lua_upvalueid(e->L, function, number), offset, number);
    if (shared) {
        ms_write_extension(&e->writer, MSL_SHARED_UPVALUE, 2);
        ms_write_backref(&e->writer, shared->offset);
        ms_write_integer(&e->writer, shared->upvalue);
        return true;
    }
    return msl_encode_value(e, lua_gettop(e->L)) || msl_prepend_path(e, " > upvalue '%.48s'", name);
}

static bool encode_captures(msl_encoder *e, int function, int info, size_t offset) {
    lua_State *L = e->L;
    uint32_t parts = 1;
    if (MSL_HAS_FUNCTION_ENVIRONMENTS) {
        msl_push_environment(L, function);
        if (inherits_globals(e, info, 1)) {
            if (!encode_environment(e, info, 1)) return false;
        } else if (!msl_encode_value(e, lua_gettop(L))) {
            return msl_prepend_path(e, " > its environment");
        }
        lua_pop(L, 1);
        parts++;
    }
    const char *name;
    for (int number = 1; (name = lua_getupvalue(L, function, number)); number++, parts++) {
        if (is_environment(e, name, info, number)
                ? !encode_environment(e, info, number)
                : !encode_upvalue(e, function, offset, number, name)) {
            return false;
        }
        lua_settop(L, info);
    }
    ms_write_counts(&e->writer, offset, parts, 0);
    return true;
}

bool msl_encode_function(msl_encoder *e, int index) {
    lua_State *L = e->L;
    bool is_c_function = lua_iscfunction(L, index);
    if (msl_encode_export(e, index, is_c_function)) return true;
    if (is_c_function) {
        return msl_reject(e, "is a C function that no loaded module exports, so it cannot be sent "
                             "between actors; obtain it inside the actor");
    }
    /* A function whose info is cached cannot belong to a module that is not indexed yet. */
    if (!msl_push_function_info(L, e->vm, index, false)) {
        lua_pop(L, 1);
        if (msl_encode_export(e, index, true)) return true;
        msl_push_function_info(L, e->vm, index, true);
    }
    int info = lua_gettop(L);
    size_t offset = ms_writer_offset(&e->writer);
    const msl_seen_entry *earlier = msl_find_or_add_seen(e, lua_topointer(L, index), offset, 0);
    if (earlier) {
        ms_write_backref(&e->writer, earlier->offset);
        lua_pop(L, 1);
        return true;
    }
    ms_write_extension(&e->writer, MSL_FUNCTION, 0);
    if (msl_rawgeti(L, info, MSL_INFO_CODE) == LUA_TNUMBER) {
        ms_write_key(&e->writer, (uint64_t)lua_tointeger(L, -1));
    } else {
        msl_encode_value(e, info + 1);
    }
    lua_rawgeti(L, info, MSL_INFO_ASSIGNS_UPVALUE);
    e->mutable |= lua_toboolean(L, -1);
    lua_settop(L, info);

    bool captured = e->captured, frozen = e->frozen, in_constant = e->in_constant;
    int container = e->container;
    e->container = index;
    e->in_constant = false;
    e->captured = true;
    e->frozen = false;
    if (!encode_captures(e, index, info, offset)) return false;
    e->captured = captured;
    e->frozen = frozen;
    e->in_constant = in_constant;
    e->container = container;
    lua_pop(L, 1);
    return true;
}
