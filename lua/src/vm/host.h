/* The life cycle and the configuration of the host's system. */
#ifndef MSL_VM_HOST_H
#define MSL_VM_HOST_H

#include "vm/vm.h"

/* Starts the system, or raises an error. */
void msl_host_start(lua_State *L, msl_vm *vm);
/* Runs the script's stop hooks and shuts the system down. Returns false if `timeout` expired. */
bool msl_host_shutdown(lua_State *L, msl_vm *vm, int64_t timeout);
/* The __gc metamethod of the host's msl_vm: shuts the system down and frees the shared state. */
int msl_host_close(lua_State *L);

void msl_reset_config(msl_shared *shared);
/* Updates `config` from the options at index 1, which config.lua has validated. It may leave values
 * on the stack. */
void msl_read_config(lua_State *L, ms_config *config);

extern const luaL_Reg msl_host_functions[];

#endif
