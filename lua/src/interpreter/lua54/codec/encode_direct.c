/* The encoder's fast path on Lua 5.4. It reads plain values directly from the interpreter's memory,
 * because lua_next costs six API calls for each field.
 *
 * The structs mirror the first members of those in lobject.h and lstate.h. They are never written,
 * and are used only if msl_test_table_layout has confirmed them. */
#include "codec/encode_direct.h"

#include "vm/refs.h"

enum {
    FALSE = 1,
    INTEGER = 3,
    TRUE = 17,
    FLOAT = 19,
    SHORT_STRING = 68,
    TABLE = 69,
    USERDATA = 71,
    LONG_STRING = 84
};
enum { TYPE_BITS = 15, LIMIT_IS_NOT_SIZE = 0x80, MAX_DEPTH = 100 };

typedef union {
    const void *object;
    int64_t integer;
    double number;
} lua_payload;

typedef struct {
    lua_payload as;
    uint8_t type;
} tagged_value;

typedef struct {
    lua_payload value;
    uint8_t value_type, key_type;
    int next;
    lua_payload key;
} hash_node;

typedef struct {
    void *next;
    uint8_t type, marked, flags, node_bits;
    unsigned limit;
    const tagged_value *array;
    const hash_node *nodes, *last_free;
    const void *metatable;
} lua_table;

typedef struct {
    void *next;
    uint8_t type, marked, extra, short_size;
    unsigned hash;
    size_t long_size;
    char data[];
} lua_string;

typedef struct {
    void *next;
    uint8_t type, marked;
    unsigned short user_values;
    size_t size;
    const void *metatable;
    msl_ref ref;
} ref_userdata;

typedef struct {
    void *next;
    uint8_t type, marked, status, allows_hooks;
    unsigned short calls;
    const tagged_value *top;
} lua_thread;

static bool write_table(msl_encoder *e, const lua_table *t, int depth);

static MSL_INLINE bool write_value(msl_encoder *e, uint8_t type, lua_payload as, int depth) {
    const lua_string *text = as.object;
    const ref_userdata *block = as.object;
    switch (type) {
    case SHORT_STRING: ms_write_string(&e->writer, text->data, text->short_size); return true;
    case INTEGER: ms_write_integer(&e->writer, as.integer); return true;
    case FLOAT: ms_write_float(&e->writer, as.number); return true;
    case FALSE:
    case TRUE: ms_write_boolean(&e->writer, type == TRUE); return true;
    case TABLE: return write_table(e, as.object, depth + 1);
    case LONG_STRING: ms_write_string(&e->writer, text->data, text->long_size); return true;
    case USERDATA:
        if (block->user_values || block->size != sizeof block->ref ||
            block->ref.tagged_node != (e->vm->node ^ MSL_REF_MAGIC))
            return false;
        ms_write_ref(&e->writer, block->ref.id);
        return true;
    default: return false;
    }
}

static bool write_table(msl_encoder *e, const lua_table *t, int depth) {
    if (t->metatable || depth == MAX_DEPTH || e->writer.status) return false;
    if (msl_constant_set_contains(&e->vm->constants, t)) return false;
    size_t offset = ms_writer_offset(&e->writer);
    const msl_seen_entry *earlier = msl_find_or_add_seen(e, t, offset, 0);
    if (earlier) {
        ms_write_backref(&e->writer, earlier->offset);
        return true;
    }
    uint32_t items = t->limit, pairs = 0;
    if (t->flags & LIMIT_IS_NOT_SIZE && items & (items - 1))
        items = UINT32_C(1) << (32 - __builtin_clz(items));
    while (items && !(t->array[items - 1].type & TYPE_BITS)) items--;
    ms_write_table(&e->writer, items, 0);
    for (uint32_t i = 0; i < items; i++) {
        if (!(t->array[i].type & TYPE_BITS)) {
            ms_write_nil(&e->writer);
        } else if (!write_value(e, t->array[i].type, t->array[i].as, depth)) {
            return false;
        }
    }
    for (const hash_node *at = t->nodes, *end = at + ((size_t)1 << t->node_bits); at < end; at++) {
        if (!(at->value_type & TYPE_BITS)) continue;
        if (!write_value(e, at->key_type, at->key, depth) ||
            !write_value(e, at->value_type, at->value, depth))
            return false;
        pairs++;
    }
    if (pairs) ms_write_counts(&e->writer, offset, items, pairs);
    return true;
}

MSL_INLINE bool msl_encode_directly(msl_encoder *e, int count) {
    const tagged_value *top = ((const lua_thread *)e->L)->top;
    for (const tagged_value *at = top - count; at < top; at++) {
        if (!(at->type & TYPE_BITS)) {
            ms_write_nil(&e->writer);
        } else if (!write_value(e, at->type, at->as, 0)) {
            return false;
        }
    }
    return true;
}

/* A pointer is dereferenced only after the fields around it have had their expected values. */
bool msl_test_table_layout(lua_State *L) {
    static const char source[] =
        "local t = { 7, 0.5, true, false, 'short', ('long'):rep(20), {}, nil, key = 9 } "
        "return t, #t, t[5], t[6], t[7]";
    int top = lua_gettop(L);
    if (sizeof(void *) != 8 || sizeof(lua_Integer) != 8 || luaL_loadstring(L, source) ||
        lua_pcall(L, 0, 5, 0)) {
        lua_settop(L, top);
        return false;
    }
    const lua_table *t = lua_topointer(L, top + 1);
    const lua_string *short_string = lua_topointer(L, top + 3),
                     *long_string = lua_topointer(L, top + 4);
    const ref_userdata *block =
        (const void *)((char *)msl_newuserdata(L, sizeof(msl_ref)) - offsetof(ref_userdata, ref));
    bool matches = short_string && long_string && short_string->data == lua_tostring(L, top + 3) &&
                   short_string->short_size == 5 && long_string->long_size == 80 &&
                   block->size == sizeof(msl_ref) && !block->user_values && t->limit == 7 &&
                   t->flags & LIMIT_IS_NOT_SIZE && !t->node_bits && !t->metatable;
    static const uint8_t types[] = {INTEGER, FLOAT, TRUE, FALSE, SHORT_STRING, LONG_STRING, TABLE};
    for (size_t i = 0; matches && i < sizeof types; i++) matches = t->array[i].type == types[i];
    matches = matches && t->array[0].as.integer == 7 &&
              t->array[6].as.object == lua_topointer(L, top + 5) &&
              t->nodes->key_type == SHORT_STRING && t->nodes->value_type == INTEGER &&
              t->nodes->value.integer == 9;
    const tagged_value *before = ((const lua_thread *)L)->top;
    lua_pushvalue(L, top + 5);
    matches = matches && ((const lua_thread *)L)->top == before + 1 && before->type == TABLE &&
              before->as.object == lua_topointer(L, -1);
    lua_setmetatable(L, top + 1);
    matches = matches && t->metatable == lua_topointer(L, top + 5);
    lua_settop(L, top);
    return matches;
}
