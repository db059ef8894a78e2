/* The kinds of MS_EXTENSION value that the binding writes, each with its parts. The numbers are
 * part of the cluster protocol. */
#ifndef MSL_CODEC_EXTENSION_KINDS_H
#define MSL_CODEC_EXTENSION_KINDS_H

enum {
    MSL_FUNCTION,       /* code key or dump; environment, if functions have one; each upvalue */
    MSL_ENVIRONMENT,    /* names and values that shadow the receiver's globals */
    MSL_SHARED_UPVALUE, /* an earlier function; the number of its upvalue that is shared */
    MSL_EXPORT_PATH,    /* export path */
    MSL_OBJECT,         /* table; metatable */
    MSL_FROZEN,         /* the table of an immutable value */
    MSL_REPLY_HANDLE,   /* the caller's ref; token */
    MSL_CONSTANT,       /* whether a function captures it; export path; a copy of the table */
};

#endif
