/* The bytecode of the functions in messages. */
#ifndef MSL_CODEC_FUNCTION_CODE_H
#define MSL_CODEC_FUNCTION_CODE_H

#include "vm/vm.h"

/* A function info is a table with these fields. For each environment number `e` (see msl_scan), it
 * also has the list of the globals that are read at 2e + 1, and the name of one assigned global at
 * 2e + 2. */
enum { MSL_INFO_CODE = 1, MSL_INFO_ASSIGNS_UPVALUE = 2 };

/* [-0, +1] Pushes the info of the Lua function at `function`, and returns whether it was cached. If
 * not, it is created if `create` is set, and otherwise nil is pushed. */
bool msl_push_function_info(lua_State *L, msl_vm *vm, int function, bool create);
/* [-0, +1] Pushes a new closure of `code`, a key or a dump. The caller sets its upvalues. */
void msl_push_closure(lua_State *L, msl_vm *vm, const ms_value *code);
void msl_clear_factories(lua_State *L, msl_vm *vm);
/* The self-test that sets `can_read_prototypes` and `can_wrap_bytecode`. */
void msl_test_bytecode(lua_State *L, msl_vm *vm);

#endif
