/* Creates the Lua state of a fuzz target. Each target is a program of one file. */
#ifndef FUZZ_STATE_H
#define FUZZ_STATE_H

#include "../../core/fuzz/fuzz.h"
#include "vm/vm.h"

#include <stdio.h>

int luaopen_moonstage_core(lua_State *L);

/* LeakSanitizer cannot follow LuaJIT's tagged pointers, and would report live objects as leaks. */
MSL_EXPORT int __lsan_is_turned_off() {
    return MSL_HAS_TRACE_COMPILER;
} /* NOLINT: the sanitizer's name */

/* Uses malloc, because the sanitizer cannot check the blocks of LuaJIT's own allocator. */
static void *resize_block(void *, void *block, size_t, size_t size) {
    if (size) return realloc(block, size);
    free(block);
    return nullptr;
}

static void fuzz_require_ok(lua_State *L, int status) {
    if (!status) return;
    fprintf(stderr, "%s\n", lua_tostring(L, -1));
    abort();
}

/* Returns a state that can require moonstage, after running the Lua source `set_up` in it. */
static lua_State *create_fuzz_state(const char *set_up) {
    lua_State *L = lua_newstate(resize_block, nullptr);
    luaL_openlibs(L);
    lua_getfield(L, LUA_REGISTRYINDEX, "_PRELOAD");
    lua_pushcfunction(L, luaopen_moonstage_core);
    lua_setfield(L, -2, "moonstage.core");
    fuzz_require_ok(L, luaL_dostring(L, set_up));
    return L;
}

#endif
