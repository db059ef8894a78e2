/* Preempting and killing a handler that exceeds its time slice.
 *
 * A permanent count hook would halve Lua's speed, so the hook is set only when the watchdog
 * interrupts the thread. The hook then yields if preemption/policy.lua finds that to be safe. */
#include "vm/preempt.h"

#include "vm/errors.h"
#include "vm/fiber.h"
#include "vm/preempt_check.h"

/* Instruction counts after which the hook runs again. The retry interval varies, so that it does
 * not keep landing on the same instruction of a loop. */
enum { LIBRARY_RETRY_COUNT = 7, MIN_RETRY_COUNT = 20, RETRY_STEP = 61, RETRY_RANGE = 499 };
/* While no other actor waits, only one interrupt in this many checks the stack, to detect stalls.
 */
enum { IDLE_CHECK_INTERVAL = 16 };
/* Checks that fail may take 1/20 of the elapsed time, and checks that succeed 4 times as much. */
enum { BUDGET_DIVISOR = 20, SUCCESS_DISCOUNT = 4 };
constexpr int64_t MAX_BUDGET = MS_MILLISECOND;

thread_local msl_vm *volatile msl_running_vm __attribute__((tls_model("initial-exec")));

static void count_hook(lua_State *L, lua_Debug *);

/* A count of 0 removes the hook. */
static void set_hook(lua_State *L, int instruction_count) {
    lua_sethook(L, count_hook, instruction_count ? LUA_MASKCOUNT : 0, instruction_count);
}

/* A hook makes LuaJIT abort the trace that it is recording, but the abort is completed only at the
 * next call or instruction. If the hook leaves the coroutine, that can be a C function on a stack
 * with no Lua frame. LuaJIT before commit b138ccfa then reads below that stack while it prepares
 * the event for `jit.attach`, and crashes. So complete the abort here, in a Lua function. */
static void finish_trace_abort(lua_State *L, msl_vm *vm) {
    if (!MSL_HAS_TRACE_COMPILER) return;
    msl_push_helper(L, vm, "finish_trace_abort");
    if (msl_call_restricted(L, vm, 0, 0)) lua_pop(L, 1);
}

static void yield_handler(lua_State *L, msl_vm *vm) {
    set_hook(L, vm->preemption.forced_instruction_count);
    finish_trace_abort(L, vm);
    ms_wait_turn(vm->domain);
    vm->fiber->suspended_depth = vm->fiber->depth;
    lua_yield(L, 0);
}

/* The library's Lua code is never preempted, because its state may be inconsistent. */
static bool is_in_library_code(const msl_vm *vm, lua_State *L) {
    lua_Debug frame;
    return !lua_getstack(L, 0, &frame) ||
           (lua_getinfo(L, "S", &frame) && msl_is_library_file(vm, frame.source));
}

static bool has_budget(msl_preemption *preemption) {
    int64_t now = (int64_t)uv_hrtime();
    preemption->budget += (now - preemption->refill_time) / BUDGET_DIVISOR;
    preemption->refill_time = now;
    if (preemption->budget > MAX_BUDGET) preemption->budget = MAX_BUDGET;
    return preemption->budget > 0;
}

/* Returns whether the handler can be preempted, and charges the check to the budget. */
static bool check_and_charge(lua_State *L, msl_vm *vm) {
    msl_preemption *preemption = &vm->preemption;
    int64_t start_time = msl_get_thread_cpu_time();
    bool can_yield = msl_can_yield(vm, L);
    if (!can_yield) ms_set_stall_reason(vm->domain, "in a callback from C, where Lua cannot yield");
    preemption->is_blocked = !can_yield || !msl_check_preemption(L, vm);
    int64_t cost = msl_get_thread_cpu_time() - start_time;
    /* Analysing new code is a one-time cost, which must not delay the checks that follow. */
    int64_t charge = cost < preemption->last_cost ? cost : preemption->last_cost;
    preemption->last_cost = cost;
    preemption->budget -= preemption->is_blocked ? charge : charge / SUCCESS_DISCOUNT;
    return !preemption->is_blocked;
}

static void count_hook(lua_State *L, lua_Debug *) {
    msl_vm *vm = msl_running_vm;
    if (!vm) return;
    msl_preemption *preemption = &vm->preemption;
    bool is_forced = preemption->forced_instruction_count;
    set_hook(L, preemption->forced_instruction_count);
    if (L != vm->running) return;
    if (is_in_library_code(vm, L)) {
        set_hook(L, LIBRARY_RETRY_COUNT);
        return;
    }
    ms_preempt_action action = ms_checkpoint(vm->domain);
    if (action == MS_PREEMPT_ABORT && !msl_can_yield(vm, L)) {
        set_hook(L, 1); /* Raises at every instruction, so that no pcall can continue. */
        finish_trace_abort(L, vm);
        luaL_error(L, "the actor was killed");
    } else if (action == MS_PREEMPT_ABORT) {
        yield_handler(L, vm);
    } else if (is_forced) {
        set_hook(L, 0); /* A count hook would slow the check's own Lua code. */
        bool can_preempt = check_and_charge(L, vm);
        set_hook(L, preemption->forced_instruction_count);
        if (can_preempt) yield_handler(L, vm);
    } else if ((action == MS_PREEMPT_YIELD || preemption->is_blocked ||
                ++preemption->interrupt_count % IDLE_CHECK_INTERVAL == 0) &&
               has_budget(preemption)) {
        if (check_and_charge(L, vm)) {
            if (action == MS_PREEMPT_YIELD) yield_handler(L, vm);
        } else if (!MSL_HAS_TRACE_COMPILER) { /* Frequent hooks would keep LuaJIT from compiling the
                                                 code. */
            unsigned offset = ++preemption->retry_count * RETRY_STEP % RETRY_RANGE;
            set_hook(L, MIN_RETRY_COUNT + (int)offset);
        }
    }
}

void msl_preemption_open(msl_vm *vm) {
    const char *setting = getenv("MOONSTAGE_PREEMPT_INSTRUCTIONS");
    int count = setting ? (int)strtol(setting, nullptr, 10) : 0;
    if (count <= 0) return;
    vm->preemption.forced_instruction_count = count;
    set_hook(vm->main, count); /* New coroutines inherit it. */
}

void msl_interrupt_vm(void *) {
    msl_vm *vm = msl_running_vm;
    lua_State *running = vm ? vm->running : nullptr;
    if (!running) return;
    lua_Hook current_hook = lua_gethook(running);
    if (current_hook && current_hook != count_hook) return; /* A debugger's hook stays. */
    /* lua_sethook walks the whole stack, which in a deep recursion takes longer than the interval
     * between signals. */
    if (!current_hook || !lua_gethookmask(running) || lua_gethookcount(running) != 1)
        set_hook(running, 1);
}
