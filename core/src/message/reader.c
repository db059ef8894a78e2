/* Decodes values. The bytes may come from the network, so every read is bounds-checked. */
#include "message/reader.h"
#include "message/format.h"
#include "message/message.h"

ms_reader ms_msg_reader(const ms_msg *msg) {
    MS_ASSERT(msg->ownership == MS__MSG_OWNED || msg->ownership == MS__MSG_QUEUED);
    return (ms_reader){msg->data, msg->data + msg->size};
}

int ms_msg_status(const ms_msg *msg) { return msg->status; }

static MS_INLINE bool read_bytes(ms_reader *reader, void *destination, size_t size) {
    if (MS_UNLIKELY((size_t)(reader->end - reader->at) < size)) return false;
    memcpy(destination, reader->at, size);
    reader->at += size;
    return true;
}

static MS_INLINE bool read_string_body(ms_reader *reader, ms_value *value, size_t size) {
    if (MS_UNLIKELY((size_t)(reader->end - reader->at) < size)) return false;
    value->type = MS_STRING;
    value->as.string.data = (const char *)reader->at;
    value->as.string.size = size;
    reader->at += size;
    return true;
}

/* Each part occupies at least one byte, so a caller can safely allocate for the accepted counts. */
static MS_INLINE bool read_compound(ms_reader *reader, ms_value *value, ms_type type) {
    uint32_t words[2];
    if (!read_bytes(reader, words, sizeof words)) return false;
    value->type = type;
    value->as.compound.items = words[0];
    value->as.compound.pairs = type == MS_TABLE ? words[1] : 0;
    value->as.compound.kind = (uint8_t)words[1];
    return words[0] + 2 * (uint64_t)value->as.compound.pairs <=
           (uint64_t)(reader->end - reader->at);
}

MS_INLINE bool ms_read(ms_reader *reader, ms_value *value) {
    const uint8_t *start = reader->at;
    uint8_t tag, short_size;
    uint32_t word;
    if (!read_bytes(reader, &tag, 1)) return false;
    value->shared = tag & MS__SHARED;
    switch (tag & ~MS__SHARED) {
    case MS__TAG_NIL: value->type = MS_NIL; return true;
    case MS__TAG_FALSE: value->type = MS_FALSE; return true;
    case MS__TAG_TRUE: value->type = MS_TRUE; return true;
    case MS__TAG_ERROR: value->type = MS_ERROR; return true;
    case MS__TAG_INTEGER:
        value->type = MS_INTEGER;
        return read_bytes(reader, &value->as.integer, 8);
    case MS__TAG_KEY: value->type = MS_KEY; return read_bytes(reader, &value->as.integer, 8);
    case MS__TAG_FLOAT: value->type = MS_FLOAT; return read_bytes(reader, &value->as.number, 8);
    case MS__TAG_REF: value->type = MS_REF; return read_bytes(reader, &value->as.ref, 16);
    case MS__TAG_SHORT_STRING:
        return read_bytes(reader, &short_size, 1) && read_string_body(reader, value, short_size);
    case MS__TAG_STRING:
        return read_bytes(reader, &word, 4) && read_string_body(reader, value, word);
    case MS__TAG_TABLE: return read_compound(reader, value, MS_TABLE);
    case MS__TAG_EXTENSION: return read_compound(reader, value, MS_EXTENSION);
    case MS__TAG_BACKREF:
        if (!read_bytes(reader, &word, 4)) return false;
        value->type = MS_BACKREF;
        value->as.target = start - word;
        return true;
    default: return false;
    }
}

bool ms_skip(ms_reader *reader) {
    ms_value value = {};
    for (uint64_t pending = 1; pending; pending--) {
        if (!ms_read(reader, &value)) return false;
        pending += ms__count_parts(&value);
    }
    return true;
}

bool ms_read_tag(ms_reader *reader, const char *tag) {
    ms_reader rest = *reader;
    ms_value value;
    if (!ms_read(&rest, &value) || value.type != MS_STRING || value.as.string.size != strlen(tag) ||
        memcmp(value.as.string.data, tag, value.as.string.size) != 0) {
        return false;
    }
    *reader = rest;
    return true;
}

bool ms_read_integer(ms_reader *reader, int64_t *integer) {
    ms_reader rest = *reader;
    ms_value value;
    if (!ms_read(&rest, &value)) return false;
    if (value.type == MS_INTEGER) {
        *integer = value.as.integer;
    } else if (value.type == MS_FLOAT && value.as.number >= -0x1p63 && value.as.number < 0x1p63 &&
               (double)(int64_t)value.as.number == value.as.number) {
        *integer = (int64_t)value.as.number;
    } else {
        return false;
    }
    *reader = rest;
    return true;
}

bool ms_read_ref(ms_reader *reader, ms_id *id) {
    ms_reader rest = *reader;
    ms_value value;
    if (!ms_read(&rest, &value) || value.type != MS_REF) return false;
    *id = value.as.ref.id;
    *reader = rest;
    return true;
}

bool ms__read_string(ms_reader reader, const char **data, size_t *size) {
    ms_value value;
    if (!ms_read(&reader, &value) || value.type != MS_STRING) return false;
    *data = value.as.string.data;
    *size = value.as.string.size;
    return true;
}

bool ms__read_field(ms_reader table, const char *name, ms_reader *field) {
    ms_value value;
    if (!ms_read(&table, &value) || (value.type == MS_ERROR && !ms_read(&table, &value)) ||
        value.type != MS_TABLE) {
        return false;
    }
    for (uint32_t i = 0; i < value.as.compound.items; i++) {
        if (!ms_skip(&table)) return false;
    }
    for (uint32_t i = 0; i < value.as.compound.pairs; i++) {
        if (ms_read_tag(&table, name)) {
            *field = table;
            return true;
        }
        bool key_skipped = ms_skip(&table);
        if (!key_skipped || !ms_skip(&table)) return false;
    }
    return false;
}
