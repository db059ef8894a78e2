/* Spawning, and the start arguments that an actor keeps for restarts. */
#ifndef MSL_ACTOR_SPAWN_H
#define MSL_ACTOR_SPAWN_H

#include "vm/vm.h"

/* Pushes the current actor's behaviour and its arguments, and returns the number of arguments.
 * `start` is nullptr on a restart. */
int msl_push_behaviour(lua_State *L, msl_vm *vm, const ms_msg *start);
/* [-0, +1] Pushes the current actor's `supervise` option: nil, a packed ms_strategy, or a function.
 */
void msl_push_strategy(lua_State *L, msl_vm *vm);
/* Returns a nonzero hash of the code of the behaviour in a start message. */
uint16_t msl_get_behaviour_key(const ms_msg *start);
/* Frees the start arguments of the current actor, which has terminated. */
void msl_release_start_args(lua_State *L, msl_vm *vm);
/* Empties the VM's behaviour cache. Running actors keep their entries. */
void msl_clear_behaviour_entries(lua_State *L, msl_vm *vm);

extern const luaL_Reg msl_spawn_functions[];

#endif
