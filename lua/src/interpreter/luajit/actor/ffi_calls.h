/* The C side of LuaJIT's fast path, vm/luajit/fast_path.lua. */
#ifndef MSL_INTERPRETER_LUAJIT_ACTOR_FFI_CALLS_H
#define MSL_INTERPRETER_LUAJIT_ACTOR_FFI_CALLS_H

#include "interpreter/compat.h"

extern const luaL_Reg msl_ffi_functions[];

#endif
