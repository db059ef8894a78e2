/* Encodes plain data by reading the interpreter's memory. Each interpreter implements it. */
#ifndef MSL_CODEC_ENCODE_DIRECT_H
#define MSL_CODEC_ENCODE_DIRECT_H

#include "codec/encoder.h"

/* The self-test: returns whether msl_encode_directly may be called. */
bool msl_test_table_layout(lua_State *L);
/* Writes the top `count` values. Returns false, with no error message and a partial write, unless
 * they contain only plain data. */
bool msl_encode_directly(msl_encoder *e, int count);

#endif
