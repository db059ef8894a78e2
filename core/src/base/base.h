/* Macros and utility functions that the whole core uses. */
#ifndef MS_BASE_BASE_H
#define MS_BASE_BASE_H

#include "base/lock_order.h"
#include "moonstage/engine.h"

#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* Enabled in debug and sanitizer builds, in the C tests, and by MOONSTAGE_ASSERTIONS. */
#define MS_ASSERT(condition) assert(condition)
#define MS_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define MS_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define MS_INLINE inline __attribute__((always_inline))
#define MS_NOINLINE __attribute__((noinline))
#define MS_CACHE_LINE 64

/* For fields that one thread writes and others only read. They impose no memory ordering. */
#define MS_LOAD_RELAXED(field) atomic_load_explicit(&(field), memory_order_relaxed)
#define MS_STORE_RELAXED(field, value)                                                             \
    atomic_store_explicit(&(field), (value), memory_order_relaxed)
#define MS_ADD_SINGLE_WRITER(field, amount)                                                        \
    MS_STORE_RELAXED(field, MS_LOAD_RELAXED(field) + (amount))

static inline int64_t ms__min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t ms__max(int64_t a, int64_t b) { return a > b ? a : b; }

/* Returns `time + delay`, saturating at MS_FOREVER. */
static inline int64_t ms__add_delay(int64_t time, int64_t delay) {
    return delay >= MS_FOREVER - time ? MS_FOREVER : time + delay;
}

/* For small allocations that must not fail, such as a stop signal. They retry for 5 s and then
 * abort, because continuing would silently break delivery guarantees. */
void *ms__realloc_or_abort(void *block, size_t size);
void *ms__calloc_or_abort(size_t size);

uint64_t ms__hash(const void *data, size_t size);
/* Advances `state`, and returns the next number of its sequence. */
uint64_t ms__next_random(uint64_t *state);

#endif
