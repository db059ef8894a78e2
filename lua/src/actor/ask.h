/* Asks, futures and deferred replies. */
#ifndef MSL_ACTOR_ASK_H
#define MSL_ACTOR_ASK_H

#include "vm/vm.h"

/* The continuation that ends the fiber's request: pushes the reply's values, or raises its error.
 */
int msl_collect_reply(lua_State *L, msl_vm *vm);

extern const luaL_Reg msl_ask_functions[];

#endif
