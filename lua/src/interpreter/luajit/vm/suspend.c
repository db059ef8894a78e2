/* LuaJIT cannot continue a C function after a yield. The function therefore returns true and its
 * results, or false to make vm/wait.lua yield and then call `core.continue`. */
#include "vm/suspend.h"

MSL_INLINE int msl_return_or_suspend(lua_State *L, msl_vm *, int results) {
    lua_pushboolean(L, results != MSL_SUSPEND);
    if (results == MSL_SUSPEND) return 1;
    lua_insert(L, -results - 1);
    return results + 1;
}
