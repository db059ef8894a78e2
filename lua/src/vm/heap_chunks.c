/* Chunks: aligned mappings that blocks of all size classes are cut from.
 *
 *   | msl_chunk | live block | free block | msl_extent, rest of the hole | fresh range | ...
 *
 * Every byte after the header is in a live block, a free block, a hole or the fresh range. Freeing
 * a block only links it into a list. Coalescing marks all free bytes in a temporary bitmap, and
 * makes a hole of each run.
 * Invariant: only the pages of a hole that lie after its msl_extent may be non-resident. */
#include "vm/heap_chunks.h"

#include "vm/heap_internal.h"

#include <assert.h>
#include <stdint.h>

enum {
    CHUNK_SIZE = 2 << 20, /* That of a huge page. */
    CHUNK_GRANULES = CHUNK_SIZE / MSL_HEAP_GRANULE,
    MIN_PAGE_SIZE = 4096,
    REFILL_SIZE = 64 * 1024,
    WORD_BITS = 64
};

typedef struct msl_chunk {
    struct msl_chunk *next;
    uint64_t *free_granules; /* A bitmap, valid during coalescing. */
    bool is_huge;
    uint64_t resident_pages[CHUNK_SIZE / MIN_PAGE_SIZE / WORD_BITS];
} msl_chunk;

static size_t get_offset(const void *address) { return (uintptr_t)address % CHUNK_SIZE; }

static msl_chunk *get_chunk(void *address) {
    return (msl_chunk *)((char *)address - get_offset(address));
}

/* The bits from `*first` up to `end` that are in the word of `*first`, which advances past them. */
static uint64_t take_mask(size_t *first, size_t end) {
    size_t shift = *first % WORD_BITS, count = WORD_BITS - shift;
    if (count > end - *first) count = end - *first;
    *first += count;
    return UINT64_MAX >> (WORD_BITS - count) << shift;
}

static void assign_bits(uint64_t *bitmap, size_t first, size_t end, bool value) {
    while (first < end) {
        uint64_t *word = &bitmap[first / WORD_BITS], mask = take_mask(&first, end);
        *word = value ? *word | mask : *word & ~mask;
    }
}

static size_t count_bits(const uint64_t *bitmap, size_t first, size_t end) {
    size_t count = 0;
    while (first < end) {
        uint64_t word = bitmap[first / WORD_BITS];
        count += (size_t)__builtin_popcountll(word & take_mask(&first, end));
    }
    return count;
}

/* The first granule from `index` on whose bit equals `value`, or CHUNK_GRANULES. */
static size_t find_granule(const uint64_t *bitmap, size_t index, bool value) {
    for (; index < CHUNK_GRANULES; index += WORD_BITS - index % WORD_BITS) {
        uint64_t word = value ? bitmap[index / WORD_BITS] : ~bitmap[index / WORD_BITS];
        word >>= index % WORD_BITS;
        if (word) return index + (size_t)__builtin_ctzll(word);
    }
    return CHUNK_GRANULES;
}

typedef struct {
    msl_chunk *chunk;
    size_t first, end;
} page_range;

static page_range get_overlapping_pages(void *start, size_t size) {
    size_t page_size = msl_get_page_size(), offset = get_offset(start);
    return (page_range){get_chunk(start), offset / page_size, (offset + size - 1) / page_size + 1};
}

static size_t get_range_size(page_range pages) {
    return (pages.end - pages.first) * msl_get_page_size();
}

static size_t count_resident_bytes(page_range pages) {
    return count_bits(pages.chunk->resident_pages, pages.first, pages.end) * msl_get_page_size();
}

static void set_resident(msl_heap *heap, page_range pages, bool is_resident) {
    msl_update_resident(heap, count_resident_bytes(pages), is_resident ? get_range_size(pages) : 0);
    assign_bits(pages.chunk->resident_pages, pages.first, pages.end, is_resident);
}

static void advise_huge_pages([[maybe_unused]] void *chunk, [[maybe_unused]] bool is_huge) {
#ifdef MADV_HUGEPAGE
    madvise(chunk, CHUNK_SIZE, is_huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
#endif
}

static void add_hole(msl_heap *heap, void *start, size_t size) {
    if (size >= sizeof(msl_extent)) {
        size_t size_class = size >= MSL_HEAP_MAX_POOLED ? MSL_HEAP_CLASS_COUNT - 1
                                                        : msl_get_size_class(size + 1) - 1;
        *(msl_extent *)start = (msl_extent){heap->holes[size_class], size};
        heap->holes[size_class] = start;
    } else if (size) {
        assert(size == MSL_HEAP_GRANULE);
        *(void **)start = heap->free[1];
        heap->free[1] = start;
    }
}

static void retire_fresh_range(msl_heap *heap) {
    if (heap->fresh) add_hole(heap, heap->fresh, (size_t)(heap->fresh_end - heap->fresh));
    heap->fresh = heap->fresh_end = nullptr;
}

/* The list of the smallest holes that hold a block of `size_class`, or nullptr. */
static msl_extent **find_holes(msl_heap *heap, size_t size_class) {
    for (; size_class < MSL_HEAP_CLASS_COUNT; size_class++) {
        if (heap->holes[size_class]) return &heap->holes[size_class];
    }
    return nullptr;
}

/* A VM that has grown large gets huge pages, which avoid most of its page faults. */
static bool uses_huge_pages(const msl_heap *heap) { return heap->resident >= CHUNK_SIZE; }

static bool add_chunk(msl_heap *heap) {
    char *mapping = msl_map_pages(2 * (size_t)CHUNK_SIZE);
    if (!mapping) return false;
    size_t padding = CHUNK_SIZE - get_offset(mapping);
    msl_chunk *chunk = (msl_chunk *)(mapping + padding);
    munmap(mapping, padding);
    if (padding < CHUNK_SIZE) munmap((char *)chunk + CHUNK_SIZE, CHUNK_SIZE - padding);
    bool is_huge = uses_huge_pages(heap);
    advise_huge_pages(chunk, is_huge); /* Before the first write, which picks the page size. */
    *chunk = (msl_chunk){.next = heap->chunks, .is_huge = is_huge};
    heap->chunks = chunk;
    set_resident(heap, get_overlapping_pages(chunk, is_huge ? CHUNK_SIZE : 1), true);
    add_hole(heap, chunk + 1, CHUNK_SIZE - sizeof *chunk);
    return true;
}

static size_t get_refill_size(size_t hole_size, size_t size_class) {
    size_t size = msl_get_class_size(size_class);
    if (size < REFILL_SIZE) size = REFILL_SIZE;
    return size + sizeof(msl_extent) <= hole_size ? size : hole_size;
}

/* The pages of the fresh range that is cut from `hole`, and of the header of the remainder. */
static page_range get_refill_pages(msl_extent *hole, size_t size_class) {
    size_t size = get_refill_size(hole->size, size_class);
    return get_overlapping_pages(hole, size < hole->size ? size + sizeof *hole : size);
}

size_t msl_chunks_get_refill_cost(msl_heap *heap, size_t size_class) {
    msl_extent **holes = find_holes(heap, size_class);
    if (!holes) {
        return uses_huge_pages(heap)
                   ? CHUNK_SIZE
                   : get_refill_size(CHUNK_SIZE, size_class) + msl_get_page_size();
    }
    page_range pages = get_refill_pages(*holes, size_class);
    return get_range_size(pages) - count_resident_bytes(pages);
}

bool msl_chunks_refill(msl_heap *heap, size_t size_class) {
    msl_extent **holes = find_holes(heap, size_class);
    if (!holes) {
        if (!add_chunk(heap)) return false;
        holes = &heap->holes[MSL_HEAP_CLASS_COUNT - 1];
    }
    msl_extent *hole = *holes;
    *holes = hole->next;
    set_resident(heap, get_refill_pages(hole, size_class), true);
    retire_fresh_range(heap);
    size_t size = get_refill_size(hole->size, size_class);
    heap->fresh = (char *)hole;
    heap->fresh_end = heap->fresh + size;
    add_hole(heap, heap->fresh_end, hole->size - size);
    return true;
}

static void mark_free(void *start, size_t size) {
    size_t first = get_offset(start) / MSL_HEAP_GRANULE;
    assign_bits(get_chunk(start)->free_granules, first, first + size / MSL_HEAP_GRANULE, true);
}

/* Empties the lists of free blocks and of holes into the bitmaps. */
static void mark_free_lists(msl_heap *heap) {
    retire_fresh_range(heap);
    for (size_t size_class = 1; size_class < MSL_HEAP_CLASS_COUNT; size_class++) {
        size_t size = msl_get_class_size(size_class);
        for (void *block = heap->free[size_class]; block; block = *(void **)block)
            mark_free(block, size);
        for (msl_extent *hole = heap->holes[size_class]; hole; hole = hole->next)
            mark_free(hole, hole->size);
        heap->free[size_class] = nullptr;
        heap->holes[size_class] = nullptr;
    }
}

/* Releases the pages that lie wholly between the offsets `start` and `end`. */
static void release_range(msl_heap *heap, msl_chunk *chunk, size_t start, size_t end) {
    if (start + MIN_PAGE_SIZE > end) return;
    size_t page_size = msl_get_page_size();
    page_range pages = {chunk, (start + page_size - 1) / page_size, end / page_size};
    if (!count_resident_bytes(pages)) return;
    if (chunk->is_huge) advise_huge_pages(chunk, false); /* Or khugepaged would restore them. */
    chunk->is_huge = false;
    if (!madvise((char *)chunk + pages.first * page_size, get_range_size(pages), MADV_DONTNEED))
        set_resident(heap, pages, false);
}

static void add_marked_holes(msl_heap *heap, msl_chunk *chunk, bool release_pages) {
    const uint64_t *bitmap = chunk->free_granules;
    for (size_t first, end = 0; (first = find_granule(bitmap, end, true)) < CHUNK_GRANULES;) {
        end = find_granule(bitmap, first, false);
        size_t offset = first * MSL_HEAP_GRANULE, end_offset = end * MSL_HEAP_GRANULE;
        add_hole(heap, (char *)chunk + offset, end_offset - offset);
        if (release_pages) release_range(heap, chunk, offset + sizeof(msl_extent), end_offset);
    }
}

/* Unlinks and unmaps the chunk that `link` points to. */
static void remove_chunk(msl_heap *heap, msl_chunk **link) {
    msl_chunk *chunk = *link;
    *link = chunk->next;
    set_resident(heap, get_overlapping_pages(chunk, CHUNK_SIZE), false);
    munmap(chunk, CHUNK_SIZE);
}

void msl_chunks_coalesce(msl_heap *heap, bool release_pages) {
    enum { BITMAP_WORDS = CHUNK_GRANULES / WORD_BITS };
    size_t word_count = 0;
    for (const msl_chunk *chunk = heap->chunks; chunk; chunk = chunk->next)
        word_count += BITMAP_WORDS;
    uint64_t *bitmaps = word_count ? msl_map_pages(word_count * sizeof *bitmaps) : nullptr;
    if (!bitmaps) return;
    uint64_t *bitmap = bitmaps;
    for (msl_chunk *chunk = heap->chunks; chunk; chunk = chunk->next, bitmap += BITMAP_WORDS)
        chunk->free_granules = bitmap;
    mark_free_lists(heap);
    for (msl_chunk **link = &heap->chunks, *chunk; (chunk = *link);) {
        size_t first = sizeof *chunk / MSL_HEAP_GRANULE;
        if (release_pages && find_granule(chunk->free_granules, first, false) == CHUNK_GRANULES) {
            remove_chunk(heap, link);
        } else {
            add_marked_holes(heap, chunk, release_pages);
            link = &chunk->next;
        }
    }
    munmap(bitmaps, word_count * sizeof *bitmaps);
}

void msl_chunks_destroy(msl_heap *heap) {
    while (heap->chunks) remove_chunk(heap, &heap->chunks);
}
