/* A growable byte buffer. */
#ifndef MS_BASE_BUFFER_H
#define MS_BASE_BUFFER_H

#include "base/base.h"

/* All zero is an empty buffer. */
typedef struct {
    uint8_t *data;
    size_t size, capacity;
} ms__buffer;

/* Raises the capacity to at least twice the size plus `extra_size`. Returns false, and leaves the
 * buffer unchanged, if memory is exhausted. */
bool ms__buffer_grow(ms__buffer *buffer, size_t extra_size);
/* Appends `data`. Returns false, and leaves the buffer unchanged, if memory is exhausted. */
bool ms__buffer_add(ms__buffer *buffer, const void *data, size_t size);
/* Replaces the contents. Only for small data, as it aborts if memory is exhausted. */
void ms__buffer_set(ms__buffer *buffer, ms_reader bytes);
/* Frees the memory, and leaves an empty buffer. */
void ms__buffer_clear(ms__buffer *buffer);

static inline ms_reader ms__buffer_reader(const ms__buffer *buffer) {
    return (ms_reader){buffer->data, buffer->size ? buffer->data + buffer->size : buffer->data};
}

#endif
