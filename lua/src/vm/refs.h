/* Refs: the userdata that identify actors and cluster services. */
#ifndef MSL_VM_REFS_H
#define MSL_VM_REFS_H

#include "vm/vm.h"

/* `tagged_node` is the node XOR MSL_REF_MAGIC. One comparison therefore tests that a userdata of
 * this size is a ref and that it is local, without a look at its metatable. */
typedef struct {
    uint64_t tagged_node;
    ms_id id;
} msl_ref;
constexpr uint64_t MSL_REF_MAGIC = UINT64_C(0x6d6f6f6e73746167);

/* [-0, +1] Pushes the ref for `id`, or nil for 0. */
void msl_push_ref(lua_State *L, msl_vm *vm, ms_id id);
/* [-0, +1] Pushes the ref for the actor `id` of `node`. */
void msl_push_node_ref(lua_State *L, msl_vm *vm, uint64_t node, ms_id id);
/* [-0, +1] Pushes the path of the actor `id`. */
void msl_push_path(lua_State *L, msl_vm *vm, ms_id id);
/* Returns the id of the ref at `index`. For a ref of an unknown system, the id is that of no actor.
 */
ms_id msl_check_ref(lua_State *L, msl_vm *vm, int index, const char *call_name);

extern const luaL_Reg msl_ref_functions[];

#endif
