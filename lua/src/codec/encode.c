/* Encodes Lua values as a message. encoder.h describes the two modes. */
#include "codec/encode.h"

#include "codec/encode_direct.h"
#include "codec/encode_export.h"
#include "codec/encode_function.h"
#include "codec/extension_kinds.h"
#include "vm/errors.h"
#include "vm/refs.h"
#include "vm/userdata.h"

#include <ctype.h>

enum { STACK_SLOTS_PER_LEVEL = 10, MAX_ARRAY_GAP = 256, MAX_DISPLAYED_KEY_BYTES = 48 };

static bool request_protected_mode(msl_encoder *e) {
    e->needs_protected_call = true;
    return false;
}

static MSL_NOINLINE bool add_key_step(msl_encoder *e, int key) {
    lua_State *L = e->L;
    if (lua_type(L, key) == LUA_TNUMBER)
        return msl_prepend_path(e, "[%.14g]", lua_tonumber(L, key));
    if (lua_type(L, key) != LUA_TSTRING)
        return msl_prepend_path(e, "[a %s]", luaL_typename(L, key));
    size_t size;
    const char *name = lua_tolstring(L, key, &size);
    char displayed[MAX_DISPLAYED_KEY_BYTES + 1] = "";
    bool is_identifier = size && !isdigit((unsigned char)*name);
    for (size_t i = 0; i < size && i < MAX_DISPLAYED_KEY_BYTES; i++) {
        is_identifier &= isalnum((unsigned char)name[i]) || name[i] == '_';
        displayed[i] = iscntrl((unsigned char)name[i]) ? '?' : name[i];
    }
    return is_identifier ? msl_prepend_path(e, ".%s", displayed)
                         : msl_prepend_path(e, "[\"%s\"]", displayed);
}

static bool encode_compound(msl_encoder *e, int index, int type);

static MSL_INLINE bool encode_typed(msl_encoder *e, int index, int type) {
    lua_State *L = e->L;
    if (type == LUA_TSTRING) {
        size_t size;
        const char *data = lua_tolstring(L, index, &size);
        ms_write_string(&e->writer, data, size);
    } else if (type == LUA_TNUMBER) {
        if (msl_isinteger(L, index)) {
            ms_write_integer(&e->writer, lua_tointeger(L, index));
            return true;
        }
        ms_write_float(&e->writer, lua_tonumber(L, index));
    } else if (type == LUA_TBOOLEAN) {
        ms_write_boolean(&e->writer, lua_toboolean(L, index));
    } else if (type == LUA_TNIL) {
        ms_write_nil(&e->writer);
    } else {
        return encode_compound(e, index, type);
    }
    return true;
}

bool msl_encode_value(msl_encoder *e, int index) {
    return encode_typed(e, index, lua_type(e->L, index));
}

/* Whether the number at `key` can be written as the next array item. If it follows a gap within
 * `#table`, this writes nils for the gap. */
static MSL_INLINE bool continues_array(msl_encoder *e, int table, int key, uint32_t *items) {
    double position = lua_tonumber(e->L, key);
    if (MSL_LIKELY(position == *items + 1)) return true;
    if (!(position > *items && position <= *items + MAX_ARRAY_GAP) ||
        position != (uint32_t)position || position > (double)lua_rawlen(e->L, table)) {
        return false;
    }
    for (; *items + 1 < position; ++*items) ms_write_nil(&e->writer);
    return true;
}

static bool encode_fields(msl_encoder *e, int table) {
    lua_State *L = e->L;
    size_t offset = ms_writer_offset(&e->writer);
    uint32_t items = 0, pairs = 0;
    ms_write_table(&e->writer, 0, 0);
    lua_pushnil(L);
    for (int key = lua_gettop(L); lua_next(L, table); lua_settop(L, key)) {
        int key_type = lua_type(L, key);
        if (key_type == LUA_TNUMBER && !pairs && continues_array(e, table, key, &items)) {
            items++;
        } else if (MSL_UNLIKELY(e->frozen) && key_type == LUA_TBOOLEAN) {
            continue; /* Boolean keys of an immutable value are caches, which each VM builds itself.
                       */
        } else if (encode_typed(e, key, key_type)) {
            pairs++;
        } else {
            return msl_prepend_path(e, " > a key");
        }
        if (!encode_typed(e, key + 1, lua_type(L, key + 1))) return add_key_step(e, key);
    }
    ms_write_counts(&e->writer, offset, items, pairs);
    return true;
}

static bool reject_type(msl_encoder *e, int index, const char *type_name, const char *advice) {
    lua_State *L = e->L;
    if (luaL_getmetafield(L, index, "__not_sendable") && lua_type(L, -1) == LUA_TSTRING) {
        return msl_reject(e, "is %s", lua_tostring(L, -1));
    }
    return msl_reject(e, "is a %s, which cannot be sent between actors; %s", type_name, advice);
}

/* The metatable is on top. */
static MSL_NOINLINE bool encode_object(msl_encoder *e, int table) {
    lua_State *L = e->L;
    int metatable = lua_gettop(L);
    msl_push_slot(L, e->vm, MSL_ERROR_META);
    bool is_error = lua_rawequal(L, -1, metatable);
    lua_pop(L, 1);
    if (!is_error && !e->exports) return request_protected_mode(e);
    /* Back-references must point to the table, inside the wrapper. */
    if (is_error) {
        ms_write_error(&e->writer);
    } else if (luaL_getmetafield(L, table, "__not_sendable")) {
        return reject_type(e, table, "table", "its metatable has __not_sendable");
    } else {
        e->vm->hooks->on_encode_object(L, e->vm, table);
        ms_write_extension(&e->writer, MSL_OBJECT, 2);
    }
    msl_seen_entry *entry =
        (msl_seen_entry *)msl_find_or_add_seen(e, lua_topointer(L, table), 0, 0);
    entry->offset = (uint32_t)ms_writer_offset(&e->writer);
    if (!encode_fields(e, table)) return false;
    bool captured = e->captured;
    e->captured = true;
    if (!is_error && !msl_encode_value(e, metatable))
        return msl_prepend_path(e, " > its metatable");
    e->captured = captured;
    lua_pop(L, 1);
    return true;
}

static bool write_backref_if_seen(msl_encoder *e, int index) {
    const msl_seen_entry *earlier =
        msl_find_or_add_seen(e, lua_topointer(e->L, index), ms_writer_offset(&e->writer), 0);
    if (earlier) ms_write_backref(&e->writer, earlier->offset);
    return earlier;
}

static MSL_INLINE bool encode_table_copy(msl_encoder *e, int table) {
    if (write_backref_if_seen(e, table)) return true;
    e->mutable |= !e->frozen;
    return lua_getmetatable(e->L, table) ? encode_object(e, table) : encode_fields(e, table);
}

static MSL_NOINLINE bool encode_table_or_export(msl_encoder *e, int table) {
    msl_export_result export = msl_encode_export(e, table, !e->frozen);
    if (export == MSL_EXPORT_WRITTEN) return true;
    int container = e->container;
    bool in_constant = e->in_constant, frozen = e->frozen;
    e->container = table;
    if (export == MSL_EXPORT_NEEDS_COPY) {
        e->in_constant = true;
        e->frozen = false;
    }
    bool encoded = encode_table_copy(e, table);
    e->container = container;
    e->in_constant = in_constant;
    e->frozen = frozen;
    return encoded;
}

static bool encode_table(msl_encoder *e, int table) {
    if (e->exports) return encode_table_or_export(e, table);
    if (msl_constant_set_contains(&e->vm->constants, lua_topointer(e->L, table)))
        return request_protected_mode(e);
    return encode_table_copy(e, table);
}

static bool encode_frozen(msl_encoder *e, int index) {
    if (write_backref_if_seen(e, index)) return true;
    bool frozen = e->frozen;
    e->frozen = true;
    ms_write_extension(&e->writer, MSL_FROZEN, 1);
    lua_getuservalue(e->L, index);
    if (!encode_fields(e, lua_gettop(e->L))) return false;
    lua_pop(e->L, 1);
    e->frozen = frozen;
    return true;
}

static bool encode_userdata(msl_encoder *e, int index) {
    lua_State *L = e->L;
    msl_vm *vm = e->vm;
    const msl_ref *ref = lua_touserdata(L, index);
    if (lua_rawlen(L, index) == sizeof *ref && (ref->tagged_node == (vm->node ^ MSL_REF_MAGIC) ||
                                                msl_test_userdata(L, vm, index, MSL_REF_META))) {
        ms_write_node_ref(&e->writer, ref->tagged_node ^ MSL_REF_MAGIC, ref->id);
        return true;
    }
    msl_reply_handle *handle = msl_test_userdata(L, vm, index, MSL_REPLY_META);
    if (handle) {
        /* Another actor can now reply, so this actor's termination must no longer fail the ask. */
        if (handle->node == vm->node && e->deferred_reply_count < MSL_INLINE_REPLY_HANDLES) {
            e->deferred_replies[e->deferred_reply_count++] = handle->deferred_reply;
        } else if (handle->node == vm->node) {
            ms_cancel(vm->domain, handle->deferred_reply);
        }
        ms_write_extension(&e->writer, MSL_REPLY_HANDLE, 2);
        ms_id caller = handle->to.asker;
        bool is_local = handle->node == vm->node;
        ms_write_node_ref(
            &e->writer, is_local ? ms_id_node(ms_domain_system(vm->domain), caller) : handle->node,
            ms_id_on_node(caller));
        ms_write_integer(&e->writer, (int64_t)handle->to.token);
        return true;
    }
    if (!e->exports) return request_protected_mode(e);
    if (msl_encode_export(e, index, true)) return true;
    if (msl_test_userdata(L, vm, index, MSL_FROZEN_META)) return encode_frozen(e, index);
    return reject_type(e, index, "userdata", "create it inside the actor that uses it");
}

static bool encode_other(msl_encoder *e, int index, int type) {
    if (!e->exports) return request_protected_mode(e);
    if (type == LUA_TFUNCTION) return msl_encode_function(e, index);
    if (msl_encode_export(e, index, true)) return true;
    if (type == LUA_TTHREAD)
        return reject_type(e, index, "coroutine", "send a function that creates it");
    if (type == LUA_TLIGHTUSERDATA)
        return reject_type(e, index, "userdata pointer", "send the data itself");
    return msl_reject(e,
                      "is a cdata, which cannot be sent between actors; send a number or a string");
}

static bool encode_compound(msl_encoder *e, int index, int type) {
    if (MSL_UNLIKELY(e->depth >= MS_MAX_DEPTH || !lua_checkstack(e->L, STACK_SLOTS_PER_LEVEL))) {
        return msl_reject(e, "is nested more than %d levels deep", e->depth);
    }
    if (MSL_UNLIKELY(e->writer.status)) return true; /* The failure is reported at the end. */
    e->depth++;
    bool done = type == LUA_TTABLE      ? encode_table(e, index)
                : type == LUA_TUSERDATA ? encode_userdata(e, index)
                                        : encode_other(e, index, type);
    e->depth--;
    return done;
}

static MSL_INLINE bool encode_values(msl_encoder *e, int first, int last) {
    for (int i = first; i <= last; i++) {
        if (!encode_typed(e, i, lua_type(e->L, i))) {
            return msl_prepend_path(e, "%s %d", e->call.value_noun,
                                    e->call.first_number + i - first);
        }
    }
    return true;
}

/* The arguments may refer to objects in the behaviour, unless that is pure, because a pure
 * behaviour is decoded separately. */
static bool encode_start(msl_encoder *e, int first, int last) {
    if (!msl_encode_value(e, first)) return msl_prepend_path(e, "supervise");
    msl_clear_seen(e);
    e->mutable = false;
    if (!msl_encode_value(e, first + 1))
        return *e->path ? false : msl_prepend_path(e, "the behaviour");
    if (!e->mutable) msl_clear_seen(e);
    ms_write_integer(&e->writer, e->start_flags | (e->mutable ? 0 : MSL_START_PURE));
    return encode_values(e, first + 2, last);
}

int msl_encode_protected(lua_State *L) {
    msl_encoder *e = lua_touserdata(L, 1);
    int last = lua_gettop(L);
    msl_push_slot(L, e->vm, MSL_EXPORTS);
    e->exports = last + 1;
    e->container = 0;
    e->in_constant = false;
    lua_pushboolean(L, e->start_flags < 0 ? encode_values(e, 2, last) : encode_start(e, 2, last));
    return 1;
}

static MSL_INLINE void begin_encoding(msl_encoder *e) {
    e->exports = e->depth = 0;
    e->mutable = e->captured = e->frozen = e->modules_checked = e->needs_protected_call = false;
    e->seen = e->inline_seen;
    e->seen_count = e->deferred_reply_count = 0;
    e->seen_capacity = MSL_INLINE_SEEN_ENTRIES;
    ms_writer_init(&e->writer, e->vm->domain);
}

static MSL_NOINLINE bool encode_in_protected_call(msl_encoder *e, int first, int last) {
    lua_State *L = e->L;
    if (!lua_checkstack(L, last - first + 3)) return msl_reject(e, "the Lua stack is full");
    msl_push_slot(L, e->vm, MSL_ENCODE_FUNCTION);
    lua_pushlightuserdata(L, e);
    for (int i = first; i <= last; i++) lua_pushvalue(L, i);
    if (msl_call_restricted(L, e->vm, last - first + 2, 1)) {
        return msl_reject(e, "%s",
                          lua_isstring(L, -1) ? lua_tostring(L, -1) : "copying raised an error");
    }
    return lua_toboolean(L, -1);
}

static void restart_encoding(msl_encoder *e, int last) {
    lua_settop(e->L, last);
    ms_writer_discard(&e->writer);
    msl_clear_seen(e);
    begin_encoding(e);
}

static MSL_NOINLINE bool encode_through_api(msl_encoder *e, int first, int last) {
    if (last - first >= MSL_MAX_VALUES) {
        return msl_reject(e, "a message has at most %d values, got %d; put them in a table",
                          MSL_MAX_VALUES, last - first + 1);
    }
    if (e->start_flags < 0) {
        if (e->vm->can_read_tables) restart_encoding(e, last);
        if (encode_values(e, first, last)) return true;
        if (!e->needs_protected_call) return false;
        restart_encoding(e, last);
    }
    bool encoded = encode_in_protected_call(e, first, last);
    lua_settop(e->L, last);
    return encoded;
}

/* [-0, +1] */
static MSL_NOINLINE void push_error(msl_encoder *e, bool encoded) {
    lua_State *L = e->L;
    if (encoded && e->writer.status == MS_EFULL) {
        lua_createtable(L, 0, 3);
        lua_pushliteral(L, "full");
        lua_setfield(L, -2, "code");
        lua_pushfstring(L, "%s: the message exceeds max_mailbox_bytes", e->call.name);
        lua_setfield(L, -2, "message");
        msl_push_slot(L, e->vm, MSL_ERROR_META);
        lua_setmetatable(L, -2);
        return;
    }
    if (encoded) msl_reject(e, "not enough memory");
    const char *path = strncmp(e->path, " > ", 3) ? e->path : e->path + 3;
    lua_pushfstring(L, "%s: %s%s%s", e->call.name, path, *path ? " " : "", e->error_message);
}

static MSL_INLINE ms_msg *pack_values(lua_State *L, msl_vm *vm, int first,
                                      msl_call_description call, int start_flags) {
    int last = lua_gettop(L);
    msl_encoder e; /* Not zeroed, because it is large. */
    e.L = L;
    e.vm = vm;
    e.call = call;
    e.start_flags = start_flags;

    begin_encoding(&e);
    bool direct = vm->can_read_tables && start_flags < 0 && last - first < MSL_MAX_VALUES;
    bool encoded = (direct && msl_encode_directly(&e, last - first + 1)) ||
                   encode_through_api(&e, first, last);
    if (MSL_UNLIKELY(e.seen != e.inline_seen)) free(e.seen);
    ms_msg *msg = MSL_LIKELY(encoded) ? ms_writer_finish(&e.writer) : nullptr;
    if (MSL_UNLIKELY(!msg)) {
        ms_writer_discard(&e.writer);
        lua_settop(L, last);
        push_error(&e, encoded);
    }
    while (MSL_UNLIKELY(msg && e.deferred_reply_count))
        ms_cancel(vm->domain, e.deferred_replies[--e.deferred_reply_count]);
    return msg;
}

static ms_msg *check_packed(lua_State *L, msl_vm *vm, ms_msg *msg) {
    if (MSL_LIKELY(msg)) return msg;
    if (lua_istable(L, -1)) msl_throw(L, vm);
    msl_raise_usage_error(L, vm, "%s", lua_tostring(L, -1));
    unreachable();
}

ms_msg *msl_try_pack(lua_State *L, msl_vm *vm, int first, msl_call_description call) {
    return pack_values(L, vm, first, call, -1);
}

ms_msg *msl_pack(lua_State *L, msl_vm *vm, int first, msl_call_description call) {
    return check_packed(L, vm, msl_try_pack(L, vm, first, call));
}

ms_msg *msl_pack_start(lua_State *L, msl_vm *vm, int first, const char *call_name, int flags) {
    return check_packed(
        L, vm, pack_values(L, vm, first, (msl_call_description){call_name, "argument", 1}, flags));
}
