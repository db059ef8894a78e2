/* A hash map with separate chaining and a power-of-two number of buckets. */
#include "base/hash_map.h"

enum { MIN_BUCKET_COUNT = 4 };

static ms__entry **get_bucket(const ms__map *map, uint32_t hash) {
    return &map->buckets[hash & (map->bucket_count - 1)];
}

/* If there is no memory, the map keeps its buckets. */
static void resize_map(ms__map *map, uint32_t bucket_count) {
    ms__map resized = *map;
    resized.buckets = calloc(bucket_count, sizeof(ms__entry *));
    resized.bucket_count = bucket_count;
    if (!resized.buckets) return;
    for (uint32_t i = 0; i < map->bucket_count; i++) {
        for (ms__entry *entry = map->buckets[i], *next; entry; entry = next) {
            ms__entry **bucket = get_bucket(&resized, entry->hash);
            next = entry->next;
            entry->next = *bucket;
            *bucket = entry;
        }
    }
    free(map->buckets);
    *map = resized;
}

static void shrink_if_sparse(ms__map *map) {
    uint32_t bucket_count = map->bucket_count;
    while (bucket_count > MIN_BUCKET_COUNT * 4 && map->count < bucket_count / 8) bucket_count /= 4;
    if (bucket_count != map->bucket_count) resize_map(map, bucket_count);
}

#ifdef NDEBUG
static void increment_version(ms__map *) {}
static ms__entry *mark_visited(const ms__map *, ms__entry *entry) { return entry; }
#else
static void increment_version(ms__map *map) { map->version++; }

static ms__entry *mark_visited(const ms__map *map, ms__entry *entry) {
    entry->visited_version = map->version;
    return entry;
}
#endif

ms__entry *ms__entry_new(size_t key_size) {
    ms__entry *entry = key_size <= UINT32_MAX ? malloc(sizeof *entry + key_size) : nullptr;
    if (entry) *entry = (ms__entry){.key_size = (uint32_t)key_size};
    return entry;
}

void ms__map_link(ms__map *map, ms__entry *entry) {
    if (!map->buckets) {
        map->buckets = ms__calloc_or_abort(MIN_BUCKET_COUNT * sizeof(ms__entry *));
        map->bucket_count = MIN_BUCKET_COUNT;
    } else if (map->count >= map->bucket_count) {
        resize_map(map, map->bucket_count * 2);
    }
    entry->hash = (uint32_t)ms__hash(entry->key, entry->key_size);
    ms__entry **bucket = get_bucket(map, entry->hash);
    entry->next = *bucket;
    *bucket = entry;
    map->count++;
    increment_version(map);
}

void ms__map_unlink(ms__map *map, ms__entry *entry) {
    ms__entry **link = get_bucket(map, entry->hash);
    while (*link != entry) link = &(*link)->next;
    *link = entry->next;
    map->count--;
    increment_version(map);
    shrink_if_sparse(map);
}

ms__entry *ms__map_find(const ms__map *map, const void *key, size_t size) {
    if (!map->count) return nullptr;
    uint32_t hash = (uint32_t)ms__hash(key, size);
    for (ms__entry *entry = *get_bucket(map, hash); entry; entry = entry->next) {
        if (entry->hash == hash && entry->key_size == size && !memcmp(entry->key, key, size)) {
            return entry;
        }
    }
    return nullptr;
}

ms__entry *ms__map_put(ms__map *map, const void *key, size_t size) {
    ms__entry *entry = ms__map_find(map, key, size);
    if (entry) return entry;
    entry = ms__entry_new(size);
    if (!entry) return nullptr;
    memcpy(entry->key, key, size);
    ms__map_link(map, entry);
    return entry;
}

ms__entry *ms__map_put_or_abort(ms__map *map, const void *key, size_t size) {
    ms__entry *entry = ms__map_find(map, key, size);
    if (entry) return entry;
    entry = ms__calloc_or_abort(sizeof *entry + size);
    entry->key_size = (uint32_t)size;
    memcpy(entry->key, key, size);
    ms__map_link(map, entry);
    return entry;
}

bool ms__map_remove(ms__map *map, const void *key, size_t size) {
    ms__entry *entry = ms__map_find(map, key, size);
    if (!entry) return false;
    ms__map_unlink(map, entry);
    free(entry);
    return true;
}

ms__entry *ms__map_next(const ms__map *map, const ms__entry *entry) {
#ifndef NDEBUG
    MS_ASSERT(!entry || entry->visited_version == map->version);
#endif
    if (entry && entry->next) return mark_visited(map, entry->next);
    uint32_t i = entry ? (entry->hash & (map->bucket_count - 1)) + 1 : 0;
    for (; i < map->bucket_count; i++) {
        if (map->buckets[i]) return mark_visited(map, map->buckets[i]);
    }
    return nullptr;
}

void ms__map_remove_if(ms__map *map, bool (*predicate)(ms__entry *entry, void *context),
                       void *context) {
    for (uint32_t i = 0; i < map->bucket_count; i++) {
        for (ms__entry **link = &map->buckets[i], *entry; (entry = *link);) {
            bool is_removed = predicate(mark_visited(map, entry), context);
#ifndef NDEBUG
            MS_ASSERT(entry->visited_version == map->version);
#endif
            if (!is_removed) {
                link = &entry->next;
                continue;
            }
            *link = entry->next;
            map->count--;
            increment_version(map);
            free(entry);
        }
    }
    shrink_if_sparse(map);
}

void ms__map_clear(ms__map *map) {
    for (ms__entry *entry = ms__map_next(map, nullptr), *next; entry; entry = next) {
        next = ms__map_next(map, entry);
        free(entry);
    }
    free(map->buckets);
    *map = (ms__map){};
}
