/* The module table: one source for each module name, shared by the script and its worker VMs.
 *
 * The first `require` of a name stores its loader here, and every other VM loads that instead of
 * searching. Storing a source with `replace` changes what later loads get. Any thread may call
 * these functions. */
#ifndef MSL_VM_MODULES_MODULE_TABLE_H
#define MSL_VM_MODULES_MODULE_TABLE_H

#include "interpreter/compat.h"

typedef struct msl_module_table msl_module_table;

typedef enum : uint8_t {
    MSL_SOURCE_BYTECODE, /* The dump of a main chunk. */
    MSL_SOURCE_FACTORY,  /* The dump of a function that returns a main chunk. */
    MSL_SOURCE_CLOSURE,  /* A loader with upvalues, as loaders.lua serializes it. */
    MSL_SOURCE_NATIVE,   /* A lua_CFunction. */
} msl_source_kind;

/* How long an entry is kept. Use by a VM with a longer lifetime extends it. */
typedef enum : uint8_t {
    MSL_LIFETIME_LAB,     /* Until the next simulated lab is created. */
    MSL_LIFETIME_SYSTEM,  /* Until the system is reset. */
    MSL_LIFETIME_PROCESS, /* The script's modules, and moonstage's own. */
} msl_source_lifetime;

typedef struct {
    msl_source_kind kind;
    bool is_confirmed;       /* Some VM has run it without an error. */
    const char *chunk_name;  /* The `source` of its functions, or "". */
    const char *loader_data; /* The searcher's second result, or "". */
    const char *bytes;
    size_t size;
} msl_module_source;

/* nullptr without memory. */
msl_module_table *msl_module_table_create();
void msl_module_table_destroy(msl_module_table *table);

/* Copies `source` into the table. Returns false if `name` has an entry and `replace` is not set,
 * and raises without memory. */
bool msl_module_table_store(lua_State *L, msl_module_table *table, const char *name,
                            const msl_module_source *source, msl_source_lifetime lifetime,
                            bool replace);

/* [-0, +1] Pushes a userdata that holds a copy of the entry, and points `source` into it. Pushes
 * nil and returns false if there is no entry. `source->bytes` is set only `with_bytes`. */
bool msl_module_table_push(lua_State *L, msl_module_table *table, const char *name,
                           msl_source_lifetime lifetime, bool with_bytes,
                           msl_module_source *source);

/* Sets `*is_confirmed` if there is an entry. */
bool msl_module_table_contains(msl_module_table *table, const char *name, bool *is_confirmed);

void msl_module_table_confirm(msl_module_table *table, const char *name);

/* Removes the entries with a lifetime of at most `lifetime`. */
void msl_module_table_expire(msl_module_table *table, msl_source_lifetime lifetime);

void msl_module_table_remove(msl_module_table *table, const char *name);

#endif
