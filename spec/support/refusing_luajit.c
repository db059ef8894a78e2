/* Runs a script on a LuaJIT that refuses custom allocators, as it does on arm64 with 48-bit
 * addresses, and without GC64. */
#include <dlfcn.h>
#include <lauxlib.h>
#include <lualib.h>
#include <stdio.h>

lua_State *lua_newstate(lua_Alloc allocator, void *context) {
    if (context) {
        puts("refused");
        return nullptr;
    }
    typeof(lua_newstate) *original;
    *(void **)&original = dlsym(RTLD_NEXT, "lua_newstate");
    return original(allocator, context);
}

int main(int argument_count, char **arguments) {
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    int status = argument_count != 2 || luaL_dofile(L, arguments[1]);
    if (status) fprintf(stderr, "%s\n", lua_tostring(L, -1));
    lua_close(L);
    return status;
}
