/* Fibers, and the user's coroutines that run on them. An actor occupies a fiber only while it runs
 * or waits. */
#ifndef MSL_VM_FIBER_H
#define MSL_VM_FIBER_H

#include "vm/vm.h"

/* [-0, +1] Pushes the function for MSL_MAIN_ADD_COROUTINE on the main thread of a new worker. */
void msl_fibers_open(lua_State *L, msl_vm *vm);
/* Frees the fibers in the free list. */
void msl_fibers_free(msl_vm *vm);
/* Returns an unused fiber, or nullptr if memory has run out. */
msl_fiber *msl_fiber_acquire(msl_vm *vm);
void msl_fiber_release(msl_vm *vm, msl_fiber *fiber);
/* Unwinds and frees a fiber that is suspended or has failed. */
void msl_fiber_abandon(msl_vm *vm, msl_fiber *fiber);
/* Removes the user's coroutines that an error has left on `fiber`. */
void msl_fiber_leave_nested(lua_State *L, msl_vm *vm, msl_fiber *fiber);

/* Whether code that runs on `L` can suspend its actor. */
bool msl_can_yield(const msl_vm *vm, lua_State *L);
/* The same for the code that is sending a message, when its lua_State is unknown. */
bool msl_can_sender_yield(const msl_vm *vm);
/* Records that a handler of ms.receive begins (1) or ends (-1) in the running coroutine. */
void msl_adjust_open_handlers(msl_vm *vm, int change);

/* Call before resuming the coroutine at `index`, a positive or upvalue index. Returns false, and
 * changes nothing, if the coroutine is in use by an actor. */
bool msl_enter_coroutine(lua_State *L, msl_vm *vm, int index);
/* Call after the resume. Returns true if `co` yielded only because the actor waits: it then stays
 * entered, and the caller must yield and resume it again. */
bool msl_leave_coroutine(lua_State *L, msl_vm *vm, const lua_State *co);
/* Whether the coroutine at `index` is entered by any actor, or belongs to a fiber. */
bool msl_is_coroutine_busy(lua_State *L, const msl_vm *vm, int index);
/* Whether `co` is, to the user, the main thread. */
bool msl_is_main_thread(const msl_vm *vm, const lua_State *co);
/* [-0, +1] Pushes the running coroutine, and returns whether it is the main thread. */
bool msl_push_running_coroutine(lua_State *L, const msl_vm *vm);
/* Raises if `L` is inside a handler of ms.receive, whose message stays current until it returns. */
void msl_check_no_open_handler(lua_State *L, msl_vm *vm);

extern const luaL_Reg msl_fiber_functions[];

#endif
