/* When a worker VM collects garbage beyond what Lua's own pacing does, and its memory limits. */
#ifndef MSL_VM_COLLECTOR_H
#define MSL_VM_COLLECTOR_H

#include "interpreter/compat.h"

#include <stddef.h>

struct msl_vm;

typedef struct {
    int pause;                     /* As last passed to LUA_GCSETPAUSE. */
    uint64_t collected_turn_count; /* The domain's, when the last collection began. */
    size_t in_use_after_slice;
    int64_t wait_deadline; /* For other VMs to release memory. */
    /* The background collection. */
    bool is_scheduled;
    unsigned cycle_number;       /* Of the running collection, from 1; or 0 if there is none. */
    unsigned unproductive_count; /* Of consecutive collections that released little. */
    size_t resident_before, resident_after, in_use_before_cycle;
    int64_t due_time, duration;
} msl_collector;

/* Creates `vm->main` with the VM's limits, and logs the cause of a failure. */
lua_State *msl_open_state(struct msl_vm *vm);
void msl_log_open_failure(struct msl_vm *vm, const char *cause);
/* Closes `vm->main`, if there is one, and frees the heap. */
void msl_close_state(struct msl_vm *vm);
/* The function that the main thread keeps at MSL_MAIN_COLLECT. */
int msl_collect_protected(lua_State *L);
void msl_collector_end_slice(struct msl_vm *vm);
/* The engine's `maintain`. */
bool msl_run_maintenance(void *vm, bool is_urgent);
/* If the VM has reached a limit: allows it enough memory beyond that to handle the failure. */
void msl_raise_heap_limit(struct msl_vm *vm);
/* Restores the limit after a full collection, which LuaJIT does not run when an allocation fails.
 */
void msl_restore_heap_limit(struct msl_vm *vm);

#endif
