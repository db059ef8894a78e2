/* Lua 5.4 suspends a C function with lua_yieldk. */
#include "vm/suspend.h"

#include "vm/wait.h"

static int continue_after_yield(lua_State *L, int, lua_KContext context) {
    msl_vm *vm = (msl_vm *)context; // NOLINT(performance-no-int-to-ptr)
    return msl_complete_call(L, vm, msl_run_continuation(L, vm));
}

MSL_INLINE int msl_return_or_suspend(lua_State *L, msl_vm *vm, int results) {
    return results == MSL_SUSPEND ? lua_yieldk(L, 0, (lua_KContext)vm, continue_after_yield)
                                  : results;
}
