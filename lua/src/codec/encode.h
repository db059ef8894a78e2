/* Encodes Lua values as a message. */
#ifndef MSL_CODEC_ENCODE_H
#define MSL_CODEC_ENCODE_H

#include "codec/encoder.h"

enum { MSL_MAX_VALUES = 3000 };

/* The flags of a start message; see actor/spawn.c. */
enum {
    MSL_START_PURE = 1,    /* The behaviour captures nothing mutable. The encoder sets this. */
    MSL_START_ID_LAST = 2, /* An entity's id follows the arguments, and is passed before them. */
};

/* Encodes the values from index `first` to the top, or raises an error. The caller owns the result.
 */
ms_msg *msl_pack(lua_State *L, msl_vm *vm, int first, msl_call_description call);
/* As msl_pack, but on failure pushes the error and returns nullptr. */
ms_msg *msl_try_pack(lua_State *L, msl_vm *vm, int first, msl_call_description call);
/* As msl_pack for a start message: the strategy at `first`, the behaviour, and its arguments. */
ms_msg *msl_pack_start(lua_State *L, msl_vm *vm, int first, const char *call_name, int flags);

/* Writes the value at `index`. Returns false on failure. */
bool msl_encode_value(msl_encoder *e, int index);
/* The function in MSL_ENCODE_FUNCTION. Its arguments are the encoder and the values. */
int msl_encode_protected(lua_State *L);

#endif
