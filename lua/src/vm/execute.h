/* os.execute without system(3), which ignores SIGINT and SIGQUIT in the whole process while the
 * command runs. */
#ifndef MSL_VM_EXECUTE_H
#define MSL_VM_EXECUTE_H

#include "interpreter/compat.h"

/* Has the arguments and results of os.execute: those of Lua 5.1 if `returns_raw_status`.
 * If `ignores_interrupts`, it does use system(3). */
int msl_execute(lua_State *L, bool ignores_interrupts, bool returns_raw_status);

#endif
