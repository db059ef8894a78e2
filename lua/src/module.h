/* The table that `require "moonstage.core"` returns. */
#ifndef MSL_MODULE_H
#define MSL_MODULE_H

#include "vm/vm.h"

/* [-0, +1] Initializes the registry slots and hooks of a new VM, and pushes the table. */
void msl_open_module(lua_State *L, msl_vm *vm);

#endif
