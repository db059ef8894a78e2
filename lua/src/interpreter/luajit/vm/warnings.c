/* LuaJIT has no `warn`. */
#include "vm/warnings.h"

const luaL_Reg msl_warning_functions[] = {{nullptr, nullptr}};
