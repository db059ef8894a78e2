/* Handler tables, which map the tags of messages to functions. */
#ifndef MSL_ACTOR_HANDLERS_H
#define MSL_ACTOR_HANDLERS_H

#include "vm/vm.h"

/* The integer keys of a handler table that actor/handlers.lua has compiled from patterns. The key
 * `false` holds its selector function. */
enum {
    MSL_HANDLERS_CASES = 1,
    MSL_HANDLERS_CASE_TAGS,
    MSL_HANDLERS_TAKE_ANY_TAG,
    MSL_HANDLERS_HAVE_PREDICATES
};

/* [-0, +1] Pushes the handler table for the user's handlers at `index`. */
void msl_push_handler_table(lua_State *L, msl_vm *vm, int index, const char *call_name);
/* Pushes the handler for `msg` from the table at index `handlers`, then the actor's state from the
 * table at index `states`, then the message's values. The state is omitted if `states` is 0 or the
 * actor has none. Returns the number of arguments, or pushes nothing and returns -1 if no handler
 * matches. */
int msl_push_handler(lua_State *L, msl_vm *vm, int handlers, int states, const ms_msg *msg);
/* [-1, +0] Sets the current actor's state. The `flag` of its data records whether that is non-nil.
 */
void msl_set_state(lua_State *L, msl_vm *vm);

extern const luaL_Reg msl_handler_functions[];

#endif
