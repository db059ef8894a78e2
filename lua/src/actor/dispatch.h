/* Runs the events of a worker VM's actors. */
#ifndef MSL_ACTOR_DISPATCH_H
#define MSL_ACTOR_DISPATCH_H

#include "vm/vm.h"

/* The upvalues, after the VM, of the C function that calls msl_prepare_call. */
#define MSL_UPVALUE_HANDLER_TABLES lua_upvalueindex(2)
#define MSL_UPVALUE_STATES lua_upvalueindex(3)
/* That function has one value on its stack before the call, so the call's values start here. */
enum { MSL_CALL_BASE = 2 };

/* [-0, +1] Pushes the function for MSL_MAIN_REPORT_FAILURE on the main thread of a new worker. */
void msl_dispatch_open(lua_State *L);
/* Handles events until the domain has none left or its time slice ends. `state` is the VM. */
void msl_run_actors(void *state);

/* The dispatch loop repeats the following three steps. */
/* Returns the next event, or MS_EVENT_NONE if the fiber must return to msl_run_actors. */
ms_event msl_get_next_fiber_event(msl_vm *vm);
/* Pushes an internal value at MSL_CALL_BASE, then the function to call for `event` and its
 * arguments. Returns the number of arguments, or -1 if the event needs no call. */
int msl_prepare_call(lua_State *L, msl_vm *vm, ms_event event);
/* Processes the results of that call, which are from index `first` to the top. */
void msl_finish_call(lua_State *L, msl_vm *vm, int first);

#endif
