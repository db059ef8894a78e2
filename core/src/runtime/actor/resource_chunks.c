/* Allocates, releases and reuses the chunks of a resource table. */
#include "runtime/actor/resource_chunks.h"

#include "runtime/maintenance.h"

static void flag_if_large(ms_domain *domain) {
    const ms__resource_table *table = &domain->resources;
    if (table->count - table->released_count * MS__RESOURCES_PER_CHUNK > MS__MIN_RELEASED_ENTRIES)
        atomic_fetch_or(&domain->maintenance, MS__HAS_LARGE_TABLES);
}

/* Returns the chunk's first resource, and puts the others on the free list. */
static ms__actor_resource *reuse_chunk(ms_domain *domain) {
    ms__resource_table *table = &domain->resources;
    uint32_t first_index = table->first_released;
    ms__actor_resource *chunk = ms__resource_get_by_index(domain, first_index);
    table->first_released = chunk->next;
    table->released_count--;
    ms_token generation = chunk->token & ~(MS__TOKEN_GENERATION - 1);
    for (uint32_t i = MS__RESOURCES_PER_CHUNK; i--;) {
        chunk[i] = (ms__actor_resource){.token = generation | (first_index + i),
                                        .next = table->first_free};
        if (i) table->first_free = first_index + i;
    }
    flag_if_large(domain);
    return chunk;
}

MS_NOINLINE ms__actor_resource *ms__resource_table_grow(ms_domain *domain) {
    ms__resource_table *table = &domain->resources;
    if (table->first_released) return reuse_chunk(domain);
    uint32_t index = table->count + 1, chunk = index >> MS__RESOURCE_CHUNK_BITS;
    if (index == MS__TOKEN_GENERATION) return nullptr;
    if (index == 1 || index % MS__RESOURCES_PER_CHUNK == 0) {
        ms__actor_resource **chunks =
            realloc(table->chunks, (chunk + 1) * sizeof(ms__actor_resource *));
        if (!chunks) return nullptr;
        table->chunks = chunks;
        if (!(chunks[chunk] = malloc(MS__RESOURCES_PER_CHUNK * sizeof(ms__actor_resource))))
            return nullptr;
        flag_if_large(domain);
    }
    table->count = index;
    ms__actor_resource *resource = ms__resource_get_by_index(domain, index);
    *resource = (ms__actor_resource){.token = MS__TOKEN_GENERATION | index};
    return resource;
}

/* The highest token in `chunk`, or 0 if a resource is in use or has run out of tokens. */
static ms_token get_highest_free_token(const ms__actor_resource *chunk) {
    ms_token highest = 0;
    for (uint32_t i = 0; i < MS__RESOURCES_PER_CHUNK; i++) {
        if (chunk[i].kind || chunk[i].token >= MS__TOKEN_LIMIT) return 0;
        if (chunk[i].token > highest) highest = chunk[i].token;
    }
    return highest;
}

static void unlink_released_resources(ms_domain *domain) {
    for (uint32_t *link = &domain->resources.first_free; *link;) {
        ms__actor_resource *resource = ms__resource_get_by_index(domain, *link);
        if (domain->resources.chunks[*link >> MS__RESOURCE_CHUNK_BITS]->starts_released_chunk) {
            *link = resource->next;
        } else {
            link = &resource->next;
        }
    }
}

bool ms__release_resource_chunks(ms_domain *domain) {
    ms__resource_table *table = &domain->resources;
    /* The first chunk and a partly initialized last one are kept. */
    uint32_t chunk_count = (table->count + 1) >> MS__RESOURCE_CHUNK_BITS, found_count = 0;
    for (uint32_t i = 1; i < chunk_count; i++) {
        ms__actor_resource *chunk = table->chunks[i];
        ms_token highest = chunk->starts_released_chunk ? 0 : get_highest_free_token(chunk);
        if (!highest) continue;
        chunk->token = highest;
        chunk->starts_released_chunk = true;
        found_count++;
    }
    table->released_count += found_count;
    flag_if_large(domain);
    if (!found_count) return false;
    unlink_released_resources(domain);
    table->first_released = 0;
    for (uint32_t i = chunk_count; --i;) {
        ms__actor_resource *chunk = table->chunks[i];
        if (!chunk->starts_released_chunk) continue;
        chunk->next = table->first_released;
        table->first_released = i << MS__RESOURCE_CHUNK_BITS;
        ms__release_pages(chunk + 1, (MS__RESOURCES_PER_CHUNK - 1) * sizeof *chunk);
    }
    return true;
}
