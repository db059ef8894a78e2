/* Formats values as readable text, for logs and error messages. */
#include "base/text.h"
#include "message/format.h"
#include "message/reader.h"
#include "runtime/system.h"

#include <ctype.h>
#include <inttypes.h>

enum { MAX_DEPTH = 4, MAX_STRING_BYTES = 60, MAX_PATH_BYTES = 128 };

static void describe_value(ms_system *system, ms_reader *reader, ms__text *text, unsigned depth);

static bool is_identifier(const char *data, size_t size) {
    for (size_t i = 0; i < size; i++) {
        if (!isalnum((unsigned char)data[i]) && data[i] != '_') return false;
    }
    return size && size <= MAX_STRING_BYTES && !isdigit((unsigned char)data[0]);
}

static void describe_string(ms__text *text, const char *data, size_t size) {
    size_t shown = size < MAX_STRING_BYTES ? size : MAX_STRING_BYTES;
    while (shown && shown < size && (data[shown] & 0xc0) == 0x80) shown--;
    ms__text_print(text, "\"");
    ms__text_escape(text, data, shown, "\\n");
    ms__text_print(text, "%s\"", shown < size ? "..." : "");
}

static void describe_table(ms_system *system, ms_reader *reader, const ms_value *table,
                           ms__text *text, unsigned depth) {
    uint64_t items = table->as.compound.items, count = items + table->as.compound.pairs;
    ms__text_print(text, "{");
    for (uint64_t i = 0; i < count && !text->is_truncated; i++) {
        const char *key;
        size_t size;
        ms__text_print(text, "%s ", i ? "," : "");
        if (i >= items && ms__read_string(*reader, &key, &size) && is_identifier(key, size)) {
            ms__text_print(text, "%.*s = ", (int)size, key);
            ms_skip(reader);
        } else if (i >= items) {
            ms__text_print(text, "[");
            describe_value(system, reader, text, depth + 1);
            ms__text_print(text, "] = ");
        }
        describe_value(system, reader, text, depth + 1);
    }
    ms__text_print(text, "%s}", count ? " " : "");
}

static void describe_value(ms_system *system, ms_reader *reader, ms__text *text, unsigned depth) {
    ms_reader start = *reader, field;
    ms_value value;
    char path[MAX_PATH_BYTES];
    if (!ms_read(reader, &value)) {
        reader->at = reader->end;
        return;
    }
    switch (value.type) {
    case MS_NIL: ms__text_print(text, "nil"); return;
    case MS_FALSE: ms__text_print(text, "false"); return;
    case MS_TRUE: ms__text_print(text, "true"); return;
    case MS_INTEGER: ms__text_print(text, "%" PRId64, value.as.integer); return;
    case MS_FLOAT: ms__text_print(text, "%.14g", value.as.number); return;
    case MS_STRING: describe_string(text, value.as.string.data, value.as.string.size); return;
    case MS_BACKREF: ms__text_print(text, "<repeated>"); return;
    case MS_REF:
        ms_path(system, system->remote.resolve_known(system, value.as.ref.node, value.as.ref.id),
                path, sizeof path);
        ms__text_print(text, "<%s>", path);
        return;
    case MS_TABLE:
        if (depth < MAX_DEPTH) {
            describe_table(system, reader, &value, text, depth);
            return;
        }
        ms__text_print(text, "{...}");
        break;
    case MS_ERROR:
        ms__text_print(text, "<error ");
        if (depth < MAX_DEPTH && ms__read_field(start, "message", &field)) {
            describe_value(system, &field, text, depth + 1);
        }
        ms__text_print(text, ">");
        break;
    case MS_KEY:
    case MS_EXTENSION: ms__text_print(text, "<object>"); break;
    }
    *reader = start;
    if (!ms_skip(reader)) reader->at = reader->end;
}

void ms_describe(ms_system *system, ms_reader values, char *buffer, size_t size) {
    ms__text text = ms__text_init(buffer, size);
    while (values.at < values.end && !text.is_truncated) {
        if (text.size) ms__text_print(&text, ", ");
        describe_value(system, &values, &text, 0);
    }
}
