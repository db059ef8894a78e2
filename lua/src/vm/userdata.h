/* The userdata types of the binding, other than refs. */
#ifndef MSL_VM_USERDATA_H
#define MSL_VM_USERDATA_H

#include "vm/vm.h"

/* The result of ms.defer. */
typedef struct {
    uint64_t node;
    ms_reply_to to;
    ms_token deferred_reply; /* 0 in a copy that was received in a message. */
} msl_reply_handle;

/* A timer or a future. */
typedef struct {
    uint64_t node;
    ms_token token;
    bool has_no_default_timeout; /* For a future. */
} msl_resource_handle;

/* Returns the userdata at `index` if its metatable is the one in `slot`, or else nullptr. */
void *msl_test_userdata(lua_State *L, const msl_vm *vm, int index, msl_slot slot);
bool msl_has_metatable(lua_State *L, const msl_vm *vm, int index, msl_slot slot);
/* [-0, +1] Creates a userdata whose metatable is the one in `slot`. */
void *msl_new_userdata(lua_State *L, const msl_vm *vm, size_t size, msl_slot slot);
/* [-0, +1] Creates a zeroed userdata for luaL_checkudata's `type_name`, with `finalize` as __gc. */
void *msl_new_finalized_userdata(lua_State *L, size_t size, const char *type_name,
                                 lua_CFunction finalize);
/* [-1, +1] Replaces the table on top with an immutable value that has it as its user value. */
void msl_new_frozen(lua_State *L, const msl_vm *vm);

extern const luaL_Reg msl_userdata_functions[];

#endif
