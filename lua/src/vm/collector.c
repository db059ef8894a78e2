/* Lua paces its collector by allocation, so a VM that allocates little keeps its garbage. Three
 * more things start a collection, and each ends by trimming the heap:
 * - a timer, after actors have run on a large heap. That collection is incremental, and its
 *   interval doubles for as long as it releases little;
 * - a time slice that has grown the heap by a large part of its limit;
 * - another VM that has reached max_heap_bytes, and waits. */
#include "vm/collector.h"

#include "interpreter/interpreter.h"
#include "vm/vm.h"

#include <stdio.h>

/* A small heap is collected less often than Lua's default, because marking the libraries is most of
 * the cost. */
enum {
    SMALL_HEAP_PAUSE = 400,
    LARGE_HEAP_PAUSE = 200,
    NEAR_LIMIT_PAUSE = 125,
    LARGE_HEAP_BYTES = 2 << 20
};
enum { FAILURE_ALLOWANCE_BYTES = 4 << 20, BURST_DIVISOR = 8, MAX_DUMMY_KEYS = 64 };
enum { MAX_IDLE_FACTORY_BYTES = 256 * 1024 };
/* The interval stops doubling at the greater of MAX_INTERVAL and this multiple of the duration. */
enum { INTERVAL_PER_DURATION = 200, MAX_DOUBLINGS = 12 };
constexpr int64_t MIN_INTERVAL = MS_SECOND / 2;
constexpr int64_t MAX_INTERVAL = 8 * MS_SECOND;
constexpr int64_t STEP_DURATION = MS_MILLISECOND / 2;
constexpr int64_t RECLAIM_TIMEOUT = 5 * MS_SECOND;

typedef enum { COLLECT_FULLY, COLLECT_STEP, SHRINK_TABLES } collector_operation;

static int64_t get_time(const msl_vm *vm) { return ms_now(ms_domain_system(vm->domain)); }

/* Whether an actor has run since the last collection began. */
static bool is_dirty(const msl_vm *vm) {
    return ms_get_turn_count(vm->domain) != vm->collector.collected_turn_count;
}

static size_t get_lowest_limit(const msl_heap *heap) {
    return heap->limit < heap->total_limit ? heap->limit : heap->total_limit;
}

/* The allocator calls this too, as one handler may make a small heap large. LUA_GCSETPAUSE only
 * stores a number, so that is safe. LuaJIT does not collect when an allocation fails, so near a
 * limit it must leave less garbage. */
static void update_pause(msl_heap *heap) {
    msl_vm *vm = heap->owner;
    int pause = heap->in_use < LARGE_HEAP_BYTES ? SMALL_HEAP_PAUSE : LARGE_HEAP_PAUSE;
    if (!MSL_HAS_EMERGENCY_COLLECTION && heap->in_use > get_lowest_limit(heap) / 4)
        pause = NEAR_LIMIT_PAUSE;
    if (pause == vm->collector.pause || !vm->main || vm->closing) return;
    if (lua_gc(vm->main, LUA_GCSETPAUSE, pause) >= 0) vm->collector.pause = pause;
}

static bool wait_for_memory(msl_heap *heap, bool is_first_attempt) {
    msl_vm *vm = heap->owner;
    if (is_first_attempt) {
        ms_request_reclaim(vm->domain);
        vm->collector.wait_deadline = get_time(vm) + RECLAIM_TIMEOUT;
    }
    if (!ms_is_reclaim_pending(vm->domain) || get_time(vm) > vm->collector.wait_deadline)
        return false;
    uv_sleep(1);
    return true;
}

/* LuaJIT rejects a custom allocator if it is built without GC64, or if the addresses exceed 47 bits
 * as on arm64. Its own allocator is then used, through the limits. */
static lua_State *open_with_builtin_allocator(msl_heap *heap) {
    lua_State *L = luaL_newstate();
    if (!L) return nullptr;
    void *context;
    lua_Alloc allocator = lua_getallocf(L, &context);
    size_t in_use = (size_t)lua_gc(L, LUA_GCCOUNT, 0) * 1024 + (size_t)lua_gc(L, LUA_GCCOUNTB, 0);
    msl_heap_set_delegate(heap, allocator, context, in_use);
    lua_setallocf(L, msl_heap_forward, heap);
    return L;
}

lua_State *msl_open_state(msl_vm *vm) {
    const ms_config *config = ms_system_config(ms_domain_system(vm->domain));
    vm->heap = (msl_heap){.limit = config->max_vm_bytes,
                          .total_limit = config->max_heap_bytes,
                          .total_resident = &vm->shared->resident_heap_bytes,
                          .wait_for_memory = wait_for_memory,
                          .on_growth = update_pause,
                          .owner = vm,
                          .has_type_tags = MSL_ALLOCATOR_HAS_TYPE_TAGS};
    /* The result is cached, because LuaJIT without GC64 prints a line each time that it rejects an
     * allocator. */
    bool uses_builtin = atomic_load(&vm->shared->needs_builtin_allocator);
    vm->main = uses_builtin ? nullptr : lua_newstate(msl_heap_resize, &vm->heap);
    if (MSL_HAS_BUILTIN_ALLOCATOR && !vm->main && !vm->heap.exceeded_limit) {
        msl_heap_trim(&vm->heap);
        vm->main = open_with_builtin_allocator(&vm->heap);
        if (vm->main) atomic_store(&vm->shared->needs_builtin_allocator, true);
    }
    if (!vm->main) msl_log_open_failure(vm, "not enough memory");
    return vm->main;
}

void msl_log_open_failure(msl_vm *vm, const char *cause) {
    const char *limit = vm->heap.exceeded_limit;
    char *text;
    int size =
        asprintf(&text, "cannot start a VM: %s%s%s", cause, limit ? ": " : "", limit ? limit : "");
    if (size < 0) return;
    ms_log(vm->domain, MS_LOG_ERROR, 0, text, (size_t)size);
    free(text);
}

void msl_close_state(msl_vm *vm) {
    /* LuaJIT unmaps its own allocator's memory only if that allocator is installed. */
    if (vm->heap.delegate) lua_setallocf(vm->main, vm->heap.delegate, vm->heap.delegate_context);
    if (vm->main) lua_close(vm->main);
    msl_heap_destroy(&vm->heap);
}

/* Returns true if a cycle has ended. */
static bool collect_step(lua_State *L, const msl_vm *vm) {
    if (msl_collect_if_generational(L)) return true;
    for (int64_t deadline = get_time(vm) + STEP_DURATION; get_time(vm) < deadline;) {
        if (lua_gc(L, LUA_GCSTEP, 0)) return true;
    }
    return false;
}

/* Lua shrinks an array only in a rehash, which a new key causes once the hash part is full. */
static void shrink_array(lua_State *L, const msl_vm *vm, msl_slot slot) {
    msl_push_slot(L, vm, slot);
    int key_count = 0;
    for (size_t in_use = vm->heap.in_use;
         vm->heap.in_use == in_use && key_count < MAX_DUMMY_KEYS;) {
        lua_pushboolean(L, false);
        lua_rawseti(L, -2, -++key_count);
    }
    for (; key_count; key_count--) {
        lua_pushnil(L);
        lua_rawseti(L, -2, -key_count);
    }
    lua_pop(L, 1);
}

/* Replaces the table in `slot` by a copy, whose hash part has no unused entries. */
static void shrink_hash(lua_State *L, const msl_vm *vm, msl_slot slot) {
    lua_newtable(L);
    msl_push_slot(L, vm, slot);
    if (lua_getmetatable(L, -1)) lua_setmetatable(L, -3);
    for (lua_pushnil(L); lua_next(L, -2);) {
        lua_pushvalue(L, -2);
        lua_insert(L, -2);
        lua_rawset(L, -5);
    }
    lua_pop(L, 1);
    msl_set_slot(L, vm, slot);
}

/* These tables keep the size that they needed for the peak number of actors, refs or functions. */
static void shrink_tables(lua_State *L, msl_vm *vm) {
    static const msl_slot arrays[] = {MSL_HANDLER_TABLES, MSL_STATES, MSL_STOP_HOOKS,
                                      MSL_STRATEGIES};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++) shrink_array(L, vm, arrays[i]);
    if (vm->factory_bytes > MAX_IDLE_FACTORY_BYTES) vm->hooks->clear_factories(L, vm);
    shrink_hash(L, vm, MSL_PROTOTYPES);
    shrink_hash(L, vm, MSL_FUNCTION_INFO);
    if (!MSL_HAS_FFI) shrink_hash(L, vm, MSL_REFS); /* LuaJIT's fast path holds this table. */
}

/* Takes the VM and an operation, and returns whether a cycle has ended. */
int msl_collect_protected(lua_State *L) {
    msl_vm *vm = lua_touserdata(L, 1);
    collector_operation requested = (collector_operation)lua_tointeger(L, 2);
    if (requested == COLLECT_FULLY) lua_gc(L, LUA_GCCOLLECT, 0);
    if (requested == SHRINK_TABLES) shrink_tables(L, vm);
    lua_pushboolean(L, requested != COLLECT_STEP || collect_step(L, vm));
    return 1;
}

static bool run_operation(msl_vm *vm, collector_operation requested) {
    lua_State *L = vm->main;
    lua_pushvalue(L, MSL_MAIN_COLLECT);
    lua_pushlightuserdata(L, vm);
    lua_pushinteger(L, requested);
    /* On LuaJIT a finalizer's error interrupts the collection. */
    bool has_ended = !msl_call_restricted(L, vm, 2, 1) && lua_toboolean(L, -1);
    lua_pop(L, 1);
    return has_ended;
}

static void trim_heap(msl_vm *vm) {
    msl_heap_trim(&vm->heap);
    vm->collector.in_use_after_slice = vm->heap.in_use;
    ms_report_memory(vm->domain, vm->heap.in_use);
}

static void collect_fully(msl_vm *vm) {
    run_operation(vm, COLLECT_FULLY);
    trim_heap(vm);
}

void msl_raise_heap_limit(msl_vm *vm) {
    if (vm->heap.exceeded_limit) vm->heap.granted = vm->heap.resident + FAILURE_ALLOWANCE_BYTES;
}

void msl_restore_heap_limit(msl_vm *vm) {
    if (MSL_LIKELY(!vm->heap.exceeded_limit)) return;
    msl_raise_heap_limit(vm);
    collect_fully(vm);
    vm->heap.granted = 0;
    vm->heap.exceeded_limit = nullptr;
}

static void schedule_collection(msl_vm *vm) {
    msl_collector *collector = &vm->collector;
    int64_t interval = MIN_INTERVAL << collector->unproductive_count;
    int64_t max_interval = collector->duration * INTERVAL_PER_DURATION;
    if (max_interval < MAX_INTERVAL) max_interval = MAX_INTERVAL;
    if (interval > max_interval) interval = max_interval;
    collector->is_scheduled = true;
    collector->resident_before = vm->heap.resident;
    collector->due_time = get_time(vm) + interval;
    ms_schedule_maintenance(vm->domain, interval);
}

static MSL_NOINLINE void end_slice_of_large_heap(msl_vm *vm) {
    msl_collector *collector = &vm->collector;
    msl_heap *heap = &vm->heap;
    size_t limit = get_lowest_limit(heap);
    if (heap->in_use > collector->in_use_after_slice + limit / BURST_DIVISOR) collect_fully(vm);
    collector->in_use_after_slice = heap->in_use;
    update_pause(heap);
    if (collector->unproductive_count && heap->resident > 2 * collector->resident_after) {
        collector->unproductive_count = 0;
        collector->is_scheduled = collector->cycle_number;
    }
    if (!collector->is_scheduled && is_dirty(vm)) schedule_collection(vm);
}

void msl_collector_end_slice(msl_vm *vm) {
    if (MSL_UNLIKELY(vm->heap.resident > LARGE_HEAP_BYTES ||
                     vm->collector.pause != SMALL_HEAP_PAUSE))
        end_slice_of_large_heap(vm);
}

/* Returns false if the background collection is not to begin now. */
static bool begin_collection(msl_vm *vm) {
    msl_collector *collector = &vm->collector;
    if (!collector->is_scheduled) return false;
    int64_t delay = collector->due_time - get_time(vm);
    if (delay > 0) {
        ms_schedule_maintenance(vm->domain, delay);
        return false;
    }
    /* A heap that still grows is being collected by Lua, and would soon use its pages again. */
    if (vm->heap.resident > collector->resident_before + collector->resident_before / 8) {
        schedule_collection(vm);
        return false;
    }
    collector->is_scheduled =
        vm->heap.resident > LARGE_HEAP_BYTES && lua_gc(vm->main, LUA_GCISRUNNING, 0);
    if (!collector->is_scheduled) return false;
    collector->resident_before = vm->heap.resident;
    collector->collected_turn_count = ms_get_turn_count(vm->domain);
    collector->duration = 0;
    collector->cycle_number = 1;
    collector->in_use_before_cycle = vm->heap.in_use;
    vm->hooks->clear_behaviour_cache(vm->main, vm);
    return true;
}

/* Returns true if another cycle follows. The first may have begun before the garbage became
 * unreachable. Later ones free finalized objects, and each halves the string table. */
static bool end_cycle(msl_vm *vm) {
    msl_collector *collector = &vm->collector;
    size_t before = collector->in_use_before_cycle;
    bool has_freed_much = vm->heap.in_use < before - before / 8;
    bool shrinks_tables = collector->cycle_number == 2;
    if (shrinks_tables) run_operation(vm, SHRINK_TABLES);
    collector->in_use_before_cycle = vm->heap.in_use;
    return collector->cycle_number++ <= 2 || has_freed_much;
}

static void end_collection(msl_vm *vm) {
    msl_collector *collector = &vm->collector;
    trim_heap(vm);
    collector->resident_after = vm->heap.resident;
    if (collector->resident_after < collector->resident_before / 4 * 3) {
        collector->unproductive_count = 0;
    } else if (collector->unproductive_count < MAX_DOUBLINGS) {
        collector->unproductive_count++;
    }
    collector->cycle_number = 0;
    collector->is_scheduled = false;
    if (is_dirty(vm)) schedule_collection(vm);
}

bool msl_run_maintenance(void *state, bool is_urgent) {
    msl_vm *vm = state;
    msl_collector *collector = &vm->collector;
    if (is_urgent) {
        if (is_dirty(vm) || collector->cycle_number) collect_fully(vm);
        collector->collected_turn_count = ms_get_turn_count(vm->domain);
        return false;
    }
    if (atomic_load(&vm->shared->shutdown_started)) return false;
    if (!collector->cycle_number && !begin_collection(vm)) return false;
    int64_t start_time = get_time(vm);
    bool continues = !run_operation(vm, COLLECT_STEP) || end_cycle(vm);
    collector->duration += get_time(vm) - start_time;
    if (!continues) end_collection(vm);
    return continues;
}
