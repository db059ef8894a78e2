/* Splits a byte stream into frames, parses control frames, and translates the refs in messages. */
#include "cluster/transport/frame.h"

#include "cluster/node.h"

enum { MAX_IDLE_CAPACITY = 64 * 1024 };

static bool fill_partial(ms__buffer *partial, ms_reader *input, size_t target_size) {
    if (partial->size >= target_size) return true;
    size_t size = (size_t)ms__min((int64_t)(target_size - partial->size), input->end - input->at);
    if (!ms__buffer_add(partial, input->at, size)) return false;
    input->at += size;
    return true;
}

int ms__read_frame(ms__buffer *partial, ms_reader *input, size_t max_size, ms_reader *frame) {
    uint32_t size = 0;
    size_t available = (size_t)(input->end - input->at);
    if (MS_LIKELY(!partial->size)) {
        if (MS_UNLIKELY(partial->capacity > MAX_IDLE_CAPACITY)) ms__buffer_clear(partial);
        if (available >= sizeof size) memcpy(&size, input->at, sizeof size);
        if (MS_LIKELY(size >= MS__CONTROL_HEADER_BYTES && size <= available && size <= max_size)) {
            *frame = (ms_reader){input->at, input->at + size};
            input->at += size;
            return MS_OK;
        }
    }
    if (!fill_partial(partial, input, sizeof size)) return MS_ENOMEM;
    if (partial->size < sizeof size) return MS__FRAME_INCOMPLETE;
    memcpy(&size, partial->data, sizeof size);
    if (size < MS__CONTROL_HEADER_BYTES || size > max_size) return MS_EFORMAT;
    if (!fill_partial(partial, input, size)) return MS_ENOMEM;
    if (partial->size < size) return MS__FRAME_INCOMPLETE;
    *frame = (ms_reader){partial->data, partial->data + size};
    partial->size = 0;
    return MS_OK;
}

uint64_t ms__parse_number(ms__parser *parser) {
    int64_t number = 0;
    parser->has_error |= !ms_read_integer(&parser->reader, &number);
    return (uint64_t)number;
}

ms_reader ms__parse_bytes(ms__parser *parser) {
    ms_value value;
    parser->has_error |= !ms_read(&parser->reader, &value) || value.type != MS_STRING;
    if (parser->has_error) return (ms_reader){parser->reader.at, parser->reader.at};
    const uint8_t *data = (const uint8_t *)value.as.string.data;
    return (ms_reader){data, data + value.as.string.size};
}

void ms__parse_text(ms__parser *parser, char *text, size_t capacity) {
    ms_reader bytes = ms__parse_bytes(parser);
    parser->has_error |= (size_t)(bytes.end - bytes.at) >= capacity;
    for (; !parser->has_error && bytes.at < bytes.end; bytes.at++) {
        parser->has_error = *bytes.at < ' ';
        *text++ = (char)*bytes.at;
    }
    *text = '\0';
}

size_t ms__parse_count(ms__parser *parser, size_t max_count) {
    uint64_t count = ms__parse_number(parser);
    parser->has_error |= count > max_count;
    return parser->has_error ? 0 : count;
}

MS_INLINE bool ms__translate_refs(uint8_t *values, size_t size, uint64_t mask,
                                  void (*visit)(void *, uint64_t), void *context) {
    ms_reader reader = {values, values + size};
    ms_value value;
    uint64_t pending = 0;
    while (reader.at < reader.end) {
        if (!ms_read(&reader, &value)) return false;
        pending -= pending != 0;
        if (MS_LIKELY(value.type <= MS_STRING)) continue;
        if (value.type == MS_REF && mask && value.as.ref.node != MS_SERVICE_NODE) {
            value.as.ref.node ^= mask;
            memcpy(values + (reader.at - values) - sizeof value.as.ref, &value.as.ref.node,
                   sizeof mask);
        } else if (value.type == MS_KEY && visit) {
            visit(context, (uint64_t)value.as.integer);
        }
        pending += ms__count_parts(&value);
    }
    return !pending;
}

bool ms_cluster_translate(ms_system *system, uint8_t *values, size_t size,
                          void (*visit)(void *context, uint64_t key), void *context) {
    ms__cluster *cluster = ms__get_cluster(system);
    return ms__translate_refs(values, size, cluster ? atomic_load(&cluster->mask) : 0, visit,
                              context);
}
