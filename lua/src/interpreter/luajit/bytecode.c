/* Parses and wraps the dump format of LuaJIT (lj_bcdump.h). */
#include "interpreter/bytecode.h"

#include <string.h>

enum {
    STRIPPED = 2,
    HAS_CHILD = 1,
    UPVALUE_LOCAL = 0x80,
    UPVALUE_IMMUTABLE = 0x40,
    MAX_PENDING_PROTOTYPES = 1024
};
enum { CHILD, TABLE, INT64, UINT64, COMPLEX, STRING };
enum { ITEM_INTEGER = 3, ITEM_NUMBER, ITEM_STRING };
enum {
    MAX_KEY_BYTES = 40,
    MAX_RESTORED_KEYS = 64,
    MAX_FIELD_INSTRUCTIONS = 24,
    MAX_CONSTANTS = 2000,
    SIZE_BYTES = 5
};
enum { TDUP = 53, TSETS = 61 };
enum { KNIL = 44, USETV = 46, USETP = 49, UCLO = 50, FNEW = 51, GGET = 54, GSET = 55, RET1 = 76 };

typedef struct {
    const uint8_t *start, *code, *upvalues, **constants, *constants_end, *end;
    size_t code_size, constant_count, upvalue_count, children;
} prototype;

static size_t read_size(msl_cursor *cursor) {
    uint64_t size = 0;
    for (unsigned shift = 0, byte = 0x80; byte & 0x80 && shift < 35; shift += 7) {
        byte = msl_read_byte(cursor);
        size |= (uint64_t)(byte & 0x7f) << shift;
    }
    return size;
}

static void skip_sizes(msl_cursor *cursor, size_t count) {
    while (count--) read_size(cursor);
}

static void skip_items(msl_cursor *cursor, size_t items) {
    for (; items && !cursor->overrun; items--) {
        size_t type = read_size(cursor);
        if (type >= ITEM_STRING) msl_read_bytes(cursor, type - ITEM_STRING);
        if (type == ITEM_INTEGER || type == ITEM_NUMBER)
            skip_sizes(cursor, type - ITEM_INTEGER + 1);
    }
}

static void skip_table(msl_cursor *cursor) {
    size_t items = read_size(cursor);
    skip_items(cursor, items + 2 * read_size(cursor));
}

static bool read_header(msl_cursor *cursor) {
    msl_read_bytes(cursor, 4);
    bool stripped = read_size(cursor) & STRIPPED;
    if (!stripped) msl_read_bytes(cursor, read_size(cursor));
    return stripped;
}

/* Reads the next prototype; children precede their parent. Returns false after the last one, or on
 * an overrun. */
static bool read_prototype(msl_cursor *dump, bool stripped, prototype *proto) {
    size_t size = read_size(dump);
    const uint8_t *start = msl_read_bytes(dump, size);
    if (!size || dump->overrun) return false;
    msl_cursor cursor = {start, start + size, false};
    msl_read_bytes(&cursor, 3);
    proto->upvalue_count = msl_read_byte(&cursor);
    proto->constant_count = read_size(&cursor);
    read_size(&cursor);
    proto->code_size = read_size(&cursor);
    if (!stripped && read_size(&cursor)) skip_sizes(&cursor, 2);
    proto->code = msl_read_bytes(&cursor, 4 * proto->code_size);
    proto->upvalues = msl_read_bytes(&cursor, 2 * proto->upvalue_count);
    proto->children = 0;
    for (size_t i = 0; i < proto->constant_count && !cursor.overrun; i++) {
        proto->constants[i] = cursor.at;
        size_t type = read_size(&cursor);
        if (type >= STRING) msl_read_bytes(&cursor, type - STRING);
        if (type == TABLE) skip_table(&cursor);
        if (type >= INT64 && type <= COMPLEX) skip_sizes(&cursor, type == COMPLEX ? 4 : 2);
        proto->children += type == CHILD;
    }
    proto->start = start;
    proto->constants_end = cursor.at;
    proto->end = cursor.end;
    dump->overrun = cursor.overrun;
    return !cursor.overrun;
}

typedef unsigned __int128 upvalue_set;

static upvalue_set get_upvalue_bit(unsigned upvalue) { return (upvalue_set)1 << upvalue % 128; }

/* Reports the globals that the code uses, and returns the upvalues that it assigns. */
static upvalue_set scan_code(const prototype *proto, const uint8_t *end, msl_scan *scan) {
    upvalue_set assigned = 0;
    for (const uint8_t *at = proto->code; at < proto->code + 4 * proto->code_size; at += 4) {
        size_t constant = at[2] | (size_t)at[3] << 8;
        if (at[0] >= USETV && at[0] <= USETP) assigned |= get_upvalue_bit(at[1]);
        if ((at[0] != GGET && at[0] != GSET) || !scan->on_field ||
            constant >= proto->constant_count)
            continue;
        msl_cursor cursor = {proto->constants[proto->constant_count - 1 - constant], end, false};
        size_t type = read_size(&cursor);
        if (type >= STRING)
            scan->on_field(scan->context, 1, (const char *)cursor.at, type - STRING, at[0] == GSET);
    }
    return assigned;
}

bool msl_bytecode_scan(const uint8_t *dump, size_t size, const uint8_t **scratch, msl_scan *scan) {
    msl_cursor cursor = {dump, dump + size, false};
    bool stripped = read_header(&cursor);
    prototype proto = {.constants = scratch};
    /* For each prototype whose parent is not read yet: the parent's upvalues that it assigns. */
    upvalue_set pending_sets[MAX_PENDING_PROTOTYPES];
    size_t count = 0;
    bool overflowed = false;
    while (read_prototype(&cursor, stripped, &proto)) {
        upvalue_set assigned = scan_code(&proto, cursor.end, scan), inherited = 0;
        for (; proto.children && count; proto.children--) assigned |= pending_sets[--count];
        for (size_t i = 0; i < proto.upvalue_count; i++) {
            bool is_parent_local = proto.upvalues[2 * i + 1] & UPVALUE_LOCAL;
            if (assigned & get_upvalue_bit((unsigned)i) && !is_parent_local)
                inherited |= get_upvalue_bit(proto.upvalues[2 * i]);
        }
        overflowed |= count == MAX_PENDING_PROTOTYPES;
        if (count < MAX_PENDING_PROTOTYPES) pending_sets[count++] = inherited;
        scan->assigns_upvalue = assigned || overflowed;
    }
    return !cursor.overrun && cursor.at == cursor.end;
}

bool msl_bytecode_visit(const uint8_t *dump, size_t size, const uint8_t **scratch,
                        const msl_visitor *visitor) {
    msl_cursor cursor = {dump, dump + size, false};
    bool stripped = read_header(&cursor);
    prototype proto = {.constants = scratch};
    while (read_prototype(&cursor, stripped, &proto)) {
        unsigned parameter_count = proto.start[1];
        visitor->begin_function(visitor->context,
                                &(msl_function_parts){proto.code, proto.upvalues, proto.code_size,
                                                      2 * proto.upvalue_count, parameter_count});
        for (size_t i = 0; i < proto.constant_count; i++) {
            msl_cursor constant = {proto.constants[i], proto.constants_end, false};
            size_t type = read_size(&constant), operand = proto.constant_count - 1 - i;
            if (type == CHILD) visitor->add_child(visitor->context, operand);
            if (type < STRING) continue;
            visitor->add_string(visitor->context, operand, (const char *)constant.at,
                                type - STRING);
        }
    }
    return !cursor.overrun && cursor.at == cursor.end;
}

static uint8_t *append_bytes(uint8_t *at, const uint8_t *from, const uint8_t *to) {
    return (uint8_t *)memcpy(at, from, (size_t)(to - from)) + (to - from);
}

/* Writes a ULEB128 padded to SIZE_BYTES, so that its space can be reserved before the value is
 * known. */
static void write_size(uint8_t *at, size_t size) {
    for (int i = 0; i < SIZE_BYTES; i++, size >>= 7)
        at[i] = (uint8_t)((size & 0x7f) | (i < SIZE_BYTES - 1 ? 0x80 : 0));
}

/* Appends, with nil values, the keys that the constructor of template `number` sets afterwards. */
static uint8_t *append_omitted_keys(uint8_t *at, const prototype *proto, size_t number,
                                    size_t *count) {
    const uint8_t *code = proto->code, *end = code + 4 * proto->code_size;
    while (code < end && !(code[0] == TDUP && (code[2] | (size_t)code[3] << 8) == number))
        code += 4;
    const uint8_t *constructor = code;
    for (int since_key = 0;
         (code += 4) < end && since_key++ < MAX_FIELD_INSTRUCTIONS && *count < MAX_RESTORED_KEYS;) {
        if (code[0] == TDUP && code[1] <= constructor[1]) break;
        if (code[0] != TSETS || code[3] != constructor[1] || code[2] >= proto->constant_count)
            continue;

        const uint8_t *key = proto->constants[proto->constant_count - 1 - code[2]];
        if (*key < STRING || *key > STRING + MAX_KEY_BYTES) continue;
        at = append_bytes(at, key,
                          key + 1 + *key - STRING); /* A key has the same encoding as a constant. */
        *at++ = 0;
        ++*count;
        since_key = 0;
    }
    return at;
}

/* A dump omits the keys of a table template whose values are not constants, so a loaded constructor
 * grows its table key by key. This restores them. A wrongly restored key only costs a hash slot. */
static uint8_t *append_prototype(uint8_t *at, const prototype *proto, uint8_t **upvalues) {
    uint8_t *size = at;
    const uint8_t *copied = proto->start;
    at += SIZE_BYTES;
    *upvalues = at + (proto->upvalues - proto->start);
    for (size_t i = 0; i < proto->constant_count && proto->constant_count <= MAX_CONSTANTS; i++) {
        msl_cursor table = {proto->constants[i], proto->constants_end, false};
        if (read_size(&table) != TABLE) continue;
        size_t items = read_size(&table), omitted_count = 0;
        at = append_bytes(at, copied, table.at);
        size_t pairs = read_size(&table);
        copied = table.at;
        uint8_t *count = at;
        skip_items(&table, items);
        at = append_bytes(at + SIZE_BYTES, copied, table.at);
        copied = table.at;
        at = append_omitted_keys(at, proto, proto->constant_count - 1 - i, &omitted_count);
        write_size(count, pairs + omitted_count);
    }
    at = append_bytes(at, copied, proto->end);
    write_size(size, (size_t)(at - size - SIZE_BYTES));
    return at;
}

size_t msl_bytecode_wrap(const uint8_t *dump, size_t size, const uint8_t **scratch,
                         uint8_t *wrapped) {
    msl_cursor cursor = {dump, dump + size, false};
    bool stripped = read_header(&cursor);
    prototype child = {.constants = scratch};
    uint8_t *at = append_bytes(wrapped, dump, cursor.at), *upvalues = nullptr;
    while (read_prototype(&cursor, stripped, &child)) at = append_prototype(at, &child, &upvalues);
    if (cursor.overrun || !upvalues) return 0;
    uint8_t upvalue_count = (uint8_t)child.upvalue_count;
    for (size_t i = 0; i < upvalue_count; i++) {
        /* A local that the compiler has marked immutable is immutable in the factory too. */
        bool constant = upvalues[2 * i + 1] == (UPVALUE_LOCAL | UPVALUE_IMMUTABLE);
        upvalues[2 * i] = (uint8_t)i;
        upvalues[2 * i + 1] = UPVALUE_LOCAL | (constant ? UPVALUE_IMMUTABLE : 0);
    }
    /* The factory's head: no parameters, the frame size, no upvalues, one constant, no numbers,
     * four instructions, and no debug information. */
    const uint8_t head[] = {HAS_CHILD, 0, (uint8_t)(upvalue_count + 1), 0, 1, 0, 4, 0};
    const uint8_t body[] = {KNIL, 0,    upvalue_count, 0, FNEW, upvalue_count, 0, 0, UCLO, 0, 0,
                            0x80, RET1, upvalue_count, 2, 0,    CHILD};
    size_t head_size = sizeof head - stripped;

    *at++ = (uint8_t)(head_size + sizeof body);
    at = append_bytes(append_bytes(at, head, head + head_size), body, body + sizeof body);
    *at++ = 0;
    return (size_t)(at - wrapped);
}
