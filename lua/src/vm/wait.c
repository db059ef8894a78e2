/* Runs the steps of a call that waits, and blocks the host's thread between them. */
#include "vm/wait.h"

#include "vm/errors.h"
#include "vm/exit.h"
#include "vm/fiber.h"
#include "vm/suspend.h"

constexpr int64_t INTERACTIVE_POLL_INTERVAL = 100 * MS_MILLISECOND;
constexpr int64_t HOST_POLL_INTERVAL = 2 * MS_SECOND;

void msl_check_can_wait(lua_State *L, msl_vm *vm, const char *call_name) {
    if (MSL_LIKELY(vm->is_host ? !vm->restricted_depth : msl_can_yield(vm, L))) return;
    if (vm->restricted_depth && !vm->import_depth) {
        msl_raise_usage_error(
            L, vm,
            "%s: cannot wait in a supervise function, a pattern's predicate, or a __close "
            "while the actor is unwound; tell works there",
            call_name);
    }
    msl_raise_usage_error(
        L, vm,
        "%s: cannot wait here, because Lua cannot yield inside require, or in a callback of a "
        "C function such as gsub or sort; tell works there",
        call_name);
}

int msl_return_nothing(lua_State *, msl_vm *) { return 0; }

MSL_INLINE int msl_continue_with(lua_State *L, msl_vm *vm, int status,
                                 msl_continuation continuation) {
    if (MSL_LIKELY(status == MS_PENDING)) {
        vm->fiber->continuation = continuation;
        return MSL_SUSPEND;
    }
    return status == MS_OK ? continuation(L, vm) : msl_throw_status(L, vm, "a wait", status, 0);
}

static int do_nothing(lua_State *) { return 0; }

static bool accept_delegated_exit(msl_shared *shared) {
    return atomic_load(&shared->exit_delegated) && atomic_exchange(&shared->exit_delegated, false);
}

/* Blocks until the wait ends. At each poll it calls an empty function, so that the hook that the
 * interpreter sets on Ctrl-C can raise its error. */
static MSL_NOINLINE void block_host(lua_State *L, msl_vm *vm) {
    msl_shared *shared = vm->shared;
    for (;;) {
        int status = ms_block(vm->domain, vm->simulator         ? MS_FOREVER
                                          : shared->interactive ? INTERACTIVE_POLL_INTERVAL
                                                                : HOST_POLL_INTERVAL);
        if (accept_delegated_exit(shared)) {
            ms_wait_cancel(vm->domain);
            msl_exit_from_script(L, vm);
        }
        msl_park_if_exiting(vm);
        if (status == MS_OK) return;
        lua_pushcfunction(L, do_nothing);
        bool interrupted = msl_call_restricted(L, vm, 0, 0);
        if (atomic_load(&shared->stop_requested) && !atomic_load(&shared->shutdown_started)) {
            if (atomic_load(&shared->script_in_wait)) {
                ms_wait_cancel(vm->domain);
                return;
            }
            /* An actor has requested the shutdown. The wait continues, as the stopping actors may
             * still end it. */
            ms_shutdown(ms_domain_system(vm->domain), vm->domain, shared->shutdown_timeout);
        }
        if (!interrupted && status == MS_PENDING) continue;
        ms_wait_cancel(vm->domain);
        if (interrupted) {
            atomic_store(&shared->script_in_wait, false); /* A prompt continues after ms.wait. */
            lua_error(L);
        }
        msl_throw_new(
            L, vm, MS_EDEADLOCK,
            "the script waits without a timeout, and no actor or timer is left to wake it");
    }
}

MSL_INLINE int msl_run_continuation(lua_State *L, msl_vm *vm) {
    msl_continuation continuation = vm->fiber->continuation;
    vm->fiber->continuation = nullptr;
    return continuation ? continuation(L, vm) : 0;
}

MSL_INLINE int msl_complete_call(lua_State *L, msl_vm *vm, int results) {
    while (MSL_UNLIKELY(results == MSL_SUSPEND && vm->is_host)) {
        block_host(L, vm);
        results = msl_run_continuation(L, vm);
    }
    if (results == MSL_SUSPEND) vm->fiber->suspended_depth = vm->fiber->depth;
    return msl_return_or_suspend(L, vm, results);
}

/* continue(subject) runs the next step on LuaJIT. `subject` is the first argument of the call that
 * waited. */
static int continue_wait(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "continue");
    return msl_complete_call(L, vm, msl_run_continuation(L, vm));
}

static int sleep_for(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "ms.sleep");
    int64_t duration = msl_check_duration(L, vm, 1, "ms.sleep");
    msl_check_can_wait(L, vm, "ms.sleep");
    int64_t now = ms_now(ms_domain_system(vm->domain));
    int status =
        duration || vm->is_host
            ? ms_wait_until(vm->domain, duration == MS_FOREVER ? MS_FOREVER : now + duration)
            : ms_wait_turn(vm->domain);
    return msl_complete_call(L, vm, msl_continue_with(L, vm, status, msl_return_nothing));
}

/* A script that blocks in other ways, as in a lab, calls this so that a signal still runs its stop
 * hooks. */
static int check_exit_request(lua_State *L) {
    msl_vm *vm = msl_get_vm(L);
    if (vm->is_host && vm->shared && accept_delegated_exit(vm->shared)) msl_exit_from_script(L, vm);
    msl_park_if_exiting(vm);
    return 0;
}

const luaL_Reg msl_wait_functions[] = {{"continue", continue_wait},
                                       {"sleep", sleep_for},
                                       {"check_exit_request", check_exit_request},
                                       {nullptr, nullptr}};
