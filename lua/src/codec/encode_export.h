/* Encodes the values that modules export, by their paths. */
#ifndef MSL_CODEC_ENCODE_EXPORT_H
#define MSL_CODEC_ENCODE_EXPORT_H

#include "codec/encoder.h"

typedef enum {
    MSL_EXPORT_NONE,
    MSL_EXPORT_WRITTEN,
    MSL_EXPORT_NEEDS_COPY, /* A constant's name is written, and the caller writes its table. */
} msl_export_result;
/* Writes the value at `index` by its export path, if it has one. If `may_index` is set, modules
 * that were loaded since the last check are indexed first. */
msl_export_result msl_encode_export(msl_encoder *e, int index, bool may_index);

#endif
