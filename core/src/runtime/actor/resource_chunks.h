/* The memory of a domain's resources, which are allocated in chunks.
 *
 * A chunk whose resources are all free is released, but stays mapped: its resources then read as
 * free, so a stale token finds nothing. Its first resource stays resident. That holds the chunk's
 * highest token, and in `next` the index of the first resource of the next released chunk. */
#ifndef MS_RUNTIME_ACTOR_RESOURCE_CHUNKS_H
#define MS_RUNTIME_ACTOR_RESOURCE_CHUNKS_H

#include "runtime/system.h"

enum { MS__RESOURCE_CHUNK_BITS = 9, MS__RESOURCES_PER_CHUNK = 1 << MS__RESOURCE_CHUNK_BITS };
constexpr uint64_t MS__TOKEN_GENERATION = UINT64_C(1) << MS__RESOURCE_INDEX_BITS;
constexpr uint64_t MS__TOKEN_LIMIT = UINT64_C(1) << MS__FANOUT_SHIFT;

/* Returns a new resource when the free list is empty, or nullptr if there is no memory or no index.
 */
ms__actor_resource *ms__resource_table_grow(ms_domain *domain);
/* Returns true if it released a chunk. */
bool ms__release_resource_chunks(ms_domain *domain);

#endif
