/* The loop that a fiber runs, around the steps of dispatch.h. Each interpreter implements it. */
#ifndef MSL_ACTOR_DISPATCH_LOOP_H
#define MSL_ACTOR_DISPATCH_LOOP_H

#include "vm/vm.h"

/* Prepares the loop for a new VM. Adds the functions that it needs to the module's table, on top.
 */
void msl_open_dispatch_loop(lua_State *L, msl_vm *vm);
/* Runs the loop on a fiber that is not waiting, and returns the status of the resume. */
int msl_start_dispatch_loop(msl_vm *vm, msl_fiber *fiber);
/* `error(message, 2)` in a handler reports the position of the loop. This removes that position
 * from the error at index 1, so that the message is the same on all interpreters. */
void msl_remove_dispatch_loop_position(lua_State *L, const msl_vm *vm);

#endif
