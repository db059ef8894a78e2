/* The Lua C API, with the differences between the interpreters removed.
 *
 * Each interpreter has a directory here, and CMake compiles one of them. It contains:
 * - compat.h, with the constants and inline functions that are listed below;
 * - the implementations of interpreter.h and bytecode.h;
 * - LAYER/NAME.c for each header LAYER/NAME.h that is implemented differently for each interpreter.
 * No other code tests the interpreter's version or reads its private memory.
 *
 * Constants:
 *   MSL_SEARCHERS_FIELD             the field of `package` that lists the searchers
 *   MSL_SEARCHER_SEPARATOR          what `require` inserts between two searchers' messages
 *   MSL_HAS_FUNCTION_ENVIRONMENTS   globals come from setfenv and not from an upvalue `_ENV`
 *   MSL_HAS_TO_BE_CLOSED            <close> variables exist, and a coroutine can be closed
 *   MSL_HAS_TRACE_COMPILER          hooks abort the recording of a trace
 *   MSL_HAS_FFI                     the script can make declarations that workers must repeat
 *   MSL_HAS_GLOBAL_HOOK             one debug hook serves all the coroutines of a state
 *   MSL_HAS_BUILTIN_ALLOCATOR       lua_newstate can reject a custom allocator
 *   MSL_ALLOCATOR_HAS_TYPE_TAGS     the allocator receives the type of a new object as `old_size`
 *   MSL_HAS_EMERGENCY_COLLECTION    a failed allocation is retried after a full collection
 *   MSL_DUMP_OMITS_TABLE_KEYS       a dump loses the keys that table constructors preallocate
 *   MSL_CALL_HOOK_HAS_VARARGS       in a call hook, a main chunk's arguments are already varargs
 *   MSL_PRINT_FLUSHES               the standard `print` flushes stdout
 *
 * Inline functions:
 *   msl_rawget, msl_rawgeti         as in Lua 5.4: they return the type of the value
 *   msl_newuserdata                 creates a userdata that has no user values
 *   msl_pushint                     pushes a 64-bit integer, as a float if there is no integer type
 *   msl_isinteger                   whether a number has the integer subtype
 *   msl_dump                        dumps the function on top, with its debug information
 *   msl_resume                      resumes a coroutine without arguments, and returns the status
 *   msl_push_environment            [-0, +1] pushes a function's environment or first upvalue, or
 * nil msl_set_environment             [-1, +0] sets that value */
#ifndef MSL_INTERPRETER_COMPAT_H
#define MSL_INTERPRETER_COMPAT_H

#include <lauxlib.h>
#include <lua.h>
#include <lualib.h>
#include <stdint.h>

#if LUA_VERSION_NUM == 504
#include "interpreter/lua54/compat.h"
#elif LUA_VERSION_NUM == 501 && defined(LUA_OK)
#include "interpreter/luajit/compat.h"
#else
#error "moonstage needs the headers of Lua 5.4 or of LuaJIT 2.1"
#endif

#endif
