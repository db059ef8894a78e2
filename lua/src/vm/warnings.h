/* Support for the standard function `warn`. Each interpreter implements it. */
#ifndef MSL_VM_WARNINGS_H
#define MSL_VM_WARNINGS_H

#include "interpreter/compat.h"

extern const luaL_Reg msl_warning_functions[];

#endif
