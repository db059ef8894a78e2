/* The addresses of a VM's module constants, so that the encoders of plain data can recognize one
 * without a Lua table lookup. An address is never removed. One that is reused only costs a pass
 * through the full encoder, which checks MSL_EXPORTS. */
#ifndef MSL_VM_MODULES_CONSTANT_SET_H
#define MSL_VM_MODULES_CONSTANT_SET_H

#include "interpreter/compat.h"

#include <stdint.h>

typedef struct {
    const void **slots; /* Open addressing, in a userdata. nullptr while the set is empty. */
    uint32_t mask, count;
} msl_constant_set;

/* The slot that holds `table`, or the free slot where it belongs. */
static inline const void **msl_constant_set_find_slot(const msl_constant_set *set,
                                                      const void *table) {
    uint32_t index = (uint32_t)((uint64_t)(uintptr_t)table * UINT64_C(0x9e3779b97f4a7c15) >> 32);
    while (set->slots[index & set->mask] && set->slots[index & set->mask] != table) index++;
    return &set->slots[index & set->mask];
}

static inline bool msl_constant_set_contains(const msl_constant_set *set, const void *table) {
    return set->slots && *msl_constant_set_find_slot(set, table);
}

extern const luaL_Reg msl_constant_functions[];

#endif
