/* The allocator's entry points, its limits, and when it coalesces. */
#include "vm/heap.h"

#include "vm/heap_chunks.h"
#include "vm/heap_internal.h"
#include "vm/heap_mappings.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum {
    MIN_COALESCED_BYTES = 512 * 1024,
    /* At a limit, a trim must be able to gain 1/TRIM_GAIN_DIVISOR of the heap. */
    TRIM_GAIN_DIVISOR = 64,
    /* A heap under 1/SMALL_HEAP_DIVISOR of `total_limit` may exceed that limit by
     * 1/EXCESS_DIVISOR, so that the VM that grows without bound fails first. */
    SMALL_HEAP_DIVISOR = 64,
    MIN_SMALL_HEAP_BYTES = 4 << 20,
    EXCESS_DIVISOR = 8,
    MIN_EXCESS_BYTES = 8 << 20
};

static size_t get_max(size_t a, size_t b) { return a > b ? a : b; }

static bool fits_limit(size_t current, size_t added, size_t limit) {
    return added <= limit && current <= limit - added;
}

static bool fits_own_limit(const msl_heap *heap, size_t cost) {
    size_t allowed_excess = heap->is_resizing_buffer ? heap->limit / EXCESS_DIVISOR : 0;
    return fits_limit(heap->resident, cost, heap->limit + allowed_excess);
}

static bool fits_total_limit(const msl_heap *heap, size_t cost) {
    size_t limit = heap->total_limit;
    if (fits_limit(heap->resident, cost,
                   get_max(limit / SMALL_HEAP_DIVISOR, MIN_SMALL_HEAP_BYTES))) {
        limit += get_max(limit / EXCESS_DIVISOR, MIN_EXCESS_BYTES);
    } else if (heap->is_resizing_buffer) {
        limit += limit / EXCESS_DIVISOR / 2; /* The other half remains for small heaps. */
    }
    return fits_limit(atomic_load_explicit(heap->total_resident, memory_order_relaxed), cost,
                      limit);
}

static bool fits_limits(const msl_heap *heap, size_t cost) {
    return fits_limit(heap->resident, cost, heap->granted) ||
           (fits_own_limit(heap, cost) && fits_total_limit(heap, cost));
}

/* Whether `cost` more bytes may become resident, after waiting for other heaps to shrink. */
static bool request_growth(msl_heap *heap, size_t cost) {
    if (!cost) return true;
    heap->on_growth(heap);
    if (fits_limits(heap, cost)) return true;
    if (!fits_own_limit(heap, cost)) {
        heap->exceeded_limit = "its VM has reached max_vm_bytes";
        return false;
    }
    for (bool is_first_attempt = true, may_shrink = true; may_shrink; is_first_attempt = false) {
        may_shrink = heap->wait_for_memory(heap, is_first_attempt);
        if (fits_total_limit(heap, cost)) return true;
    }
    heap->exceeded_limit = "the VMs together have reached max_heap_bytes";
    return false;
}

static void coalesce_free_blocks(msl_heap *heap, bool release_pages) {
    msl_mappings_clear_cache(heap);
    msl_chunks_coalesce(heap, release_pages);
    heap->min_unused = heap->resident - heap->in_use;
    heap->has_resident_holes = !release_pages;
}

void msl_heap_trim(msl_heap *heap) { coalesce_free_blocks(heap, true); }

/* Tries to avoid making `cost` more bytes resident, and returns whether anything changed.
 * Coalescing takes time in proportion to the heap, so a fixed fraction of the heap must have been
 * freed. */
static bool reclaim_unused(msl_heap *heap, size_t cost) {
    size_t unused = heap->resident - heap->in_use;
    if (unused < heap->min_unused) heap->min_unused = unused;
    if (!cost) return false;
    size_t freed = unused - heap->min_unused;
    bool is_at_limit = !fits_limits(heap, cost);
    if (is_at_limit && heap->cached_mappings) {
        msl_mappings_clear_cache(heap);
        return true;
    }
    bool is_due = is_at_limit
                      ? heap->has_resident_holes || freed > heap->resident / TRIM_GAIN_DIVISOR
                      : freed > get_max(heap->resident / 2, MIN_COALESCED_BYTES);
    if (is_due) coalesce_free_blocks(heap, is_at_limit);
    return is_due;
}

void msl_heap_set_delegate(msl_heap *heap, msl_allocator delegate, void *context, size_t in_use) {
    heap->delegate = delegate;
    heap->delegate_context = context;
    heap->in_use += in_use;
    msl_update_resident(heap, 0, in_use);
}

static void *call_delegate(msl_heap *heap, msl_allocator delegate, void *block, size_t old_size,
                           size_t size) {
    if (!block) old_size = 0; /* Lua 5.4 passes a type tag. */
    if (size > old_size && !request_growth(heap, size - old_size)) return nullptr;
    block = delegate(heap->delegate_context, block, old_size, size);
    if (block || !size) {
        heap->in_use += size - old_size;
        msl_update_resident(heap, old_size, size);
    }
    return block;
}

void *msl_heap_forward(void *context, void *block, size_t old_size, size_t size) {
    msl_heap *heap = context;
    return call_delegate(heap, heap->delegate, block, old_size, size);
}

static __attribute__((noinline)) bool refill_fresh_range(msl_heap *heap, size_t size_class) {
    size_t cost = msl_chunks_get_refill_cost(heap, size_class);
    while (reclaim_unused(heap, cost)) cost = msl_chunks_get_refill_cost(heap, size_class);
    return request_growth(heap, cost) && msl_chunks_refill(heap, size_class);
}

static __attribute__((noinline)) void *resize_mapping(msl_heap *heap, void *block, size_t old_size,
                                                      size_t size) {
    if (size > PTRDIFF_MAX) return nullptr;
    size_t cost = msl_mappings_get_resize_cost(heap, old_size, size);
    while (reclaim_unused(heap, cost)) cost = msl_mappings_get_resize_cost(heap, old_size, size);
    return request_growth(heap, cost) ? msl_mappings_resize(heap, block, old_size, size) : nullptr;
}

/* A free block or a part of the fresh range, or nullptr. */
static inline void *pop_block(msl_heap *heap, size_t size_class) {
    void *block = heap->free[size_class];
    if (block) {
        heap->free[size_class] = *(void **)block;
        return block;
    }
    size_t size = msl_get_class_size(size_class);
    if ((uintptr_t)heap->fresh_end - (uintptr_t)heap->fresh < size) return nullptr;
    block = heap->fresh;
    heap->fresh += size;
    return block;
}

static inline void *allocate_block(msl_heap *heap, size_t size) {
    if (size > MSL_HEAP_MAX_POOLED) return resize_mapping(heap, nullptr, 0, size);
    size_t size_class = msl_get_size_class(size);
    void *block = pop_block(heap, size_class);
    return block || !refill_fresh_range(heap, size_class) ? block : pop_block(heap, size_class);
}

static inline void release_block(msl_heap *heap, void *block, size_t size) {
    if (size > MSL_HEAP_MAX_POOLED) {
        msl_mappings_free(heap, block, size);
        return;
    }
    size_t size_class = msl_get_size_class(size);
    *(void **)block = heap->free[size_class];
    heap->free[size_class] = block;
}

/* The collector shrinks blocks, so the limits must not reject that. */
static __attribute__((noinline)) void *allocate_ignoring_limits(msl_heap *heap, size_t size) {
    size_t granted = heap->granted;
    heap->granted = SIZE_MAX;
    void *block = allocate_block(heap, size);
    heap->granted = granted;
    return block;
}

static __attribute__((noinline)) void *move_block(msl_heap *heap, void *block, size_t old_size,
                                                  size_t size) {
    void *moved;
    if (old_size > MSL_HEAP_MAX_POOLED && size > MSL_HEAP_MAX_POOLED) {
        moved = resize_mapping(heap, block, old_size, size);
    } else if ((moved = size < old_size ? allocate_ignoring_limits(heap, size)
                                        : allocate_block(heap, size))) {
        memcpy(moved, block, old_size < size ? old_size : size);
        release_block(heap, block, old_size);
    }
    if (moved) heap->in_use += size - old_size;
    return moved;
}

static __attribute__((noinline)) void *resize_slowly(msl_heap *heap, void *block, size_t old_size,
                                                     size_t size) {
    if (block && size) return move_block(heap, block, old_size, size);
    if (block) {
        heap->in_use -= old_size;
        release_block(heap, block, old_size);
    }
    block = size ? allocate_block(heap, size) : nullptr;
    if (block) heap->in_use += size;
    return block;
}

/* Lua 5.4 collects and retries when an allocation fails, but not for the buffer of a luaL_Buffer. A
 * block without a type tag may be such a buffer, so it is allowed to exceed the limits by a margin.
 * The allocation of the resulting string then fails instead. */
static __attribute__((noinline)) void *resize_large(msl_heap *heap, void *block, size_t old_size,
                                                    size_t size) {
    heap->is_resizing_buffer = heap->has_type_tags && (block || !old_size);
    block = resize_slowly(heap, block, old_size, size);
    heap->is_resizing_buffer = false;
    return block;
}

[[maybe_unused]] static void *call_realloc(void *, void *block, size_t, size_t size) {
    if (size) return realloc(block, size);
    free(block);
    return nullptr;
}

void *msl_heap_resize(void *context, void *block, size_t old_size, size_t size) {
    msl_heap *heap = context;
#ifdef __SANITIZE_ADDRESS__
    /* Pooling would hide errors from the sanitizer. */
    return call_delegate(heap, call_realloc, block, old_size, size);
#endif
    /* The common cases call nothing, so they save no registers. */
    if (!size) {
        if (!block) return nullptr;
        if (old_size > MSL_HEAP_MAX_SMALL) return resize_slowly(heap, block, old_size, 0);
        heap->in_use -= old_size;
        release_block(heap, block, old_size);
        return nullptr;
    }
    if (size > MSL_HEAP_MAX_SMALL) return resize_large(heap, block, old_size, size);
    if (block) return move_block(heap, block, old_size, size);
    block = pop_block(heap, msl_get_size_class(size));
    if (!block) return resize_slowly(heap, nullptr, 0, size);
    heap->in_use += size;
    return block;
}

void msl_heap_destroy(msl_heap *heap) {
    msl_mappings_clear_cache(heap);
    msl_chunks_destroy(heap);
    msl_update_resident(heap, heap->resident, 0); /* What is left is the delegate's. */
}
