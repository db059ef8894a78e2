/* A growable byte buffer. */
#include "base/buffer.h"

bool ms__buffer_grow(ms__buffer *buffer, size_t extra_size) {
    size_t capacity = 2 * buffer->size + extra_size;
    if (buffer->capacity >= capacity) return true;
    uint8_t *data = realloc(buffer->data, capacity);
    if (!data) return false;
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

bool ms__buffer_add(ms__buffer *buffer, const void *data, size_t size) {
    if (size > buffer->capacity - buffer->size && !ms__buffer_grow(buffer, size)) return false;
    if (size) memcpy(buffer->data + buffer->size, data, size);
    buffer->size += size;
    return true;
}

void ms__buffer_set(ms__buffer *buffer, ms_reader bytes) {
    buffer->size = (size_t)(bytes.end - bytes.at);
    if (buffer->size > buffer->capacity)
        buffer->data = ms__realloc_or_abort(buffer->data, buffer->capacity = buffer->size);
    if (buffer->size) memcpy(buffer->data, bytes.at, buffer->size);
}

void ms__buffer_clear(ms__buffer *buffer) {
    free(buffer->data);
    *buffer = (ms__buffer){};
}
