/* Enters the values of the standard library and of moonstage's own modules into MSL_EXPORTS.
 *
 * Every VM that sends a function does this, so it is native code. These modules have no constants;
 * module_graph.lua does the corresponding work for the user's modules. */
#ifndef MSL_VM_MODULES_LIBRARY_INDEX_H
#define MSL_VM_MODULES_LIBRARY_INDEX_H

#include "interpreter/compat.h"

extern const luaL_Reg msl_library_index_functions[];

#endif
