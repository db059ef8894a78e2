/* A cache of short Lua strings, for the tags and keys that recur in messages. A lookup takes a
 * quarter of the time that Lua needs to intern the string again. */
#ifndef MSL_VM_STRING_CACHE_H
#define MSL_VM_STRING_CACHE_H

#include "interpreter/compat.h"

#include <string.h>

enum { MSL_STRING_CACHE_BITS = 8, MSL_MAX_CACHED_STRING_BYTES = 16 };

/* `head` and `tail` hold the first and last bytes, which together with `size` identify the string.
 * An empty slot is all zero. */
typedef struct {
    uint64_t head, tail;
    uint32_t size;
    int string; /* A registry reference. */
} msl_cached_string;

typedef struct {
    msl_cached_string slots[1 << MSL_STRING_CACHE_BITS];
} msl_string_cache;

/* [-0, +1] Pushes the string, and stores it in `slot`. */
static __attribute__((noinline, unused)) void
msl_cache_string(lua_State *L, msl_cached_string *slot, msl_cached_string entry, const char *data) {
    lua_pushlstring(L, data, entry.size);
    lua_pushvalue(L, -1);
    entry.string = slot->string;
    if (entry.string) {
        lua_rawseti(L, LUA_REGISTRYINDEX, entry.string);
    } else {
        entry.string = luaL_ref(L, LUA_REGISTRYINDEX);
    }
    *slot = entry;
}

/* [-0, +1] */
static inline __attribute__((always_inline)) void
msl_push_cached_string(lua_State *L, msl_string_cache *cache, const char *data, size_t size) {
    msl_cached_string entry = {0, 0, (uint32_t)size, 0};
    if (size - 1 >= MSL_MAX_CACHED_STRING_BYTES) {
        lua_pushlstring(L, data, size);
        return;
    }
    if (size >= 8) {
        memcpy(&entry.head, data, 8);
        memcpy(&entry.tail, data + size - 8, 8);
    } else if (size >= 4) {
        uint32_t head, tail;
        memcpy(&head, data, 4);
        memcpy(&tail, data + size - 4, 4);
        entry.head = (uint64_t)head << 32 | tail;
    } else {
        entry.head = (uint64_t)(uint8_t)data[0] << 16 | (uint64_t)(uint8_t)data[size / 2] << 8 |
                     (uint8_t)data[size - 1];
    }
    uint64_t hash = (entry.head + 3 * entry.tail + size) * UINT64_C(0x9e3779b97f4a7c15);
    msl_cached_string *slot = &cache->slots[hash >> (64 - MSL_STRING_CACHE_BITS)];
    if (__builtin_expect(slot->head == entry.head && slot->tail == entry.tail && slot->size == size,
                         1)) {
        lua_rawgeti(L, LUA_REGISTRYINDEX, slot->string);
    } else {
        msl_cache_string(L, slot, entry, data);
    }
}

#endif
