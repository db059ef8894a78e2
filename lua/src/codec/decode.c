/* Decodes a message into Lua values. A message may come from another node, so all of it is
 * validated, and every failure raises a Lua error. */
#include "codec/decode.h"

#include "codec/extension_kinds.h"
#include "codec/function_code.h"
#include "vm/modules/search_paths.h"
#include "vm/refs.h"
#include "vm/script_state.h"
#include "vm/userdata.h"

enum { STACK_SLOTS_PER_LEVEL = 8, CACHED_IMPORT = 'r' };

typedef struct {
    lua_State *L;
    msl_vm *vm;
    ms_reader reader;
    const uint8_t *start;
    int shared; /* The stack index of the table of shared objects, by offset; or 0 if there is none
                   yet. */
    int base, depth;
} decoder;

static void raise_malformed(const decoder *d) { luaL_error(d->L, "a message is malformed"); }

static MSL_INLINE void read_value(decoder *d, ms_value *value) {
    if (MSL_UNLIKELY(!ms_read(&d->reader, value))) raise_malformed(d);
}

/* Records the object on top for later back-references. The table is inserted below all the results.
 */
static MSL_NOINLINE void record_shared(decoder *d, const uint8_t *at) {
    lua_State *L = d->L;
    if (!d->shared) {
        lua_newtable(L);
        lua_insert(L, d->shared = d->base + 1);
    }
    lua_pushvalue(L, -1);
    lua_rawseti(L, d->shared, (int)(at - d->start));
}

static void push_compound(decoder *d, const ms_value *value, const uint8_t *at);

static MSL_INLINE void push_value(decoder *d, size_t max_cached_size) {
    lua_State *L = d->L;
    const uint8_t *at = d->reader.at;
    ms_value value;
    read_value(d, &value);
    switch (value.type) {
    case MS_NIL: lua_pushnil(L); break;
    case MS_FALSE:
    case MS_TRUE: lua_pushboolean(L, value.type == MS_TRUE); break;
    case MS_INTEGER: msl_pushint(L, value.as.integer); break;
    case MS_FLOAT: lua_pushnumber(L, value.as.number); break;
    case MS_STRING:
        if (value.as.string.size <= max_cached_size) {
            msl_push_cached_string(L, &d->vm->strings, value.as.string.data, value.as.string.size);
        } else {
            lua_pushlstring(L, value.as.string.data, value.as.string.size);
        }
        break;
    default: {
        ms_value copy = value; /* So that `value` itself can stay in registers. */
        push_compound(d, &copy, at);
    }
    }
}

/* A string value of more than 3 bytes is unlikely to recur, so it bypasses the string cache. */
static MSL_INLINE void push_next(decoder *d) { push_value(d, 3); }

static MSL_NOINLINE void push_part(decoder *d) { push_next(d); }

/* Decodes the items and pairs of `table` into the Lua table on top. */
static void fill_table(decoder *d, const ms_value *table) {
    for (uint32_t i = 1, items = table->as.compound.items; i <= items; i++) {
        push_next(d);
        lua_rawseti(d->L, -2, (int)i);
    }
    for (uint32_t pairs = table->as.compound.pairs; pairs; pairs--) {
        push_value(d, MSL_MAX_CACHED_STRING_BYTES);
        push_next(d);
        lua_rawset(d->L, -3);
    }
}

static void push_new_table(decoder *d, const ms_value *table) {
    lua_createtable(d->L, (int)table->as.compound.items, (int)table->as.compound.pairs);
}

static bool read_if_extension(decoder *d, unsigned kind, ms_value *value) {
    ms_reader rest = d->reader;
    if (!ms_read(&rest, value) || value->type != MS_EXTENSION || value->as.compound.kind != kind)
        return false;
    d->reader = rest;
    return true;
}

static void push_environment(decoder *d, const ms_value *value) {
    lua_State *L = d->L;
    if (!value->as.compound.items) {
        lua_pushglobaltable(L);
        return;
    }
    ms_value table = {.as.compound.pairs = value->as.compound.items / 2};
    push_new_table(d, &table);
    fill_table(d, &table);
    msl_push_slot(L, d->vm, MSL_ENVIRONMENT_META);
    lua_setmetatable(L, -2);
}

static void join_upvalue(decoder *d, int number) {
    lua_State *L = d->L;
    push_part(d);
    push_part(d);
    int other = (int)lua_tointeger(L, -1);
    if (!lua_isfunction(L, -2) || lua_iscfunction(L, -2) || !lua_getupvalue(L, -2, other) ||
        !lua_getupvalue(L, -4, number)) {
        raise_malformed(d);
    }
    lua_upvaluejoin(L, -5, number, -4, other);
    lua_pop(L, 4);
}

static void push_function(decoder *d, const ms_value *function, const uint8_t *at) {
    lua_State *L = d->L;
    ms_value part;
    read_value(d, &part);
    if (function->as.compound.items < 1 + MSL_HAS_FUNCTION_ENVIRONMENTS ||
        (part.type != MS_STRING && part.type != MS_KEY))
        raise_malformed(d);
    if (MSL_HAS_FFI && !d->vm->is_host) msl_update_worker_if_stale(L, d->vm);
    msl_push_closure(L, d->vm, &part);
    if (function->shared) record_shared(d, at);
    if (MSL_HAS_FUNCTION_ENVIRONMENTS) {
        push_part(d);
        if (!lua_istable(L, -1)) raise_malformed(d);
        msl_set_environment(L, -2);
    }
    for (int number = 1; number < (int)function->as.compound.items - MSL_HAS_FUNCTION_ENVIRONMENTS;
         number++) {
        if (read_if_extension(d, MSL_SHARED_UPVALUE, &part)) {
            join_upvalue(d, number);
            continue;
        }
        push_part(d);
        if (!lua_setupvalue(L, -2, number)) raise_malformed(d);
    }
}

/* [-argument_count, +1] Calls a helper that may load a module. */
static void call_importer(lua_State *L, msl_vm *vm, const char *helper, int argument_count) {
    if (!vm->is_host) msl_sync_paths(L, vm);
    msl_push_helper(L, vm, helper);
    lua_insert(L, -argument_count - 1);
    vm->import_depth++;
    int status = msl_call_restricted(L, vm, argument_count, 1);
    vm->import_depth--;
    if (status) lua_error(L);
}

/* The parts are whether a function captures it, its path, and its copy. */
static void push_constant(decoder *d) {
    push_part(d);
    push_part(d);
    push_part(d);
    if (lua_type(d->L, -2) != LUA_TSTRING || !lua_istable(d->L, -1)) raise_malformed(d);
    call_importer(d->L, d->vm, "import_constant", 3);
}

static void push_import(decoder *d) {
    lua_State *L = d->L;
    msl_vm *vm = d->vm;
    push_part(d);
    if (lua_type(L, -1) != LUA_TSTRING) raise_malformed(d);
    msl_push_slot(L, vm, MSL_IMPORTS);
    lua_pushvalue(L, -2);
    if (MSL_UNLIKELY(msl_rawget(L, -2) == LUA_TNIL)) {
        lua_pop(L, 1);
        lua_pushvalue(L, -2);
        call_importer(L, vm, "import", 1);
        if (*lua_tostring(L, -3) == CACHED_IMPORT) {
            lua_pushvalue(L, -3);
            lua_pushvalue(L, -2);
            lua_rawset(L, -4);
        }
    }
    lua_replace(L, -3);
    lua_pop(L, 1);
}

static void push_frozen(decoder *d, const ms_value *frozen, const uint8_t *at) {
    ms_value table;
    read_value(d, &table);
    if (table.type != MS_TABLE) raise_malformed(d);
    push_new_table(d, &table);
    msl_new_frozen(d->L, d->vm);
    if (frozen->shared) record_shared(d, at);
    lua_getuservalue(d->L, -1);
    fill_table(d, &table);
    lua_pop(d->L, 1);
}

static void push_reply_handle(decoder *d) {
    ms_value caller, token;
    read_value(d, &caller);
    read_value(d, &token);
    if (caller.type != MS_REF || token.type != MS_INTEGER) raise_malformed(d);
    msl_reply_handle *handle = msl_new_userdata(d->L, d->vm, sizeof *handle, MSL_REPLY_META);
    *handle = (msl_reply_handle){
        caller.as.ref.node, {ms_id_on_node(caller.as.ref.id), (ms_token)token.as.integer}, 0};
}

/* [-1, +0] Sets the value on top as the metatable of the value below it. */
static void set_metatable(decoder *d) {
    if (!lua_istable(d->L, -2) || !lua_istable(d->L, -1)) raise_malformed(d);
    lua_setmetatable(d->L, -2);
}

static MSL_NOINLINE void push_extension(decoder *d, const ms_value *value, const uint8_t *at) {
    switch (value->as.compound.kind) {
    case MSL_FUNCTION: push_function(d, value, at); break;
    case MSL_ENVIRONMENT: push_environment(d, value); break;
    case MSL_EXPORT_PATH: push_import(d); break;
    case MSL_CONSTANT: push_constant(d); break;
    case MSL_FROZEN: push_frozen(d, value, at); break;
    case MSL_REPLY_HANDLE: push_reply_handle(d); break;
    case MSL_OBJECT:
        push_part(d);
        push_part(d);
        set_metatable(d);
        d->vm->hooks->on_decode_object(d->L, d->vm, lua_gettop(d->L));
        break;
    default: raise_malformed(d);
    }
}

static void push_compound(decoder *d, const ms_value *value, const uint8_t *at) {
    lua_State *L = d->L;
    if (MSL_UNLIKELY(++d->depth > 3 * MS_MAX_DEPTH || !lua_checkstack(L, STACK_SLOTS_PER_LEVEL))) {
        luaL_error(L, "a message is nested too deeply to be read here");
    }
    if (value->type == MS_TABLE) {
        push_new_table(d, value);
        if (MSL_UNLIKELY(value->shared)) record_shared(d, at);
        fill_table(d, value);
    } else if (value->type == MS_REF) {
        msl_push_node_ref(L, d->vm, value->as.ref.node, value->as.ref.id);
    } else if (value->type == MS_EXTENSION) {
        push_extension(d, value, at);
    } else if (value->type == MS_ERROR) {
        push_part(d);
        msl_push_slot(L, d->vm, MSL_ERROR_META);
        set_metatable(d);
    } else if (value->type != MS_BACKREF || !d->shared ||
               msl_rawgeti(L, d->shared, (int)(value->as.target - d->start)) == LUA_TNIL) {
        raise_malformed(d);
    }
    d->depth--;
}

int msl_unpack(lua_State *L, msl_vm *vm, ms_reader values) {
    if (values.at == values.end) return 0;
    decoder d = {L, vm, values, values.at, 0, lua_gettop(L), 0};
    int count = 0;
    /* A C function starts with LUA_MINSTACK free slots, and the callers use few of them. */
    for (; d.reader.at < d.reader.end; count++) {
        if (MSL_UNLIKELY(count % 4 == 3))
            luaL_checkstack(L, 2 * STACK_SLOTS_PER_LEVEL, "too many values");
        push_next(&d);
    }
    if (MSL_UNLIKELY(d.shared)) lua_remove(L, d.shared);
    return count;
}

MSL_INLINE int msl_unpack_owned(lua_State *L, msl_vm *vm, const ms_msg *msg, ms_msg *owned) {
    /* If decoding raises an error, the next call frees the message. Decoding never waits, so one
     * field is enough. */
    if (MSL_UNLIKELY(vm->unpacking)) ms_msg_free(vm->domain, vm->unpacking);
    vm->unpacking = owned;
    int count = msl_unpack(L, vm, ms_msg_reader(msg));
    vm->unpacking = nullptr;
    ms_msg_free(vm->domain, owned);
    return count;
}
