/* The state of a VM, which all layers of the binding share. The binding uses only the core's public
 * headers.
 *
 * Every Lua state that loads the module has an `msl_vm`. The script's state is the host: it is one
 * attached actor, whose waits block its thread. The other states are workers, one for each domain.
 *
 * Stack effects are written [-popped, +pushed]. A `call_name` parameter is the name of the public
 * function, such as "ref:tell", for error messages. */
#ifndef MSL_VM_VM_H
#define MSL_VM_VM_H

#include "interpreter/compat.h"
#include "moonstage/cluster_engine.h"
#include "vm/collector.h"
#include "vm/ffi_state.h"
#include "vm/heap.h"
#include "vm/modules/constant_set.h"
#include "vm/modules/module_table.h"
#include "vm/preempt.h"
#include "vm/string_cache.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

#define MSL_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define MSL_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define MSL_INLINE inline __attribute__((always_inline))
#define MSL_NOINLINE __attribute__((noinline))
#define MSL_EXPORT __attribute__((visibility("default")))

constexpr int64_t MSL_DEFAULT_ASK_TIMEOUT = 5 * MS_SECOND;
enum { MSL_BEHAVIOUR_CACHE_SLOTS = 256 };

/* The values that each VM keeps in its registry. */
typedef enum {
    MSL_REF_META,
    MSL_REPLY_META,
    MSL_TIMER_META,
    MSL_FUTURE_META,
    MSL_FROZEN_META,
    MSL_ERROR_META,
    MSL_ENVIRONMENT_META,
    MSL_REFS,              /* id -> ref, with weak values, so that equal refs are one object */
    MSL_PROTOTYPES,        /* address of a prototype -> one closure of it, with weak values */
    MSL_FUNCTION_INFO,     /* that closure -> its function info, with weak keys */
    MSL_FACTORIES,         /* code key or dump -> function that creates closures of that code */
    MSL_EXPORTS,           /* value -> its export path */
    MSL_IMPORTS,           /* export path -> value */
    MSL_CONSTANT_SLOTS,    /* the userdata that stores `constants` */
    MSL_MODULE_STATES,     /* module name -> whether its loader has returned */
    MSL_STANDARD_GLOBALS,  /* name -> value */
    MSL_HELPERS,           /* name -> Lua function that the binding calls */
    MSL_HANDLER_TABLES,    /* actor index -> handler table */
    MSL_STATES,            /* actor index -> state */
    MSL_STOP_HOOKS,        /* actor index -> list of the functions passed to ms.on_stop */
    MSL_STRATEGIES,        /* actor index -> `supervise` function */
    MSL_BUSY_COROUTINES,   /* weak set of the coroutines that user code may not resume */
    MSL_COROUTINE_ANCHORS, /* address -> coroutine that a fiber points to */
    MSL_LAST_ERROR,        /* the last error value and its traceback */
    MSL_ENCODE_FUNCTION,   /* msl_encode_protected */
    MSL_DISPATCH_LOOP,     /* the function that each fiber runs */

    MSL_SLOT_COUNT
} msl_slot;

/* The stack indices of the functions that stay on a worker's main thread. Pushing a C function can
 * allocate, and these must be callable when memory has run out. */
enum { MSL_MAIN_REPORT_FAILURE = 1, MSL_MAIN_ADD_COROUTINE, MSL_MAIN_COLLECT };

typedef struct msl_vm msl_vm;

/* Continues a call after its wait. Pushes the call's results and returns their count, or returns
 * MSL_SUSPEND to wait again. */
typedef int (*msl_continuation)(lua_State *L, msl_vm *vm);
enum { MSL_SUSPEND = -1 };

/* A coroutine that runs handlers, and the state of its current wait. The host has one fiber, which
 * has no coroutine. */
typedef struct msl_fiber {
    lua_State *co;
    struct msl_fiber *next; /* In the free list. */
    int anchor;             /* The registry reference to `co`. */
    ms_event event;         /* The event that is being handled. */
    /* The user's coroutines that are running on this fiber, outermost first. */
    struct {
        lua_State *co;
        unsigned open_handlers; /* Running ms.receive handlers, which forbid a yield. */
    } *nested;
    int depth, capacity; /* The length and the capacity of `nested`. */
    int suspended_depth; /* The value of `depth` when the wait began, or -1 if there is no wait. */
    unsigned open_handlers; /* Running ms.receive handlers in `co` and all of `nested`. */
    int unyieldable_from;   /* The first depth that was entered where Lua cannot yield, or 0. */
    msl_continuation continuation;
    ms_token request;
    int64_t deadline, timeout;
} msl_fiber;

/* The operations of higher layers that lower layers need. module.c provides them. */
typedef struct {
    /* Called in the host after it has started a system. */
    void (*on_system_start)(lua_State *L, msl_vm *vm);
    /* Called by the background collection, to drop cached closures and cached code. */
    void (*clear_behaviour_cache)(lua_State *L, msl_vm *vm);
    void (*clear_factories)(lua_State *L, msl_vm *vm);
    /* Called for the table at `index`, which has a metatable, before it is encoded and after it is
     * decoded. They can transfer the ownership of a resource that the table represents. */
    void (*on_encode_object)(lua_State *L, msl_vm *vm, int index);
    void (*on_decode_object)(lua_State *L, msl_vm *vm, int index);
    /* For refs to cluster services; see cluster/service.h. */
    ms_id (*connect_service)(lua_State *L, msl_vm *vm, ms_id service);
    void (*push_service_path)(lua_State *L, msl_vm *vm, ms_id service);
} msl_hooks;

/* The settings of a guest system: one that runs on the host's engine besides the host's own system,
 * as a simulated lab's nodes do. */
typedef struct {
    char *preload;              /* Replaces `preload` of msl_shared. */
    const char *startup_module; /* Each worker calls this module's `set_up` when it starts. */
} msl_guest_settings;

/* The state that a host and its workers share. It is freed after the last worker. */
typedef struct {
    ms_engine engine;
    uv_mutex_t lock;       /* Guards the next four fields. */
    lua_State *code_cache; /* See codec/code_cache.c. */
    size_t code_cache_bytes;
    char *path, *cpath; /* The script's package.path and package.cpath. */
    _Atomic unsigned paths_version;
    struct {
        char *name;
        lua_CFunction open;
    } *preloads; /* The C functions in the script's package.preload. */
    size_t preload_count;
    msl_module_table *modules;
    char *preload; /* The option `preload`: module names, each followed by a newline. */
    _Atomic unsigned script_state_version;
    /* Returns nullptr outside a guest system. It is installed with the first such system. */
    const msl_guest_settings *(*_Atomic find_guest_settings)(const msl_vm *vm);

    ms_config config;
    int64_t shutdown_timeout;
    uint64_t systems_started;
    bool standalone;  /* The host is a standalone interpreter, so the script owns the process. */
    bool interactive; /* The host is an interactive prompt. */
    bool leaked;      /* A stuck thread may still use this struct, so it is never freed. */
    /* Held while `system` changes, and permanently by the thread that ends the process. */
    uv_mutex_t exit_lock;
    ms_system *system;
    _Atomic bool script_in_wait;       /* The script is in ms.wait. */
    _Atomic bool stop_requested;       /* A signal or an actor has requested a shutdown. */
    _Atomic bool shutdown_started;     /* The script has started a shutdown. */
    _Atomic bool shutdown_in_progress; /* That shutdown has not ended. */
    _Atomic bool exiting;              /* A thread other than the script's is ending the process. */
    _Atomic bool exit_requested;       /* An actor has called os.exit. */
    _Atomic bool exit_delegated;       /* The thread that clears this flag must end the process. */
    int exit_code;
    void *extension_state;                /* See extension.h. */
    _Atomic size_t resident_heap_bytes;   /* The total of all workers. */
    _Atomic bool needs_builtin_allocator; /* The interpreter has rejected msl_heap_resize. */
} msl_shared;

struct msl_vm {
    msl_ffi_state ffi; /* First, so that the address of `ffi.view` is that of the VM. */
    ms_domain *domain; /* nullptr in a host whose system is not running. */
    uint64_t node;
    bool is_host, closing;
    bool has_exit_code; /* The script has called os.exit. */
    bool shutdown_timed_out;
    bool can_wrap_bytecode, can_read_prototypes, can_read_tables; /* Results of the self-tests. */
    ms_event pending_event; /* Taken from the core, and not yet dispatched. */
    msl_fiber *fiber, *free_fibers;
    lua_State *volatile running; /* The innermost coroutine of `fiber`. */
    lua_State *main;
    lua_State *finalizer_state; /* See msl_find_finalizer_state. */
    ms_msg *unpacking;          /* A message that this VM owns and is decoding. */
    bool rethrowing;            /* The traceback of the current error is already recorded. */
    unsigned free_fiber_count, future_count;
    unsigned immediate_io_count;  /* I/O calls that completed without a wait. */
    unsigned restricted_depth;    /* Active calls during which waiting is forbidden. */
    unsigned import_depth;        /* Active module loads, during which spawning is forbidden. */
    uintptr_t module_fingerprint; /* When the exports were last indexed. */
    msl_constant_set constants;
    unsigned native_load_depth; /* C modules that are being opened on the main thread. */
    unsigned script_state_version;
    bool must_reseed; /* A module has seeded math.random while it loaded. */
    unsigned paths_version;
    size_t factory_bytes; /* The estimated size of MSL_FACTORIES. */
    msl_collector collector;
    int slots[MSL_SLOT_COUNT]; /* Registry references. */
    msl_shared *shared;        /* nullptr in a host that has been closed. */
    const msl_hooks *hooks;
    ms_sim *simulator;
    char *library_prefix; /* The common prefix of the chunk names of moonstage's Lua files. */
    msl_heap heap;
    msl_preemption preemption;
    struct msl_behaviour_entry *behaviour_cache[MSL_BEHAVIOUR_CACHE_SLOTS];
    msl_string_cache strings;
    msl_fiber host_fiber;
};

/* Returns the VM of a C function that was created by msl_push_function. */
static inline msl_vm *msl_get_vm(lua_State *L) { return lua_touserdata(L, lua_upvalueindex(1)); }

/* [-0, +1] */
static inline void msl_push_slot(lua_State *L, const msl_vm *vm, msl_slot slot) {
    lua_rawgeti(L, LUA_REGISTRYINDEX, vm->slots[slot]);
}

/* [-1, +0] */
static inline void msl_set_slot(lua_State *L, const msl_vm *vm, msl_slot slot) {
    lua_rawseti(L, LUA_REGISTRYINDEX, vm->slots[slot]);
}

/* Creates a table for each slot. Those that Lua code needs become fields of the table on top. */
void msl_create_slots(lua_State *L, msl_vm *vm);

/* [-0, +1] Pushes a closure of `function` whose upvalue is `vm`. */
void msl_push_function(lua_State *L, msl_vm *vm, lua_CFunction function);
/* Adds such a closure for each of `functions` to the table on top. */
void msl_set_functions(lua_State *L, msl_vm *vm, const luaL_Reg *functions);

/* [-0, +1] Pushes `core.helpers[name]`. */
void msl_push_helper(lua_State *L, const msl_vm *vm, const char *name);
/* As lua_pcall without a message handler. The called code may not wait. */
int msl_call_restricted(lua_State *L, msl_vm *vm, int arguments, int results);

/* [-0, +1] Pushes the current actor's entry of the table in `slot`, and returns its type. */
int msl_get_for_actor(lua_State *L, msl_vm *vm, msl_slot slot);
/* [-1, +0] Sets that entry. */
void msl_set_for_actor(lua_State *L, msl_vm *vm, msl_slot slot);

/* Returns nullptr unless `vm` belongs to a guest system. */
const msl_guest_settings *msl_get_guest_settings(const msl_vm *vm);

/* Frees the messages that an interrupted decode or encode has left. The domain must still exist. */
void msl_free_pending_messages(msl_vm *vm);

#endif
