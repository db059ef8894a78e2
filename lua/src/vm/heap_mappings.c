/* Blocks too large for a chunk. A freed mapping is cached until the heap is trimmed, because
 * reusing it avoids its page faults. */
#include "vm/heap_mappings.h"

#include "vm/heap_internal.h"

#include <string.h>

enum { MAX_CACHED_SIZE = 32 << 20, MAX_CACHE_PROBES = 8 };

static size_t round_to_pages(size_t size) {
    size_t page_size = msl_get_page_size();
    return (size + page_size - 1) & ~(page_size - 1);
}

static size_t get_distance(size_t a, size_t b) { return a > b ? a - b : b - a; }

/* The link to the recently cached mapping that is closest to `size`. It holds nullptr if the cache
 * is empty. */
static msl_extent **find_cached(msl_heap *heap, size_t size) {
    msl_extent **best = &heap->cached_mappings, **link = best;
    for (int i = 0; *link && i < MAX_CACHE_PROBES; i++, link = &(*link)->next) {
        if (get_distance((*link)->size, size) < get_distance((*best)->size, size)) best = link;
    }
    return best;
}

static void *remap_pages(void *pages, size_t old_size, size_t size) {
    if (size == old_size) return pages;
#ifdef MREMAP_MAYMOVE
    void *moved = mremap(pages, old_size, size, MREMAP_MAYMOVE);
    return moved == MAP_FAILED ? nullptr : moved;
#else
    void *moved = msl_map_pages(size);
    if (!moved) return nullptr;
    memcpy(moved, pages, old_size < size ? old_size : size);
    munmap(pages, old_size);
    return moved;
#endif
}

static void unmap_pages(msl_heap *heap, void *pages, size_t size) {
    munmap(pages, size);
    msl_update_resident(heap, size, 0);
}

size_t msl_mappings_get_resize_cost(msl_heap *heap, size_t old_size, size_t size) {
    size = round_to_pages(size);
    const msl_extent *cached = old_size ? nullptr : *find_cached(heap, size);
    old_size = cached ? cached->size : round_to_pages(old_size);
    return size > old_size ? size - old_size : 0;
}

void *msl_mappings_resize(msl_heap *heap, void *block, size_t old_size, size_t size) {
    old_size = round_to_pages(old_size);
    size = round_to_pages(size);
    msl_extent **link = block ? nullptr : find_cached(heap, size), *next = nullptr;
    if (link && *link) {
        block = *link;
        old_size = (*link)->size;
        next = (*link)->next;
    }
    block = block ? remap_pages(block, old_size, size) : msl_map_pages(size);
    if (!block) return nullptr;
    if (link) *link = next;
    msl_update_resident(heap, old_size, size);
    return block;
}

void msl_mappings_free(msl_heap *heap, void *block, size_t size) {
    size = round_to_pages(size);
    if (size > MAX_CACHED_SIZE) {
        unmap_pages(heap, block, size);
        return;
    }
    *(msl_extent *)block = (msl_extent){heap->cached_mappings, size};
    heap->cached_mappings = block;
}

void msl_mappings_clear_cache(msl_heap *heap) {
    for (msl_extent *mapping; (mapping = heap->cached_mappings);) {
        heap->cached_mappings = mapping->next;
        unmap_pages(heap, mapping, mapping->size);
    }
}
