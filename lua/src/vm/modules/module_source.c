/* Conversions between loaders and entries of the module table. */
#include "vm/modules/module_source.h"

#include "interpreter/bytecode.h"
#include "interpreter/compat.h"
#include "vm/errors.h"
#include "vm/worker_libraries.h"

#include <dlfcn.h>

bool msl_is_library_module(const char *name) {
    constexpr size_t PREFIX_SIZE = sizeof "moonstage" - 1;
    return !strncmp(name, "moonstage", PREFIX_SIZE) &&
           (!name[PREFIX_SIZE] || name[PREFIX_SIZE] == '.');
}

static msl_source_lifetime get_lifetime(const msl_vm *vm, const char *name) {
    if (vm->is_host || msl_is_library_module(name)) return MSL_LIFETIME_PROCESS;
    return msl_get_guest_settings(vm) ? MSL_LIFETIME_LAB : MSL_LIFETIME_SYSTEM;
}

static bool store_source(lua_State *L, msl_vm *vm, const char *name,
                         const msl_module_source *source, bool replace) {
    return msl_module_table_store(L, vm->shared->modules, name, source, get_lifetime(vm, name),
                                  replace);
}

/* [-0, +1] */
static bool push_source(lua_State *L, msl_vm *vm, const char *name, bool with_bytes,
                        msl_module_source *source) {
    return msl_module_table_push(L, vm->shared->modules, name, get_lifetime(vm, name), with_bytes,
                                 source);
}

bool msl_is_plain_chunk(lua_State *L, int index) {
    if (!lua_isfunction(L, index)) return false;
    lua_Debug function;
    int top = lua_gettop(L);
    lua_pushvalue(L, index);
    lua_getinfo(L, ">Su", &function);
    if (*function.what != 'm' || function.nups != !MSL_HAS_FUNCTION_ENVIRONMENTS) return false;
    msl_push_environment(L, index);
    lua_pushglobaltable(L);
    bool is_plain = lua_rawequal(L, -1, -2);
    lua_settop(L, top);
    return is_plain;
}

typedef struct {
    char *bytes;
    size_t size, capacity;
} dump_buffer;

static int append_to_dump(lua_State *, const void *bytes, size_t size, void *context) {
    dump_buffer *dump = context;
    if (dump->size + size <= dump->capacity && size) memcpy(dump->bytes + dump->size, bytes, size);
    dump->size += size;
    return 0;
}

/* Sets the kind, chunk name and bytes of `source`, which point into the values that it pushes. */
static void push_bytecode(lua_State *L, int chunk, msl_module_source *source) {
    lua_Debug function;
    lua_pushvalue(L, chunk);
    lua_getinfo(L, ">S", &function);
    source->chunk_name = function.source;

    dump_buffer measured = {};
    lua_pushvalue(L, chunk);
    msl_dump(L, append_to_dump, &measured);
    dump_buffer dump = {msl_newuserdata(L, measured.size), 0, measured.size};
    lua_pushvalue(L, chunk);
    msl_dump(L, append_to_dump, &dump);
    source->kind = MSL_SOURCE_BYTECODE;
    source->bytes = dump.bytes;
    source->size = dump.size;
}

/* LuaJIT's dump omits the keys that a table constructor preallocates, and a factory restores them.
 */
static bool store_chunk(lua_State *L, msl_vm *vm, const char *name, int chunk,
                        msl_module_source source, bool replace) {
    int top = lua_gettop(L);
    push_bytecode(L, chunk, &source);
    if (MSL_DUMP_OMITS_TABLE_KEYS) {
        const uint8_t **scratch = msl_newuserdata(L, source.size * sizeof *scratch +
                                                         msl_get_max_wrapped_size(source.size));
        uint8_t *factory = (uint8_t *)(scratch + source.size);
        size_t size =
            msl_bytecode_wrap((const uint8_t *)source.bytes, source.size, scratch, factory);
        if (size && !luaL_loadbufferx(L, (const char *)factory, size, source.chunk_name, "b")) {
            source.kind = MSL_SOURCE_FACTORY;
            source.bytes = (const char *)factory;
            source.size = size;
        }
    }
    bool is_stored = store_source(L, vm, name, &source, replace);
    lua_settop(L, top);
    return is_stored;
}

/* Keeps the library that contains `function` mapped after the VM that opened it is closed. */
static void pin_library(lua_CFunction function) {
    Dl_info symbol;
    if (!dladdr((void *)function, &symbol)) return;
    void *library = dlopen(symbol.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
    if (library) dlclose(library);
}

bool msl_store_loader(lua_State *L, msl_vm *vm, const char *name, int loader, bool replace) {
    msl_module_source source = {
        .chunk_name = "",
        .loader_data = lua_type(L, loader + 1) == LUA_TSTRING ? lua_tostring(L, loader + 1) : ""};
    if (msl_is_plain_chunk(L, loader)) return store_chunk(L, vm, name, loader, source, replace);

    int top = lua_gettop(L);
    lua_CFunction native = msl_get_native_loader(L, loader);
    if (native) {
        pin_library(native);
        source.kind = MSL_SOURCE_NATIVE;
        source.bytes = (const char *)&native;
        source.size = sizeof native;
    } else {
        msl_push_helper(L, vm, "serialize_loader");
        if (lua_isfunction(L, -1)) {
            lua_pushvalue(L, loader);
            lua_call(L, 1, 1);
        }
        source.kind = MSL_SOURCE_CLOSURE;
        source.bytes = lua_tolstring(L, -1, &source.size);
    }
    bool is_stored = !source.bytes || store_source(L, vm, name, &source, replace);
    if (!source.bytes && replace) msl_module_table_remove(vm->shared->modules, name);
    lua_settop(L, top);
    return is_stored;
}

/* [-0, +1] */
static void push_loader(lua_State *L, msl_vm *vm, const char *name,
                        const msl_module_source *source) {
    if (source->kind == MSL_SOURCE_NATIVE) {
        lua_CFunction native;
        memcpy((void *)&native, source->bytes, sizeof native);
        lua_pushcfunction(L, native);
    } else if (source->kind == MSL_SOURCE_CLOSURE) {
        msl_push_helper(L, vm, "deserialize_loader");
        lua_pushlstring(L, source->bytes, source->size);
        lua_pushstring(L, name);
        lua_call(L, 2, 1);
    } else if (luaL_loadbufferx(L, source->bytes, source->size, source->chunk_name, "b")) {
        lua_error(L);
    } else if (source->kind == MSL_SOURCE_FACTORY) {
        lua_call(L, 0, 1);
    }
}

bool msl_push_stored_loader(lua_State *L, msl_vm *vm, const char *name) {
    msl_module_source source;
    if (!push_source(L, vm, name, true, &source)) {
        lua_pop(L, 1);
        return false;
    }
    push_loader(L, vm, name, &source);
    lua_pushstring(L, *source.loader_data ? source.loader_data : nullptr);
    lua_remove(L, -3);
    return true;
}

static msl_vm *check_open_vm(lua_State *L) {
    msl_vm *vm = msl_get_vm(L);
    if (!vm->shared) msl_throw_new(L, vm, MS_EDEAD, "the system has shut down");
    return vm;
}

/* set_module_loader(name, loader, loader_data, is_confirmed) replaces the entry for name, or
 * removes it if loader is nil. */
static int set_module_loader(lua_State *L) {
    msl_vm *vm = check_open_vm(L);
    const char *name = luaL_checkstring(L, 1);
    lua_settop(L, 4);
    if (lua_isfunction(L, 2)) {
        msl_store_loader(L, vm, name, 2, true);
        if (lua_toboolean(L, 4)) msl_module_table_confirm(vm->shared->modules, name);
    } else {
        msl_module_table_remove(vm->shared->modules, name);
    }
    return 0;
}

/* get_module_loader(name) returns the stored loader and loader data, or nothing. */
static int get_module_loader(lua_State *L) {
    return msl_push_stored_loader(L, check_open_vm(L), luaL_checkstring(L, 1)) ? 2 : 0;
}

/* describe_module_source(name) returns the chunk name, whether the loader is a closure, and whether
 * it is confirmed; or nothing. */
static int describe_module_source(lua_State *L) {
    msl_module_source source;
    if (!push_source(L, check_open_vm(L), luaL_checkstring(L, 1), false, &source)) return 0;
    lua_pushstring(L, source.chunk_name);
    lua_pushboolean(L, source.kind == MSL_SOURCE_CLOSURE);
    lua_pushboolean(L, source.is_confirmed);
    return 3;
}

const luaL_Reg msl_module_source_functions[] = {{"set_module_loader", set_module_loader},
                                                {"get_module_loader", get_module_loader},
                                                {"describe_module_source", describe_module_source},
                                                {nullptr, nullptr}};
