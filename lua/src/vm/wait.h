/* Calls that wait. Such a call is written once, as a first step and continuations, and ends with
 *
 *     return msl_complete_call(L, vm, msl_continue_with(L, vm, ms_wait_...(...), continuation));
 *
 * Between the steps, the host blocks its thread and a worker suspends its fiber. */
#ifndef MSL_VM_WAIT_H
#define MSL_VM_WAIT_H

#include "vm/vm.h"

/* Raises an error if the caller cannot wait. */
void msl_check_can_wait(lua_State *L, msl_vm *vm, const char *call_name);
/* Takes the `status` of an ms_wait_* function. If a wait has begun, stores `continuation` and
 * returns MSL_SUSPEND. If no wait is needed, calls `continuation`. */
int msl_continue_with(lua_State *L, msl_vm *vm, int status, msl_continuation continuation);
/* Takes the result of a step: a number of results, or MSL_SUSPEND. The C function must return the
 * value that this returns. */
int msl_complete_call(lua_State *L, msl_vm *vm, int results);
/* Calls and clears the continuation of the current fiber. */
int msl_run_continuation(lua_State *L, msl_vm *vm);
/* The continuation of a call that has no results. */
int msl_return_nothing(lua_State *L, msl_vm *vm);

extern const luaL_Reg msl_wait_functions[];

#endif
