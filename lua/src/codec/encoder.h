/* The state of an encoding.
 *
 * The encoder first tries the values as plain data, with no call that could raise an error or
 * allocate in Lua. A function, a metatable or a module's table makes it start again in protected
 * mode, under a pcall. Every encode_* function restores the stack if it succeeds. If it fails, each
 * enclosing level prepends its step to the error path. */
#ifndef MSL_CODEC_ENCODER_H
#define MSL_CODEC_ENCODER_H

#include "vm/vm.h"

enum { MSL_INLINE_SEEN_ENTRIES = 16, MSL_INLINE_REPLY_HANDLES = 8, MSL_MAX_ERROR_PATH_BYTES = 400 };

/* Names the encoded values in error messages, as in "ref:tell: argument 2". */
typedef struct {
    const char *name, *value_noun;
    int first_number;
} msl_call_description;

typedef struct {
    const void *object;
    uint32_t offset, upvalue;
} msl_seen_entry;

typedef struct {
    lua_State *L;
    msl_vm *vm;
    int exports; /* The stack index of MSL_EXPORTS in protected mode, or else 0. */
    int depth;
    int container; /* In protected mode, the index of the table or function that holds the current
                      value, or 0. */
    bool in_constant; /* Inside a module constant that was verified to be unmodified. */
    bool captured; /* Inside a function or a metatable, where a module's data is also sent by name.
                    */
    bool frozen;   /* Inside an immutable value. */
    bool mutable;  /* A mutable value has been copied. */

    bool modules_checked, needs_protected_call;
    int start_flags; /* -1 unless this is a start message. */
    msl_call_description call;

    ms_token
        deferred_replies[MSL_INLINE_REPLY_HANDLES]; /* To cancel once the message is complete. */
    unsigned deferred_reply_count;

    msl_seen_entry *seen; /* A list in `inline_seen`, or a hash table once that is full. */
    uint32_t seen_count, seen_capacity;
    msl_seen_entry inline_seen[MSL_INLINE_SEEN_ENTRIES];

    char error_message[240];
    char *path;
    char path_buffer[MSL_MAX_ERROR_PATH_BYTES];
    ms_writer writer;
} msl_encoder;

/* Returns the entry of `object` if it is already written. Otherwise adds one and returns nullptr.
 */
const msl_seen_entry *msl_find_or_add_seen(msl_encoder *e, const void *object, size_t offset,
                                           int upvalue);
void msl_clear_seen(msl_encoder *e);

/* msl_reject sets the error message, and msl_prepend_path adds a step to its path. Both return
 * false. */
bool msl_reject(msl_encoder *e, const char *format, ...) __attribute__((format(printf, 2, 3)));
bool msl_prepend_path(msl_encoder *e, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
