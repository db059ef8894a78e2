/* A hash map from byte strings to values of up to 16 bytes. Entries never move. The iteration order
 * depends only on the insertions and removals, so a simulation can replay it. A zeroed map is
 * empty. */
#ifndef MS_BASE_HASH_MAP_H
#define MS_BASE_HASH_MAP_H

#include "base/base.h"

typedef struct ms__entry {
    struct ms__entry *next;
    uint32_t hash, key_size;
    union {
        uint64_t number;
        void *pointer;
        unsigned char bytes[16]; /* For MS__GET_VALUE. */
    } value;                     /* Zero in a new entry. */
#ifndef NDEBUG
    uint64_t visited_version; /* The map's version when ms__map_next last returned this entry. */
#endif
    char key[];
} ms__entry;

typedef struct {
    ms__entry **buckets;
    uint32_t bucket_count, count;
#ifndef NDEBUG
    uint64_t version; /* The number of insertions and removals. */
#endif
} ms__map;

/* Returns a pointer to the value of `entry` as a `type`, for a map whose values are structs. */
#define MS__GET_VALUE(type, entry)                                                                 \
    __extension__({                                                                                \
        static_assert(sizeof(type) <= sizeof(entry)->value);                                       \
        (type *)(entry)->value.bytes;                                                              \
    })

/* Allocates an unlinked entry, whose key the caller fills in. Free it with free(). */
ms__entry *ms__entry_new(size_t key_size);
/* Transfers `entry` to the map, which must not contain its key. */
void ms__map_link(ms__map *map, ms__entry *entry);
/* The caller owns `entry` afterwards. */
void ms__map_unlink(ms__map *map, ms__entry *entry);

ms__entry *ms__map_find(const ms__map *map, const void *key, size_t size);
/* Finds or adds the entry for `key`. Returns nullptr if there is no memory. */
ms__entry *ms__map_put(ms__map *map, const void *key, size_t size);
/* Like ms__map_put, but aborts if there is no memory. */
ms__entry *ms__map_put_or_abort(ms__map *map, const void *key, size_t size);
bool ms__map_remove(ms__map *map, const void *key, size_t size);
/* Returns the entry after `entry`, or the first if that is nullptr. An insertion or a removal may
 * rehash the map, so none is allowed during an iteration; this is asserted. */
ms__entry *ms__map_next(const ms__map *map, const ms__entry *entry);
/* Calls `predicate` once for each entry, and frees the entries for which it returns true. It may
 * change or free an entry's values, but must not insert into or remove from `map`. */
void ms__map_remove_if(ms__map *map, bool (*predicate)(ms__entry *entry, void *context),
                       void *context);
void ms__map_clear(ms__map *map);

/* For a map whose keys are ids. */
static inline ms_id ms__entry_get_id(const ms__entry *entry) {
    ms_id id;
    memcpy(&id, entry->key, sizeof id);
    return id;
}

#endif
