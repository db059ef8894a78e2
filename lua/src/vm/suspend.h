/* How a C function suspends its fiber. Each interpreter implements it. */
#ifndef MSL_VM_SUSPEND_H
#define MSL_VM_SUSPEND_H

#include "vm/vm.h"

/* The last step of msl_complete_call. Returns the top `results` values to Lua or, for MSL_SUSPEND,
 * yields so that the fiber's continuation runs when the fiber is resumed. */
int msl_return_or_suspend(lua_State *L, msl_vm *vm, int results);

#endif
