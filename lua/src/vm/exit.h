/* Ending the process on os.exit, SIGINT or SIGTERM. */
#ifndef MSL_VM_EXIT_H
#define MSL_VM_EXIT_H

#include "vm/vm.h"

/* Handles SIGINT and SIGTERM for this host, unless other code or another host handles them. */
void msl_signals_claim(msl_shared *shared);
void msl_signals_release(msl_shared *shared);
/* In the host, blocks permanently if another thread is ending the process. */
void msl_park_if_exiting(const msl_vm *vm);
/* Shuts down and exits from the script's thread, which must have cleared `exit_delegated`. */
[[noreturn]] void msl_exit_from_script(lua_State *L, msl_vm *vm);

extern const luaL_Reg msl_exit_functions[];

#endif
