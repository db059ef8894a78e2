/* The encoding of values. A value starts with one byte: its tag, plus MS__SHARED if a back
 * reference points to it. Numbers are little-endian. The encoding is position-independent, so
 * messages can be concatenated. */
#ifndef MS_MESSAGE_FORMAT_H
#define MS_MESSAGE_FORMAT_H

#include "base/base.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "values are copied as little-endian");

enum {
    MS__TAG_NIL,
    MS__TAG_FALSE,
    MS__TAG_TRUE,
    MS__TAG_INTEGER,      /* i64 */
    MS__TAG_FLOAT,        /* f64 */
    MS__TAG_SHORT_STRING, /* u8 size, bytes */
    MS__TAG_STRING,       /* u32 size, bytes */
    MS__TAG_REF,          /* u64 node, u64 id */
    MS__TAG_TABLE,        /* u32 items, u32 pairs */
    MS__TAG_ERROR,
    MS__TAG_BACKREF,   /* u32 distance from this tag back to the target's */
    MS__TAG_EXTENSION, /* u32 items, u32 kind */
    MS__TAG_KEY,       /* u64 */
    MS__SHARED = 0x80
};

/* Returns the number of values that follow `value` as its parts. */
static inline uint64_t ms__count_parts(const ms_value *value) {
    if (value->type != MS_TABLE && value->type != MS_EXTENSION) return value->type == MS_ERROR;
    return value->as.compound.items + 2 * (uint64_t)value->as.compound.pairs;
}

#endif
