/* Decodes a message into Lua values. */
#ifndef MSL_CODEC_DECODE_H
#define MSL_CODEC_DECODE_H

#include "vm/vm.h"

/* Pushes all of `values` and returns their count. Raises an error for a malformed message. */
int msl_unpack(lua_State *L, msl_vm *vm, ms_reader values);
/* The same for `msg`. Takes the ownership of `owned`, which is `msg` or nullptr. */
int msl_unpack_owned(lua_State *L, msl_vm *vm, const ms_msg *msg, ms_msg *owned);

#endif
