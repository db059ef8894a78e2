/* Encodes values. A small message is built inside the writer and copied once into a pooled block. A
 * message that outgrows the writer moves to its own block, `spill`, and is finished in place. */
#include "message/writer.h"
#include "base/text.h"
#include "message/format.h"

enum { MIN_SPILL_BYTES = 4096, MAX_SHORT_COPY_BYTES = 16, COPY_STEP_BYTES = 32 };

void ms__writer_init(ms_writer *writer, ms__pool *pool) {
    writer->base = writer->at = writer->small;
    writer->end = writer->small + sizeof writer->small;
    writer->pool = pool;
    writer->spill = nullptr;
    writer->status = MS_OK;
}

size_t ms_writer_offset(const ms_writer *writer) { return (size_t)(writer->at - writer->base); }

void ms_writer_discard(ms_writer *writer) {
    if (writer->spill) ms__msg_free(writer->pool, writer->spill);
    writer->spill = nullptr;
    writer->base = writer->at = writer->end = writer->small;
}

static bool fail_writer(ms_writer *writer, int status) {
    ms_writer_discard(writer);
    writer->status = status;
    return false;
}

static MS_NOINLINE bool grow_writer(ms_writer *writer, size_t extra) {
    if (writer->status) return false;
    ms__pool *pool = writer->pool;
    size_t used = ms_writer_offset(writer);
    size_t limit = pool->free_list->max_message_bytes;
    if (extra > limit - used) return fail_writer(writer, MS_EFULL);
    size_t capacity = (size_t)ms__max((int64_t)(used + extra + 256), (int64_t)(2 * used));
    capacity = (size_t)ms__min(ms__max((int64_t)capacity, MIN_SPILL_BYTES), (int64_t)limit);
    ms_msg *spill =
        writer->spill ? ms__msg_resize(pool, writer->spill, capacity) : ms__msg_new(pool, capacity);
    if (!spill) return fail_writer(writer, MS_ENOMEM);
    if (!writer->spill) memcpy(spill->data, writer->small, used);
    writer->spill = spill;
    writer->base = spill->data;
    writer->at = spill->data + used;
    writer->end = spill->data + capacity;
    return true;
}

static MS_NOINLINE ms_msg *finish_spill(ms_writer *writer, size_t size) {
    ms__pool *pool = writer->pool;
    ms_msg *msg;
    if (ms__msg_is_pooled(size)) {
        msg = ms__msg_new(pool, size);
        if (msg) memcpy(msg->data, writer->base, size);
    } else if (writer->spill->size - size < size / 8) {
        /* Keeping the slack lets malloc hand out the same chunk for the next such message. */
        msg = writer->spill;
        pool->unreported_bytes -= (int64_t)(msg->size - size);
        msg->size = (uint32_t)size;
        writer->spill = nullptr;
    } else if ((msg = ms__msg_resize(pool, writer->spill, size))) {
        writer->spill = nullptr;
    }
    ms_writer_discard(writer);
    if (!msg) writer->status = MS_ENOMEM;
    return msg;
}

/* Copies at most MAX_SHORT_COPY_BYTES without a function call. */
static MS_INLINE void copy_short(uint8_t *to, const void *data, size_t size) {
    const uint8_t *from = data;
    if (size >= 8) {
        memcpy(to, from, 8);
        memcpy(to + size - 8, from + size - 8, 8);
    } else if (size >= 4) {
        memcpy(to, from, 4);
        memcpy(to + size - 4, from + size - 4, 4);
    } else if (size) {
        to[0] = from[0];
        to[size / 2] = from[size / 2];
        to[size - 1] = from[size - 1];
    }
}

ms_msg *ms_writer_finish(ms_writer *writer) {
    size_t size = ms_writer_offset(writer);
    if (MS_UNLIKELY(writer->status)) return nullptr;
    if (MS_UNLIKELY(writer->spill)) return finish_spill(writer, size);
    ms_msg *msg = ms__msg_new(writer->pool, size);
    if (MS_UNLIKELY(!msg)) {
        writer->status = MS_ENOMEM;
        return nullptr;
    }
    /* Both buffers are multiples of COPY_STEP_BYTES, and a general memcpy costs far more. */
    for (size_t at = 0; at < size; at += COPY_STEP_BYTES) {
        memcpy(msg->data + at, writer->small + at, COPY_STEP_BYTES);
        __asm__(""); /* Prevents the compiler from replacing the loop with memcpy. */
    }
    return msg;
}

/* Returns where to write `size` bytes, or nullptr on failure. */
static MS_INLINE uint8_t *reserve_bytes(ms_writer *writer, size_t size) {
    if (MS_UNLIKELY((size_t)(writer->end - writer->at) < size) && !grow_writer(writer, size))
        return nullptr;
    uint8_t *at = writer->at;
    writer->at = at + size;
    return at;
}

static MS_INLINE void write_tagged(ms_writer *writer, uint8_t tag, const void *body, size_t size) {
    uint8_t *at = reserve_bytes(writer, 1 + size);
    if (!at) return;
    *at = tag;
    memcpy(at + 1, body, size);
}

void ms_write_nil(ms_writer *writer) { write_tagged(writer, MS__TAG_NIL, "", 0); }

void ms_write_boolean(ms_writer *writer, bool value) {
    write_tagged(writer, value ? MS__TAG_TRUE : MS__TAG_FALSE, "", 0);
}

void ms_write_integer(ms_writer *writer, int64_t value) {
    write_tagged(writer, MS__TAG_INTEGER, &value, 8);
}

void ms_write_float(ms_writer *writer, double value) {
    write_tagged(writer, MS__TAG_FLOAT, &value, 8);
}

static MS_NOINLINE void write_long_string(ms_writer *writer, const char *data, size_t size) {
    uint32_t word = (uint32_t)size;
    size_t header = size <= UINT8_MAX ? 2 : 5;
    uint8_t *at = reserve_bytes(writer, header + size);
    if (!at) return;
    *at = size <= UINT8_MAX ? MS__TAG_SHORT_STRING : MS__TAG_STRING;
    memcpy(at + 1, &word, 4);
    memcpy(at + header, data, size);
}

MS_INLINE void ms_write_string(ms_writer *writer, const char *data, size_t size) {
    if (size > MAX_SHORT_COPY_BYTES) {
        write_long_string(writer, data, size);
        return;
    }
    uint8_t *at = reserve_bytes(writer, 2 + size);
    if (!at) return;
    at[0] = MS__TAG_SHORT_STRING;
    at[1] = (uint8_t)size;
    copy_short(at + 2, data, size);
}

void ms_write_text(ms_writer *writer, const char *text) {
    ms_write_string(writer, text, strlen(text));
}

void ms_write_node_ref(ms_writer *writer, uint64_t node, ms_id id) {
    write_tagged(writer, MS__TAG_REF, (uint64_t[]){node, id}, 16);
}

void ms_write_key(ms_writer *writer, uint64_t key) { write_tagged(writer, MS__TAG_KEY, &key, 8); }

void ms_write_table(ms_writer *writer, uint32_t items, uint32_t pairs) {
    write_tagged(writer, MS__TAG_TABLE, (uint32_t[]){items, pairs}, 8);
}

void ms_write_extension(ms_writer *writer, uint8_t kind, uint32_t items) {
    write_tagged(writer, MS__TAG_EXTENSION, (uint32_t[]){items, kind}, 8);
}

void ms_write_counts(ms_writer *writer, size_t offset, uint32_t items, uint32_t pairs) {
    if (writer->status) return;
    uint8_t *at = writer->base + offset;
    memcpy(at + 1, &items, 4);
    if ((*at & ~MS__SHARED) == MS__TAG_TABLE) memcpy(at + 5, &pairs, 4);
}

void ms_write_backref(ms_writer *writer, size_t offset) {
    if (writer->status) return;
    uint32_t distance = (uint32_t)(ms_writer_offset(writer) - offset);
    writer->base[offset] |= MS__SHARED;
    write_tagged(writer, MS__TAG_BACKREF, &distance, 4);
}

void ms_write_error(ms_writer *writer) { write_tagged(writer, MS__TAG_ERROR, "", 0); }

void ms_write_encoded(ms_writer *writer, const uint8_t *data, size_t size) {
    uint8_t *at = reserve_bytes(writer, size);
    if (at) memcpy(at, data, size);
}
