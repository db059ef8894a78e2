/* Operations that each interpreter's directory implements in its interpreter.c. */
#ifndef MSL_INTERPRETER_INTERPRETER_H
#define MSL_INTERPRETER_INTERPRETER_H

#include "interpreter/compat.h"

/* Returns a name for the bytecode format. Nodes exchange bytecode, so they form a cluster only if
 * their names are equal. */
const char *msl_get_runtime_name(lua_State *L);

/* Returns the address of the prototype of the Lua closure at `function`. It reads private memory,
 * so the result is valid only if msl_test_bytecode has confirmed the layout. */
intptr_t msl_read_prototype_address(lua_State *L, int function);

/* Closes the pending <close> variables of `co` and returns a status, as lua_closethread does.
 * `from` may be nullptr. */
int msl_close_thread(lua_State *co, lua_State *from);

/* As lua_getstack, for a loop that passes the same `frame` with levels 0, 1, 2 and so on. It may
 * stop before the end of a deep stack; msl_has_more_frames then returns true for that `level`. */
bool msl_get_next_frame(lua_State *co, int level, lua_Debug *frame);
bool msl_has_more_frames(lua_State *co, int level);

/* Pushes the function of `frame` on `co`, and sets `frame->currentline`. Returns whether the
 * function may have been entered by a tail call. */
bool msl_push_frame_function(lua_State *co, lua_Debug *frame);

/* If the collector is in generational mode, which has no incremental steps, runs a full collection
 * and returns true. */
bool msl_collect_if_generational(lua_State *L);

/* [-0, +1] Pushes the value at `index` as the standard `print` converts it to a string. */
void msl_push_display_string(lua_State *L, int index);

/* If finalizers run on a separate state, stores it in `*state`, which must be nullptr and outlive
 * `L`. `L` is a main thread whose collector is stopped. Never raises. */
void msl_find_finalizer_state(lua_State *L, lua_State **state);

/* Makes the standard library raise an error before it overflows the C stack, if it does not
 * already. The depth is measured from the thread's last call of msl_record_c_stack_base. */
void msl_limit_c_stack(lua_State *L);
void msl_record_c_stack_base();

#endif
