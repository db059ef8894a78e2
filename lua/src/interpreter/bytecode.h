/* Reads and wraps the dump of a Lua function. Each interpreter implements this header.
 *
 * Neither C API can clone a closure, and loading a dump for each actor is slow and fills LuaJIT's
 * trace cache. A dump is therefore wrapped in a factory: a parent function whose body is "return
 * <closure>". The closure's upvalues become locals of the factory, so each call creates new ones.
 */
#ifndef MSL_INTERPRETER_BYTECODE_H
#define MSL_INTERPRETER_BYTECODE_H

#include <stddef.h>
#include <stdint.h>

/* The globals and upvalues that a function uses, including in its nested functions. */
typedef struct {
    /* Called for each constant field of an environment that is read or assigned. On Lua 5.4,
     * `environment` is the number of an upvalue, which may or may not be _ENV; on LuaJIT it is 1.
     * May be nullptr. */
    void (*on_field)(void *context, int environment, const char *name, size_t size, bool assigned);
    void *context;
    bool assigns_upvalue; /* Set by the scan. */
} msl_scan;

/* `scratch` must hold `size` pointers. Returns false if the dump is malformed. */
bool msl_bytecode_scan(const uint8_t *dump, size_t size, const uint8_t **scratch, msl_scan *scan);

/* The parts of one function. `code` has 4 bytes for each instruction. */
typedef struct {
    const uint8_t *code, *upvalues;
    size_t instruction_count, upvalues_size;
    unsigned parameter_count;
} msl_function_parts;

/* Receives each function of a dump, after the functions nested in it. An `operand` is the number
 * by which an instruction refers to that constant or nested function. */
typedef struct {
    void (*begin_function)(void *context, const msl_function_parts *parts);
    void (*add_string)(void *context, size_t operand, const char *text, size_t size);
    /* Called for the last visited of the nested functions first. */
    void (*add_child)(void *context, size_t operand);
    void *context;
} msl_visitor;

/* `scratch` and the result are as for msl_bytecode_scan. */
bool msl_bytecode_visit(const uint8_t *dump, size_t size, const uint8_t **scratch,
                        const msl_visitor *visitor);

static inline size_t msl_get_max_wrapped_size(size_t size) { return 12 * size + 64; }
/* Writes the dump of the factory to `wrapped`, which must hold msl_get_max_wrapped_size(size)
 * bytes. Returns the number of bytes written, or 0 on failure. */
size_t msl_bytecode_wrap(const uint8_t *dump, size_t size, const uint8_t **scratch,
                         uint8_t *wrapped);

typedef struct {
    const uint8_t *at, *end;
    bool overrun;
} msl_cursor;

/* Advances by `size` bytes and returns their start. On an overrun, advances to the end. */
static inline const uint8_t *msl_read_bytes(msl_cursor *cursor, size_t size) {
    const uint8_t *start = cursor->at;
    cursor->overrun |= size > (size_t)(cursor->end - start);
    cursor->at = cursor->overrun ? cursor->end : start + size;
    return start;
}

static inline unsigned msl_read_byte(msl_cursor *cursor) {
    const uint8_t *byte = msl_read_bytes(cursor, 1);
    return cursor->overrun ? 0 : *byte;
}

#endif
