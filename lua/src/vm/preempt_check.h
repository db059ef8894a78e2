/* Decides whether the running handler can be preempted. */
#ifndef MSL_VM_PREEMPT_CHECK_H
#define MSL_VM_PREEMPT_CHECK_H

#include "vm/vm.h"

/* [-0, +0] Called from the count hook of the running coroutine `L`. Returns whether the handler can
 * be suspended here without exposing module-level state, and reports the reason to the core if not.
 */
bool msl_check_preemption(lua_State *L, msl_vm *vm);
/* In nanoseconds. */
int64_t msl_get_thread_cpu_time();

extern const luaL_Reg msl_preempt_check_functions[];

#endif
