/* Encodes the values that modules export. vm/modules/exports.lua describes their kinds. */
#include "codec/encode_export.h"

#include "codec/extension_kinds.h"
#include "vm/modules/search_paths.h"

enum { NAMED_EXPORT = 'r', DATA_EXPORT = 'd' };
/* The results of the helper `select_encoding`. */
enum { AS_COPY, AS_NAME, AS_CONSTANT, AS_CHECKED_NAME };

/* [-1, +0] The sum of the addresses of the values in the table on top. */
static uintptr_t sum_addresses(lua_State *L) {
    uintptr_t sum = 0;
    if (lua_istable(L, -1)) {
        /* LuaJIT marks a module that is still loading with a userdata. */
        for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
            sum += lua_isuserdata(L, -1) ? 0 : (uintptr_t)lua_topointer(L, -1);
        }
    }
    lua_pop(L, 1);
    return sum;
}

/* Changes when a module is loaded or replaced, or the script changes how modules are found. */
static uintptr_t fingerprint_modules(lua_State *L, const msl_vm *vm) {
    uintptr_t sum = 0;
    lua_getfield(L, LUA_REGISTRYINDEX, "_LOADED");
    if (vm->is_host) {
        lua_getfield(L, -1, "package");
        if (lua_istable(L, -1)) {
            lua_getfield(L, -1, "preload");
            sum += sum_addresses(L);
            lua_getfield(L, -1, MSL_SEARCHERS_FIELD);
            sum += sum_addresses(L);
        }
        lua_pop(L, 1);
    }
    return sum + sum_addresses(L);
}

static bool index_new_modules(msl_encoder *e) {
    if (e->modules_checked) return false;
    e->modules_checked = true;
    uintptr_t modules = fingerprint_modules(e->L, e->vm);
    if (modules == e->vm->module_fingerprint) return false;
    e->vm->module_fingerprint = modules;
    if (e->vm->is_host) msl_sync_paths(e->L, e->vm);
    msl_push_helper(e->L, e->vm, "index_modules");
    lua_call(e->L, 0, 0);
    return true;
}

static int select_encoding(msl_encoder *e, int index, char kind) {
    if (e->frozen && (kind == NAMED_EXPORT || kind == DATA_EXPORT) && lua_istable(e->L, index)) {
        return AS_COPY;
    }
    if (kind == NAMED_EXPORT) return AS_NAME;
    if (kind == DATA_EXPORT && !e->captured) return AS_COPY;
    lua_State *L = e->L;
    msl_push_helper(L, e->vm, "select_encoding");
    lua_pushvalue(L, index);
    if (e->container) {
        lua_pushvalue(L, e->container);
    } else {
        lua_pushnil(L);
    }
    lua_pushboolean(L, e->captured);
    lua_pushboolean(L, e->in_constant);
    lua_pushboolean(L, e->start_flags >= 0 && !e->container);
    lua_call(L, 5, 1);
    int encoding = (int)lua_tointeger(L, -1);
    lua_pop(L, 1);
    return encoding;
}

msl_export_result msl_encode_export(msl_encoder *e, int index, bool may_index) {
    lua_State *L = e->L;
    lua_pushvalue(L, index);
    if (msl_rawget(L, e->exports) != LUA_TSTRING) {
        lua_pop(L, 1);
        return may_index && index_new_modules(e) ? msl_encode_export(e, index, false)
                                                 : MSL_EXPORT_NONE;
    }
    size_t size;
    const char *path = lua_tolstring(L, -1, &size);
    int encoding = select_encoding(e, index, *path);
    if (encoding != AS_COPY) {
        bool is_name = encoding == AS_NAME;
        ms_write_extension(&e->writer, is_name ? MSL_EXPORT_PATH : MSL_CONSTANT, is_name ? 1 : 3);
        if (!is_name) ms_write_boolean(&e->writer, encoding == AS_CHECKED_NAME);
        ms_write_string(&e->writer, path, size);
    }
    lua_pop(L, 1);
    return encoding == AS_COPY   ? MSL_EXPORT_NONE
           : encoding == AS_NAME ? MSL_EXPORT_WRITTEN
                                 : MSL_EXPORT_NEEDS_COPY;
}
