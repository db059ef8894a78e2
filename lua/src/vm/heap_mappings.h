/* The part of the allocator that provides larger blocks. For a new block, `block` is nullptr and
 * `old_size` is 0. */
#ifndef MSL_VM_HEAP_MAPPINGS_H
#define MSL_VM_HEAP_MAPPINGS_H

#include "vm/heap.h"

/* How many bytes msl_mappings_resize would make resident. */
size_t msl_mappings_get_resize_cost(msl_heap *heap, size_t old_size, size_t size);
/* nullptr without memory, and `block` is then unchanged. */
void *msl_mappings_resize(msl_heap *heap, void *block, size_t old_size, size_t size);
void msl_mappings_free(msl_heap *heap, void *block, size_t size);
void msl_mappings_clear_cache(msl_heap *heap);

#endif
