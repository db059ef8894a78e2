/* Stores the bytecode of the functions in messages, once for a host and its workers. A message
 * refers to code by a key, which is its hash and is therefore the same on every node.
 *
 * The cache is a Lua state whose globals map each key to its dump. Entries are never removed. */
#include "codec/code_cache.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

/* Once the cache exceeds MAX_LOCAL_BYTES, new local code is embedded in its messages instead.
 * MAX_TOTAL_BYTES also allows for the code of all incarnations of the other nodes. */
constexpr size_t MAX_LOCAL_BYTES = (size_t)16 << 20;
constexpr size_t MAX_TOTAL_BYTES = (size_t)512 << 20;

typedef struct {
    msl_shared *shared;
    uint64_t key;
    const void *dump;
    size_t size, limit;
    bool is_stored;
} insertion;

static int add_protected(lua_State *code) {
    insertion *entry = lua_touserdata(code, 1);
    lua_pushglobaltable(code);
    msl_pushint(code, (int64_t)entry->key);
    if (msl_rawget(code, 2) != LUA_TNIL) {
        entry->is_stored = lua_rawlen(code, 3) == entry->size &&
                           !memcmp(lua_tostring(code, 3), entry->dump, entry->size);
    } else if (entry->shared->code_cache_bytes + entry->size <= entry->limit) {
        msl_pushint(code, (int64_t)entry->key);
        lua_pushlstring(code, entry->dump, entry->size);
        lua_rawset(code, 2);
        entry->shared->code_cache_bytes += entry->size;
        entry->is_stored = true;
    }
    return 0;
}

static bool add_dump(insertion entry) {
    msl_shared *shared = entry.shared;
    uv_mutex_lock(&shared->lock);
    lua_pushcfunction(shared->code_cache, add_protected);
    lua_pushlightuserdata(shared->code_cache, &entry);
    lua_pcall(shared->code_cache, 1, 0, 0);
    lua_settop(shared->code_cache, 0);
    uv_mutex_unlock(&shared->lock);
    return entry.is_stored;
}

uint64_t msl_code_cache_add(msl_shared *shared, const void *dump, size_t size) {
    uint64_t key = XXH3_64bits(dump, size) >> 11 | 1; /* Exact as a double. */
    return add_dump((insertion){shared, key, dump, size, MAX_LOCAL_BYTES, false}) ? key : 0;
}

static void add_remote_dump(void *shared, uint64_t key, const void *dump, size_t size) {
    add_dump((insertion){shared, key, dump, size, MAX_TOTAL_BYTES, false});
}

/* The string is never collected, so the pointer stays valid after the unlock. */
const void *msl_code_cache_find(void *context, uint64_t key, size_t *size) {
    msl_shared *shared = context;
    uv_mutex_lock(&shared->lock);
    lua_pushglobaltable(shared->code_cache);
    msl_pushint(shared->code_cache, (int64_t)key);
    const char *dump = msl_rawget(shared->code_cache, 1) == LUA_TSTRING
                           ? lua_tolstring(shared->code_cache, 2, size)
                           : nullptr;
    lua_settop(shared->code_cache, 0);
    uv_mutex_unlock(&shared->lock);
    return dump;
}

ms_code_cache msl_get_code_cache(msl_shared *shared) {
    return (ms_code_cache){msl_code_cache_find, add_remote_dump, shared};
}
