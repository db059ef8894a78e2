/* Tells, forwarding, publishing and timers. */
#ifndef MSL_ACTOR_SEND_H
#define MSL_ACTOR_SEND_H

#include "vm/vm.h"

/* As msl_complete_call, for a send to `to` that returned `status`. It raises the error, or applies
 * backpressure if the caller can wait. */
int msl_complete_send(lua_State *L, msl_vm *vm, const char *call_name, int status, ms_id to);

extern const luaL_Reg msl_send_functions[];

#endif
