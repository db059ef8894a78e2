/* Fuzzes line splitting with input that arrives in arbitrary chunks. lines.lua has the readers and
 * the oracle. */
#include "state.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static lua_State *L;
    if (!L) L = create_fuzz_state("package.cpath = '' check = dofile 'lua/fuzz/lines.lua'");
    if (size < 2) return 0;
    lua_getglobal(L, "check");
    lua_pushlstring(L, (const char *)data, size);
    fuzz_require_ok(L, lua_pcall(L, 1, 0, 0));
    return 0;
}
