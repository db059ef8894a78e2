/* The code of the functions in messages. The sender dumps and scans it once, the code cache stores
 * it once for the system, and each receiver loads it once.
 *
 * The cache never frees code, because any message may refer to it. It therefore stores only code
 * that was loaded from a file; generated code is embedded in its messages. */
#include "codec/function_code.h"

#include "codec/code_cache.h"
#include "interpreter/bytecode.h"
#include "interpreter/compat.h"
#include "interpreter/interpreter.h"

/* A VM's cache of factories is emptied when their dumps and overheads add up to the maximum. */
enum { MAX_FACTORY_BYTES = 1 << 20, FACTORY_OVERHEAD = 256 };

static intptr_t get_prototype_key(lua_State *L, int function, bool can_read_prototypes) {
    return can_read_prototypes ? msl_read_prototype_address(L, function)
                               : (intptr_t)lua_topointer(L, function);
}

static int add_to_dump(lua_State *, const void *bytes, size_t size, void *buffer) {
    ms_write_encoded(buffer, bytes, size);
    return 0;
}

/* [-0, +1] */
static const uint8_t *push_dump(lua_State *L, msl_vm *vm, int function, size_t *size) {
    ms_writer bytes;
    ms_writer_init(&bytes, vm->domain);
    lua_pushvalue(L, function);
    msl_dump(L, add_to_dump, &bytes);
    lua_pop(L, 1);
    ms_msg *dump = ms_writer_finish(&bytes);
    if (!dump) luaL_error(L, "the bytecode of a function is too large for a message");
    ms_reader reader = ms_msg_reader(dump);
    lua_pushlstring(L, (const char *)reader.at, (size_t)(reader.end - reader.at));
    ms_msg_free(vm->domain, dump);
    return (const uint8_t *)lua_tolstring(L, -1, size);
}

/* Adds a field name to the function info on top. A list of names also has each name as a key, to
 * exclude duplicates. */
static void record_field(void *context, int environment, const char *name, size_t size,
                         bool assigned) {
    lua_State *L = context;
    int info = lua_gettop(L);
    lua_pushlstring(L, name, size);
    if (assigned) {
        lua_rawseti(L, info, 2 * environment + 2);
        return;
    }
    if (msl_rawgeti(L, info, 2 * environment + 1) == LUA_TNIL) {
        lua_pop(L, 1);
        lua_newtable(L);
        lua_pushvalue(L, -1);
        lua_rawseti(L, info, 2 * environment + 1);
    }
    lua_pushvalue(L, info + 1);
    if (msl_rawget(L, info + 2) == LUA_TNIL) {
        lua_pushvalue(L, info + 1);
        lua_pushboolean(L, true);
        lua_rawset(L, info + 2);
        lua_pushvalue(L, info + 1);
        lua_rawseti(L, info + 2, (int)lua_rawlen(L, info + 2) + 1);
    }
    lua_settop(L, info);
}

static bool is_from_file(lua_State *L, int function) {
    lua_Debug info;
    lua_pushvalue(L, function);
    lua_getinfo(L, ">S", &info);
    return info.source[0] == '@';
}

/* [-0, +1] */
static void push_new_info(lua_State *L, msl_vm *vm, int function) {
    size_t size;
    const uint8_t *dump = push_dump(L, vm, function, &size);
    const uint8_t **scratch = msl_newuserdata(L, size * sizeof *scratch);
    lua_createtable(L, 8, 0);
    msl_scan scan = {record_field, L, false};
    if (!msl_bytecode_scan(dump, size, scratch, &scan)) {
        luaL_error(L, "moonstage cannot read the bytecode of this interpreter");
    }
    uint64_t key = is_from_file(L, function) ? msl_code_cache_add(vm->shared, dump, size) : 0;
    if (key) {
        msl_pushint(L, (int64_t)key);
    } else {
        lua_pushvalue(L, -3);
    }
    lua_rawseti(L, -2, MSL_INFO_CODE);
    lua_pushboolean(L, scan.assigns_upvalue);
    lua_rawseti(L, -2, MSL_INFO_ASSIGNS_UPVALUE);
    lua_replace(L, -3);
    lua_pop(L, 1);
}

/* The address of a prototype is a safe key, because its entry is collected with the closure that
 * keeps the prototype alive. */
bool msl_push_function_info(lua_State *L, msl_vm *vm, int function, bool create) {
    int top = lua_gettop(L);
    intptr_t prototype = get_prototype_key(L, function, vm->can_read_prototypes);
    msl_push_slot(L, vm, MSL_FUNCTION_INFO);
    msl_push_slot(L, vm, MSL_PROTOTYPES);
    msl_pushint(L, prototype);
    lua_rawget(L, top + 2);
    bool is_cached = msl_rawget(L, top + 1) == LUA_TTABLE;
    if (!is_cached && create) {
        lua_pop(L, 1);
        push_new_info(L, vm, function);
        lua_pushvalue(L, function);
        lua_pushvalue(L, -2);
        lua_rawset(L, top + 1);
        msl_pushint(L, prototype);
        lua_pushvalue(L, function);
        lua_rawset(L, top + 2);
    }
    lua_replace(L, top + 1);
    lua_settop(L, top + 1);
    return is_cached;
}

static void push_loaded(lua_State *L, const char *dump, size_t size) {
    if (luaL_loadbufferx(L, dump, size, "=moonstage", "b")) lua_error(L);
}

/* [-0, +1] Pushes a factory for `dump`, or false if the dump cannot be wrapped. */
static void push_factory(lua_State *L, const char *dump, size_t size) {
    const uint8_t **scratch =
        msl_newuserdata(L, size * sizeof *scratch + msl_get_max_wrapped_size(size));
    uint8_t *wrapped = (uint8_t *)(scratch + size);
    size_t wrapped_size = msl_bytecode_wrap((const uint8_t *)dump, size, scratch, wrapped);
    if (!wrapped_size ||
        luaL_loadbufferx(L, (const char *)wrapped, wrapped_size, "=moonstage", "b")) {
        lua_pop(L, wrapped_size != 0);
        lua_pushboolean(L, false);
    }
    lua_remove(L, -2);
}

void msl_clear_factories(lua_State *L, msl_vm *vm) {
    lua_newtable(L);
    lua_rawseti(L, LUA_REGISTRYINDEX, vm->slots[MSL_FACTORIES]);
    vm->factory_bytes = 0;
}

/* [-0, +1] What MSL_FACTORIES is indexed by: the key of stored code, or else the dump itself. */
static void push_factory_key(lua_State *L, const ms_value *code) {
    if (MSL_UNLIKELY(code->type == MS_STRING)) {
        lua_pushlstring(L, code->as.string.data, code->as.string.size);
    } else {
        msl_pushint(L, code->as.integer);
    }
}

static const char *find_dump(msl_vm *vm, const ms_value *code, size_t *size) {
    if (code->type != MS_STRING)
        return msl_code_cache_find(vm->shared, (uint64_t)code->as.integer, size);
    *size = code->as.string.size;
    return code->as.string.data;
}

void msl_push_closure(lua_State *L, msl_vm *vm, const ms_value *code) {
    msl_push_slot(L, vm, MSL_FACTORIES);
    push_factory_key(L, code);
    int type = msl_rawget(L, -2);
    if (MSL_UNLIKELY(type != LUA_TFUNCTION)) {
        size_t size = 0;
        const char *dump = find_dump(vm, code, &size);
        if (!dump)
            luaL_error(L, "a message refers to code that is not in this system's code cache");
        if (type == LUA_TNIL && vm->can_wrap_bytecode) {
            lua_pop(L, 1);
            push_factory(L, dump, size);
            push_factory_key(L, code);
            lua_pushvalue(L, -2);
            lua_rawset(L, -4);
            vm->factory_bytes += size + FACTORY_OVERHEAD;
            if (vm->factory_bytes > MAX_FACTORY_BYTES) msl_clear_factories(L, vm);
        }
        if (!lua_isfunction(L, -1)) {
            lua_pop(L, 2);
            push_loaded(L, dump, size);
            return;
        }
    }
    lua_call(L, 0, 1);
    lua_remove(L, -2);
}

/* [-0, +1] A closure from the factory at `factory`, with its one upvalue set to `start`. */
static void push_counter(lua_State *L, int factory, int start) {
    lua_pushvalue(L, factory);
    lua_call(L, 0, 1);
    lua_pushinteger(L, start);
    if (!lua_setupvalue(L, -2, 1)) lua_pop(L, 1);
}

static bool counts_to(lua_State *L, int counter, int expected) {
    lua_pushvalue(L, counter);
    bool matches = !lua_pcall(L, 0, 1, 0) && lua_tointeger(L, -1) == expected;
    lua_pop(L, 1);
    return matches;
}

void msl_test_bytecode(lua_State *L, msl_vm *vm) {
    static const char source[] =
        "local function make(n) return function() n = n + 1 return n end end "
        "return make(0), make(0), make";
    int top = lua_gettop(L);
    if (luaL_loadstring(L, source)) lua_error(L);
    lua_call(L, 0, 3);
    vm->can_read_prototypes =
        get_prototype_key(L, top + 1, true) == get_prototype_key(L, top + 2, true) &&
        get_prototype_key(L, top + 1, true) != get_prototype_key(L, top + 3, true);
    size_t size;
    const char *dump = (const char *)push_dump(L, vm, top + 1, &size);
    push_factory(L, dump, size);
    if (lua_isfunction(L, top + 5)) {
        push_counter(L, top + 5, 10);
        push_counter(L, top + 5, 20);
        vm->can_wrap_bytecode =
            counts_to(L, top + 6, 11) && counts_to(L, top + 7, 21) && counts_to(L, top + 6, 12);
    }
    lua_settop(L, top);
}
