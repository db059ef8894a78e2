/* The part of the allocator that provides blocks of up to MSL_HEAP_MAX_POOLED bytes. */
#ifndef MSL_VM_HEAP_CHUNKS_H
#define MSL_VM_HEAP_CHUNKS_H

#include "vm/heap.h"

/* How many bytes msl_chunks_refill would make resident. */
size_t msl_chunks_get_refill_cost(msl_heap *heap, size_t size_class);
/* Replaces the `fresh` range by one that holds a block of `size_class`. False without memory. */
bool msl_chunks_refill(msl_heap *heap, size_t size_class);
/* Merges adjacent free blocks into holes, which serve any size class. */
void msl_chunks_coalesce(msl_heap *heap, bool release_pages);
void msl_chunks_destroy(msl_heap *heap);

#endif
