/* A worker VM's allocator. Lua passes a block's size when it frees it, so blocks need no header,
 * and one thread at a time uses a VM, so they need no lock.
 *
 * Blocks of up to MSL_HEAP_MAX_POOLED bytes come from chunks (heap_chunks.c) and return to a free
 * list for their size class. Larger blocks are mappings of their own (heap_mappings.c). All memory
 * comes directly from the OS, so the limits apply to resident bytes, fragmentation included. */
#ifndef MSL_VM_HEAP_H
#define MSL_VM_HEAP_H

#include <stdatomic.h>
#include <stddef.h>

/* Size classes are MSL_HEAP_GRANULE bytes apart up to MSL_HEAP_MAX_SMALL. Above that, each of the
 * eight doublings has eight classes. */
enum {
    MSL_HEAP_GRANULE = 8,
    MSL_HEAP_MAX_SMALL = 1024,
    MSL_HEAP_MAX_POOLED = MSL_HEAP_MAX_SMALL << 8,
    MSL_HEAP_CLASS_COUNT = MSL_HEAP_MAX_SMALL / MSL_HEAP_GRANULE + 8 * 8 + 1
};

/* The same type as lua_Alloc. */
typedef void *(*msl_allocator)(void *context, void *block, size_t old_size, size_t size);

typedef struct msl_heap {
    size_t in_use;           /* The sum of the sizes of the live blocks. */
    size_t resident;         /* What the limits apply to. */
    char *fresh, *fresh_end; /* The range that new blocks are cut from. */
    void *free[MSL_HEAP_CLASS_COUNT];

    size_t limit;                   /* For `resident`. */
    size_t total_limit;             /* For `*total_resident`. */
    size_t granted;                 /* `resident` may reach this whatever the limits are. */
    _Atomic size_t *total_resident; /* Of all the heaps of one system. */
    /* Called while `total_limit` is exceeded. Returns false if no other heap will shrink. */
    bool (*wait_for_memory)(struct msl_heap *heap, bool is_first_attempt);
    void (*on_growth)(struct msl_heap *heap); /* Called before more bytes become resident. */
    void *owner;                              /* For those two callbacks. */
    const char *exceeded_limit; /* Describes the limit that last rejected a block, or is nullptr. */
    bool has_type_tags;         /* `old_size` tells a new object from a buffer, as in Lua 5.4. */
    bool is_resizing_buffer;

    size_t min_unused;       /* The minimum of `resident - in_use` since the last coalescing. */
    bool has_resident_holes; /* The last coalescing released no pages. */
    struct msl_chunk *chunks;
    struct msl_extent *holes[MSL_HEAP_CLASS_COUNT]; /* By the largest class that fits in them. */
    struct msl_extent *cached_mappings;

    msl_allocator delegate; /* For msl_heap_forward. */
    void *delegate_context;
} msl_heap;

/* A lua_Alloc. */
void *msl_heap_resize(void *heap, void *block, size_t old_size, size_t size);
/* A lua_Alloc that applies the limits to the blocks of `delegate`. */
void *msl_heap_forward(void *heap, void *block, size_t old_size, size_t size);
/* Makes msl_heap_forward use `delegate`, whose live blocks add up to `in_use` bytes. */
void msl_heap_set_delegate(msl_heap *heap, msl_allocator delegate, void *context, size_t in_use);
/* Returns every page that holds no live block to the OS. */
void msl_heap_trim(msl_heap *heap);
void msl_heap_destroy(msl_heap *heap);

#endif
