/* The encoder's error message and its table of objects that are already written. */
#include "codec/encoder.h"

#include <stdio.h>

enum { MAX_STEP_BYTES = 72 };

bool msl_reject(msl_encoder *e, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(e->error_message, sizeof e->error_message, format, arguments);
    va_end(arguments);
    e->path = e->path_buffer + sizeof e->path_buffer - 1;
    *e->path = '\0';
    return false;
}

/* The middle of a long path is replaced by "...". Space is reserved for the outermost steps, which
 * identify the argument. */
bool msl_prepend_path(msl_encoder *e, const char *format, ...) {
    if (e->needs_protected_call) return false;
    char step[MAX_STEP_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(step, sizeof step, format, arguments);
    va_end(arguments);
    size_t free_bytes = (size_t)(e->path - e->path_buffer);
    if (e->depth > 1 && free_bytes < 4 * (size_t)MAX_STEP_BYTES) {
        if (!strncmp(e->path, "...", 3)) return false;
        memcpy(step, "..", sizeof "..");
        if (*e->path != '.') memcpy(step, "...", sizeof "...");
    }
    size_t size = strlen(step);
    if (size <= free_bytes) e->path = memcpy(e->path - size, step, size);
    return false;
}

static msl_seen_entry *find_seen_slot(msl_seen_entry *table, uint32_t capacity,
                                      const void *object) {
    uint64_t hash = (uint64_t)(uintptr_t)object * UINT64_C(0x9e3779b97f4a7c15) >> 32;
    while (table[hash & (capacity - 1)].object && table[hash & (capacity - 1)].object != object)
        hash++;
    return &table[hash & (capacity - 1)];
}

static MSL_NOINLINE const msl_seen_entry *find_or_add_in_hash_table(msl_encoder *e,
                                                                    msl_seen_entry entry) {
    if (e->seen == e->inline_seen || 2 * e->seen_count >= e->seen_capacity) {
        uint32_t capacity = 4 * e->seen_capacity;
        msl_seen_entry *table = calloc(capacity, sizeof *table);
        if (!table) {
            e->writer.status = MS_ENOMEM;
            return e->seen; /* Any entry will do: it ends the traversal of a cycle. */
        }
        for (uint32_t i = 0; i < e->seen_capacity; i++) {
            if (e->seen[i].object) *find_seen_slot(table, capacity, e->seen[i].object) = e->seen[i];
        }
        if (e->seen != e->inline_seen) free(e->seen);
        e->seen = table;
        e->seen_capacity = capacity;
    }
    msl_seen_entry *slot = find_seen_slot(e->seen, e->seen_capacity, entry.object);
    if (slot->object) return slot;
    *slot = entry;
    e->seen_count++;
    return nullptr;
}

const msl_seen_entry *msl_find_or_add_seen(msl_encoder *e, const void *object, size_t offset,
                                           int upvalue) {
    msl_seen_entry entry = {object, (uint32_t)offset, (uint32_t)upvalue};
    if (e->seen_count >= MSL_INLINE_SEEN_ENTRIES) return find_or_add_in_hash_table(e, entry);
    for (uint32_t i = 0; i < e->seen_count; i++) {
        if (e->inline_seen[i].object == object) return &e->inline_seen[i];
    }
    e->inline_seen[e->seen_count++] = entry;
    return nullptr;
}

void msl_clear_seen(msl_encoder *e) {
    if (e->seen != e->inline_seen) free(e->seen);
    e->seen = e->inline_seen;
    e->seen_count = 0;
    e->seen_capacity = MSL_INLINE_SEEN_ENTRIES;
}
