/* Fuzzes the decoder: any input must produce values or a Lua error. Inputs with bytecode are
 * skipped, because the interpreters do not validate what they load. */
#include "codec/decode.h"
#include "codec/extension_kinds.h"
#include "state.h"

/* A message can refer to any exported function and make it a finalizer, so the functions of `os`
 * and `io` are removed. */
static const char SET_UP[] = "package.cpath = ''\n"
                             "require('moonstage.testing').start()\n"
                             "local ms, a, b = require 'moonstage', 1, {}\n"
                             "ms.self():tell(function() return a, b, type end)\n"
                             "for _, library in ipairs { os, io } do for name in pairs(library) do "
                             "library[name] = nil end end\n"
                             "package.path = ''";

static bool has_bytecode(ms_reader reader) {
    bool code_follows = false;
    for (ms_value value; ms_read(&reader, &value);) {
        if (code_follows && value.type == MS_STRING) return true;
        code_follows = value.type == MS_EXTENSION && value.as.compound.kind == MSL_FUNCTION;
    }
    return false;
}

static int unpack_input(lua_State *L) {
    const ms_reader *reader = lua_touserdata(L, 1);
    lua_getfield(L, LUA_REGISTRYINDEX, "moonstage.host");
    int count = msl_unpack(L, lua_touserdata(L, 2), *reader);
    REQUIRE(lua_gettop(L) == 2 + count);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static lua_State *L;
    if (!L) L = create_fuzz_state(SET_UP);
    ms_reader reader = {data, data + size};
    if (has_bytecode(reader)) return 0;
    lua_settop(L, 0);
    lua_pushcfunction(L, unpack_input);
    lua_pushlightuserdata(L, &reader);
    lua_pcall(L, 1, 0, 0);
    return 0;
}
