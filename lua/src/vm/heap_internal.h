/* What the files of the allocator share. Only heap.c checks the limits. */
#ifndef MSL_VM_HEAP_INTERNAL_H
#define MSL_VM_HEAP_INTERNAL_H

#include "vm/heap.h"

#include <sys/mman.h>
#include <unistd.h>

/* The first bytes of a free range. */
typedef struct msl_extent {
    struct msl_extent *next;
    size_t size;
} msl_extent;

enum { MSL_HEAP_SMALL_CLASSES = MSL_HEAP_MAX_SMALL / MSL_HEAP_GRANULE };

/* The smallest class whose blocks hold `size` bytes. */
static inline size_t msl_get_size_class(size_t size) {
    if (size <= MSL_HEAP_MAX_SMALL) return (size + MSL_HEAP_GRANULE - 1) / MSL_HEAP_GRANULE;
    size_t doublings = (size_t)(63 - __builtin_clzll((size - 1) / MSL_HEAP_MAX_SMALL));
    size_t step = (size_t)MSL_HEAP_MAX_SMALL / 8 << doublings;
    return MSL_HEAP_SMALL_CLASSES + 8 * doublings + (size - 1) / step - 7;
}

static inline size_t msl_get_class_size(size_t size_class) {
    if (size_class <= MSL_HEAP_SMALL_CLASSES) return size_class * MSL_HEAP_GRANULE;
    size_t index = size_class - MSL_HEAP_SMALL_CLASSES;
    return (8 + index % 8) * (MSL_HEAP_MAX_SMALL / 8) << index / 8;
}

static inline size_t msl_get_page_size() { return (size_t)getpagesize(); }

/* Zeroed pages, or nullptr. */
static inline void *msl_map_pages(size_t size) {
    void *pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return pages == MAP_FAILED ? nullptr : pages;
}

/* Records that `old_size` resident bytes have become `size`. A decrease wraps around. */
static inline void msl_update_resident(msl_heap *heap, size_t old_size, size_t size) {
    if (size == old_size) return;
    heap->resident += size - old_size;
    atomic_fetch_add_explicit(heap->total_resident, size - old_size, memory_order_relaxed);
}

#endif
