/* The C part of a worker's coroutine library, through which an actor can wait inside a user's
 * coroutine. Each interpreter implements it. */
#ifndef MSL_VM_COROUTINE_H
#define MSL_VM_COROUTINE_H

#include "interpreter/compat.h"

extern const luaL_Reg msl_coroutine_functions[];

#endif
