/* The module table, as a hash table with one lock. */
#include "vm/modules/module_table.h"

#include <stdlib.h>
#include <string.h>
#include <uv.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { BUCKET_COUNT = 512 };

typedef struct entry {
    struct entry *next;
    size_t allocation_size, source_size;
    msl_source_kind kind;
    msl_source_lifetime lifetime;
    bool is_confirmed;
    /* The name, the chunk name and the loader data, each with its terminator; then the source. */
    char contents[];
} entry;

struct msl_module_table {
    uv_mutex_t lock; /* No Lua API function is called while it is held. */
    entry *buckets[BUCKET_COUNT];
};

msl_module_table *msl_module_table_create() {
    msl_module_table *table = calloc(1, sizeof *table);
    if (table) uv_mutex_init(&table->lock);
    return table;
}

void msl_module_table_destroy(msl_module_table *table) {
    if (!table) return;
    msl_module_table_expire(table, MSL_LIFETIME_PROCESS);
    uv_mutex_destroy(&table->lock);
    free(table);
}

/* The link that points to the entry for `name`, or the null link at the end of its bucket. */
static entry **find_link(msl_module_table *table, const char *name) {
    entry **link = &table->buckets[XXH3_64bits(name, strlen(name)) % BUCKET_COUNT];
    while (*link && strcmp((*link)->contents, name) != 0) link = &(*link)->next;
    return link;
}

static void remove_entry(entry **link) {
    entry *removed = *link;
    *link = removed->next;
    free(removed);
}

static entry *create_entry(const char *name, const msl_module_source *source) {
    const char *strings[] = {name, source->chunk_name, source->loader_data};
    size_t size = sizeof(entry) + source->size;
    for (int i = 0; i < 3; i++) size += strlen(strings[i]) + 1;
    entry *created = malloc(size);
    if (!created) return nullptr;
    *created = (entry){.allocation_size = size,
                       .source_size = source->size,
                       .kind = source->kind,
                       .is_confirmed = source->is_confirmed};
    char *end = created->contents;
    for (int i = 0; i < 3; i++) end = stpcpy(end, strings[i]) + 1;
    memcpy(end, source->bytes, source->size);
    return created;
}

bool msl_module_table_store(lua_State *L, msl_module_table *table, const char *name,
                            const msl_module_source *source, msl_source_lifetime lifetime,
                            bool replace) {
    entry *created = create_entry(name, source);
    if (!created) return luaL_error(L, "not enough memory");
    created->lifetime = lifetime;
    uv_mutex_lock(&table->lock);
    entry **link = find_link(table, name);
    bool is_stored = replace || !*link;
    if (is_stored) {
        if (*link && (*link)->lifetime > lifetime) created->lifetime = (*link)->lifetime;
        if (*link) remove_entry(link);
        created->next = *link;
        *link = created;
    }
    uv_mutex_unlock(&table->lock);
    if (!is_stored) free(created);
    return is_stored;
}

/* Returns the size of the entry for `name`, or 0. Copies it if it fits in `capacity`. */
static size_t copy_entry(msl_module_table *table, const char *name, msl_source_lifetime lifetime,
                         bool with_bytes, entry *copy, size_t capacity) {
    uv_mutex_lock(&table->lock);
    entry *found = *find_link(table, name);
    size_t size = found ? found->allocation_size - (with_bytes ? 0 : found->source_size) : 0;
    if (found && found->lifetime < lifetime) found->lifetime = lifetime;
    if (copy && found && size <= capacity) memcpy(copy, found, size);
    uv_mutex_unlock(&table->lock);
    return size;
}

bool msl_module_table_push(lua_State *L, msl_module_table *table, const char *name,
                           msl_source_lifetime lifetime, bool with_bytes,
                           msl_module_source *source) {
    entry *copy = nullptr;
    size_t capacity = 0, size;
    lua_pushnil(L);
    /* The entry may be replaced while the userdata is allocated. */
    while ((size = copy_entry(table, name, lifetime, with_bytes, copy, capacity)) > capacity) {
        lua_pop(L, 1);
        copy = msl_newuserdata(L, capacity = size);
    }
    if (!size) {
        lua_pop(L, 1);
        lua_pushnil(L);
        return false;
    }
    *source = (msl_module_source){
        .kind = copy->kind, .is_confirmed = copy->is_confirmed, .size = copy->source_size};
    source->chunk_name = strchr(copy->contents, '\0') + 1;
    source->loader_data = strchr(source->chunk_name, '\0') + 1;
    if (with_bytes) source->bytes = strchr(source->loader_data, '\0') + 1;
    return true;
}

bool msl_module_table_contains(msl_module_table *table, const char *name, bool *is_confirmed) {
    uv_mutex_lock(&table->lock);
    const entry *found = *find_link(table, name);
    if (found) *is_confirmed = found->is_confirmed;
    uv_mutex_unlock(&table->lock);
    return found;
}

void msl_module_table_confirm(msl_module_table *table, const char *name) {
    uv_mutex_lock(&table->lock);
    entry *found = *find_link(table, name);
    if (found) found->is_confirmed = true;
    uv_mutex_unlock(&table->lock);
}

void msl_module_table_remove(msl_module_table *table, const char *name) {
    uv_mutex_lock(&table->lock);
    entry **link = find_link(table, name);
    if (*link) remove_entry(link);
    uv_mutex_unlock(&table->lock);
}

void msl_module_table_expire(msl_module_table *table, msl_source_lifetime lifetime) {
    uv_mutex_lock(&table->lock);
    for (int i = 0; i < BUCKET_COUNT; i++) {
        for (entry **link = &table->buckets[i]; *link;) {
            if ((*link)->lifetime <= lifetime) {
                remove_entry(link);
            } else {
                link = &(*link)->next;
            }
        }
    }
    uv_mutex_unlock(&table->lock);
}
