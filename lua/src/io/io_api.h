/* The Lua functions behind moonstage.io, and the transfer of handles in messages. */
#ifndef MSL_IO_IO_API_H
#define MSL_IO_IO_API_H

#include "vm/vm.h"

/* The codec's object hooks. If the table at `index` is an I/O handle that is not shared, the first
 * offers its ownership, and the second makes the current actor the owner. */
void msl_io_offer_handle(lua_State *L, msl_vm *vm, int index);
void msl_io_claim_handle(lua_State *L, msl_vm *vm, int index);

extern const luaL_Reg msl_io_functions[];

#endif
