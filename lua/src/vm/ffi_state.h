/* The part of a VM that LuaJIT's fast path uses. See interpreter/luajit/actor/ffi_calls.c. */
#ifndef MSL_VM_FFI_STATE_H
#define MSL_VM_FFI_STATE_H

#include "moonstage/engine.h"

/* Macros, so that they expand in the declaration that the FFI receives. */
#define MSL_FFI_MAX_VALUES 32
#define MSL_FFI_MAX_SHAPE_BYTES 400
#define MSL_FFI_MAX_TABLES 4

/* The fields that traces read and write.
 *
 * `actor_index` belongs to the receiver of the current message. `is_writing` is nonzero while
 * `writer` holds a message that is not sent yet. The decoded values are in parallel arrays, because
 * a trace would box a pointer to a struct at every branch. */
#define MSL_FFI_VIEW_FIELDS                                                                        \
    int actor_index, shape_size, is_writing;                                                       \
    int types[MSL_FFI_MAX_VALUES], sizes[MSL_FFI_MAX_VALUES];                                      \
    double numbers[MSL_FFI_MAX_VALUES];                                                            \
    const char *strings[MSL_FFI_MAX_VALUES];                                                       \
    char shape[MSL_FFI_MAX_SHAPE_BYTES];

typedef struct {
    struct {
        MSL_FFI_VIEW_FIELDS
    } view; /* First, so that its address is that of the VM. */
    ms_writer writer;
    struct {
        ms_id to;
        int64_t timeout;
    } request; /* The ask whose message is in `writer`. */
    struct {
        size_t offset;
        uint32_t items, pairs;
    } tables[MSL_FFI_MAX_TABLES], *table; /* The open tables, and the innermost one. */
} msl_ffi_state;

#endif
