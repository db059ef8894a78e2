/* Argument checks and errors. An error has the position of the nearest caller outside moonstage's
 * own Lua files. */
#ifndef MSL_VM_ERRORS_H
#define MSL_VM_ERRORS_H

#include "vm/vm.h"

/* These four raise an error and do not return. The result type allows `return msl_throw(...)`. */
/* Raises a string. `format` is that of lua_pushfstring. */
int msl_raise_usage_error(lua_State *L, msl_vm *vm, const char *format, ...);
/* Raises the error object on top of the stack. */
int msl_throw(lua_State *L, msl_vm *vm);
/* Raises a new error object, whose `code` is the name of `status`. */
int msl_throw_new(lua_State *L, msl_vm *vm, int status, const char *message);
/* Raises the error for a negative `status` of the core. `to` is the receiver, or 0. */
int msl_throw_status(lua_State *L, msl_vm *vm, const char *call_name, int status, ms_id to);

/* Whether the chunk name `source` belongs to one of moonstage's Lua files. */
bool msl_is_library_file(const msl_vm *vm, const char *source);
bool msl_is_in_finalizer(lua_State *L, msl_vm *vm);

/* Returns the VM of the running C function, and starts the system if necessary. */
msl_vm *msl_check_system(lua_State *L);
/* As msl_check_system, but raises an error if the caller is not an actor or the script. */
msl_vm *msl_check_actor(lua_State *L, const char *call_name);
/* Returns the seconds at `index` as nanoseconds. */
int64_t msl_check_duration(lua_State *L, msl_vm *vm, int index, const char *call_name);
/* As luaL_checklstring, but rejects numbers. */
const char *msl_check_string(lua_State *L, msl_vm *vm, int index, const char *call_name,
                             size_t *size);
/* A positive duration becomes at least 1 ns, and a very long one MS_FOREVER. */
int64_t msl_to_nanoseconds(double seconds);

extern const luaL_Reg msl_error_functions[];

#endif
