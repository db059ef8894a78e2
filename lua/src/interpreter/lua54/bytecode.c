/* Parses and wraps the dump format of Lua 5.4 (ldump.c). */
#include "interpreter/bytecode.h"

#include <string.h>

enum { HEADER_BYTES = 31, LAST_BYTE = 0x80, MAX_NESTING_DEPTH = 200, MAX_WRAPPED_UPVALUES = 250 };
enum { INTEGER = 3, SHORT_STRING = 4, FLOAT = 19, LONG_STRING = 20 };
enum { LOADK = 3, LOADNIL = 8, GETUPVAL = 9, SETUPVAL = 10, GETTABUP = 11, GETTABLE = 12 };
enum { SETTABUP = 15, RETURN = 70, CLOSURE = 79, CLOSES_UPVALUES = 1 << 15 };

typedef struct {
    const uint8_t *code, *upvalues, **constants;
    size_t code_size, constant_count, upvalue_count;
    unsigned parameter_count;
} prototype;

static size_t read_size(msl_cursor *cursor) {
    size_t size = 0;
    for (unsigned byte = 0; !(byte & LAST_BYTE) && !cursor->overrun;) {
        byte = msl_read_byte(cursor);
        size = (size << 7 | (byte & ~(unsigned)LAST_BYTE)) & UINT32_MAX;
    }
    return size;
}

static const char *read_string(msl_cursor *cursor, size_t *size) {
    *size = read_size(cursor);
    *size -= *size != 0;
    return (const char *)msl_read_bytes(cursor, *size);
}

static void skip_sizes(msl_cursor *cursor, size_t count) {
    while (count-- && !cursor->overrun) read_size(cursor);
}

/* Reads a prototype up to its nested functions. */
static bool read_prototype_head(msl_cursor *cursor, prototype *proto) {
    size_t size;
    read_string(cursor, &size);
    skip_sizes(cursor, 2);
    proto->parameter_count = msl_read_byte(cursor);
    msl_read_bytes(cursor, 2);
    proto->code_size = read_size(cursor);
    proto->code = msl_read_bytes(cursor, 4 * proto->code_size);
    proto->constant_count = read_size(cursor);
    for (size_t i = 0; i < proto->constant_count && !cursor->overrun; i++) {
        proto->constants[i] = cursor->at;
        unsigned type = msl_read_byte(cursor);
        if (type == INTEGER || type == FLOAT) msl_read_bytes(cursor, 8);
        if (type == SHORT_STRING || type == LONG_STRING) read_string(cursor, &size);
    }
    proto->upvalue_count = read_size(cursor);
    proto->upvalues = msl_read_bytes(cursor, 3 * proto->upvalue_count);
    return !cursor->overrun && proto->upvalue_count <= UINT8_MAX;
}

static void skip_debug_info(msl_cursor *cursor) {
    size_t size;
    msl_read_bytes(cursor, read_size(cursor));
    skip_sizes(cursor, 2 * read_size(cursor));
    for (size_t locals = read_size(cursor); locals && !cursor->overrun; locals--) {
        read_string(cursor, &size);
        skip_sizes(cursor, 2);
    }
    for (size_t names = read_size(cursor); names && !cursor->overrun; names--)
        read_string(cursor, &size);
}

static uint32_t get_instruction(const prototype *proto, size_t i) {
    uint32_t instruction = 0;
    if (i < proto->code_size) memcpy(&instruction, proto->code + 4 * i, 4);
    return instruction;
}

/* Returns nullptr if constant number `index` is not a string. */
static const char *get_string(const prototype *proto, const uint8_t *end, size_t index,
                              size_t *size) {
    msl_cursor cursor = {proto->constants[index], end, false};
    unsigned type = msl_read_byte(&cursor);
    return type == SHORT_STRING || type == LONG_STRING ? read_string(&cursor, size) : nullptr;
}

static void report_field(const prototype *proto, const uint8_t *end, msl_scan *scan,
                         int environment, size_t constant, bool assigned) {
    if (!environment || !scan->on_field || constant >= proto->constant_count) return;
    size_t size;
    const char *name = get_string(proto, end, constant, &size);
    if (name) scan->on_field(scan->context, environment, name, size, assigned);
}

/* `outer` maps each upvalue index to the number of the outermost function's upvalue that it refers
 * to, or to 0. */
static void scan_code(const prototype *proto, const uint8_t *end, const uint8_t *outer,
                      msl_scan *scan) {
    for (size_t i = 0; i < proto->code_size; i++) {
        uint32_t instruction = get_instruction(proto, i), next = get_instruction(proto, i + 1);
        uint8_t a = (uint8_t)(instruction >> 7), b = (uint8_t)(instruction >> 16),
                c = (uint8_t)(instruction >> 24);
        unsigned operation = instruction % 128;
        if (operation == GETTABUP) report_field(proto, end, scan, outer[b], c, false);
        if (operation == SETTABUP) report_field(proto, end, scan, outer[a], b, true);
        if (operation == SETUPVAL && outer[b]) scan->assigns_upvalue = true;
        /* A long name, or one whose constant index exceeds 255, is loaded by a separate LOADK. */
        size_t key = next >> 15;
        if (operation == GETUPVAL && next % 128 == LOADK && key < proto->constant_count &&
            (key > UINT8_MAX || *proto->constants[key] == LONG_STRING)) {
            report_field(proto, end, scan, outer[b], key,
                         get_instruction(proto, i + 2) % 128 != GETTABLE);
        }
    }
}

static bool scan_function(msl_cursor *cursor, const uint8_t **scratch, const uint8_t *parent_outer,
                          msl_scan *scan, int depth) {
    prototype proto = {.constants = scratch};
    uint8_t outer[UINT8_MAX + 1] = {};
    if (depth > MAX_NESTING_DEPTH || !read_prototype_head(cursor, &proto)) return false;
    for (size_t i = 0; i < proto.upvalue_count; i++) {
        bool is_parent_local = proto.upvalues[3 * i];
        outer[i] = !parent_outer     ? (uint8_t)(i + 1)
                   : is_parent_local ? 0
                                     : parent_outer[proto.upvalues[3 * i + 1]];
    }
    scan_code(&proto, cursor->end, outer, scan);
    for (size_t children = read_size(cursor); children; children--) {
        if (!scan_function(cursor, scratch, outer, scan, depth + 1)) return false;
    }
    skip_debug_info(cursor);
    return !cursor->overrun;
}

bool msl_bytecode_scan(const uint8_t *dump, size_t size, const uint8_t **scratch, msl_scan *scan) {
    msl_cursor cursor = {dump, dump + size, false};
    msl_read_bytes(&cursor, HEADER_BYTES + 1);
    return scan_function(&cursor, scratch, nullptr, scan, 0) && cursor.at == cursor.end;
}

static bool visit_function(msl_cursor *cursor, const uint8_t **scratch, const msl_visitor *visitor,
                           int depth) {
    prototype proto = {.constants = scratch};
    if (depth > MAX_NESTING_DEPTH || !read_prototype_head(cursor, &proto)) return false;
    size_t child_count = read_size(cursor);
    for (size_t i = 0; i < child_count; i++) {
        if (!visit_function(cursor, scratch + proto.constant_count, visitor, depth + 1))
            return false;
    }
    visitor->begin_function(visitor->context,
                            &(msl_function_parts){proto.code, proto.upvalues, proto.code_size,
                                                  3 * proto.upvalue_count, proto.parameter_count});
    for (size_t i = 0, size; i < proto.constant_count; i++) {
        const char *text = get_string(&proto, cursor->end, i, &size);
        if (text) visitor->add_string(visitor->context, i, text, size);
    }
    while (child_count) visitor->add_child(visitor->context, --child_count);
    skip_debug_info(cursor);
    return !cursor->overrun;
}

bool msl_bytecode_visit(const uint8_t *dump, size_t size, const uint8_t **scratch,
                        const msl_visitor *visitor) {
    msl_cursor cursor = {dump, dump + size, false};
    msl_read_bytes(&cursor, HEADER_BYTES + 1);
    return visit_function(&cursor, scratch, visitor, 0) && cursor.at == cursor.end;
}

static uint8_t *append_bytes(uint8_t *at, const void *bytes, size_t size) {
    return (uint8_t *)memcpy(at, bytes, size) + size;
}

size_t msl_bytecode_wrap(const uint8_t *dump, size_t size, const uint8_t **scratch,
                         uint8_t *wrapped) {
    msl_cursor cursor = {dump, dump + size, false};
    prototype child = {.constants = scratch};
    msl_read_bytes(&cursor, HEADER_BYTES + 1);
    if (!read_prototype_head(&cursor, &child) || child.upvalue_count > MAX_WRAPPED_UPVALUES)
        return 0;
    uint32_t upvalue_count = (uint32_t)child.upvalue_count;
    const uint8_t zero_size = LAST_BYTE;
    /* The factory's head: no upvalues, no source or lines, no parameters, the frame size, and three
     * instructions. */
    const uint8_t head[] = {
        0, zero_size, zero_size, zero_size, 0, 0, (uint8_t)(upvalue_count + 2), LAST_BYTE | 3};
    const uint32_t code[] = {LOADNIL | upvalue_count << 16, CLOSURE | upvalue_count << 7,
                             RETURN | upvalue_count << 7 | CLOSES_UPVALUES | 2 << 16};
    const uint8_t one_child[] = {zero_size, zero_size, LAST_BYTE | 1},
                  no_debug[] = {zero_size, zero_size, zero_size, zero_size};

    uint8_t *at = append_bytes(wrapped, dump, HEADER_BYTES);
    at = append_bytes(append_bytes(at, head, sizeof head), code, sizeof code);
    at = append_bytes(at, one_child, sizeof one_child);
    uint8_t *upvalues = at + (child.upvalues - (dump + HEADER_BYTES + 1));
    at = append_bytes(at, dump + HEADER_BYTES + 1, size - HEADER_BYTES - 1);
    for (size_t i = 0; i < upvalue_count; i++) {
        upvalues[3 * i] = 1;
        upvalues[3 * i + 1] = (uint8_t)i;
    }
    return (size_t)(append_bytes(at, no_debug, sizeof no_debug) - wrapped);
}
