/* Converts Lua errors to failures, and applies supervision. */
#ifndef MSL_ACTOR_FAILURE_H
#define MSL_ACTOR_FAILURE_H

#include "vm/vm.h"

/* [-0, +1] Pushes the traceback of `co`, starting at `level`. */
void msl_push_traceback(lua_State *L, msl_vm *vm, lua_State *co, int level);
/* A message handler for pcall: records the traceback, and returns the error value. */
int msl_record_traceback(lua_State *L);
/* Encodes the error on top as a failure. Its traceback is that of `co`, or the recorded one if `co`
 * is nullptr. */
ms_msg *msl_pack_failure(lua_State *L, msl_vm *vm, lua_State *co);
/* Fails the current actor with the error on top. `co` is as for msl_pack_failure. */
void msl_fail_actor(lua_State *L, msl_vm *vm, lua_State *co);
/* Applies the current actor's strategy to the failure `error`, and takes the ownership of that. */
void msl_supervise(lua_State *L, msl_vm *vm, ms_msg *error);

extern const luaL_Reg msl_failure_functions[];

#endif
