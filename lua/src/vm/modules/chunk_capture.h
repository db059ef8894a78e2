/* Finds the main chunk that a custom searcher's loader compiles. */
#ifndef MSL_VM_MODULES_CHUNK_CAPTURE_H
#define MSL_VM_MODULES_CHUNK_CAPTURE_H

#include "vm/vm.h"

/* As lua_pcall with one result, for a loader of `name`. Stores the main chunk that the loader ends
 * in, with the value at the index `loader_data`. Unless `runs_chunk`, the call fails before the
 * module's code runs. */
int msl_call_capturing_chunk(lua_State *L, msl_vm *vm, const char *name, int loader_data,
                             int argument_count, bool runs_chunk);

#endif
