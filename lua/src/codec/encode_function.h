/* Encodes a function with its upvalues and the globals that it uses. */
#ifndef MSL_CODEC_ENCODE_FUNCTION_H
#define MSL_CODEC_ENCODE_FUNCTION_H

#include "codec/encoder.h"

/* Needs protected mode. Returns false on failure. */
bool msl_encode_function(msl_encoder *e, int index);

#endif
