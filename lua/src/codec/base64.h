/* The Lua functions for Base64. */
#ifndef MSL_CODEC_BASE64_H
#define MSL_CODEC_BASE64_H

#include "interpreter/compat.h"

extern const luaL_Reg msl_base64_functions[];

#endif
