/* Ends the process on os.exit or a signal.
 *
 * Signal handlers belong to the whole process, so their state is static. At most one host owns them
 * at a time, and it handles only the signals that have no other handler. */
#include "vm/exit.h"

#include "moonstage/io_engine.h"
#include "vm/execute.h"
#include "vm/fiber.h"
#include "vm/fork.h"
#include "vm/host.h"
#include "vm/wait.h"

#include <dlfcn.h>
#include <signal.h>
#include <unistd.h>

static const int SIGNALS[] = {SIGINT, SIGTERM};
enum { SIGNAL_COUNT = 2, SIGNAL_EXIT_BASE = 128, DELEGATION_TIMEOUT_MS = 250 };
/* timeout(1) and other wrappers signal the process and then its group, which is one request. */
static constexpr uint64_t DUPLICATE_SIGNAL_WINDOW_NS = 200'000'000;

static struct {
    _Atomic(msl_shared *) owner;
    uv_sem_t raised;
    uv_thread_t thread;
    _Atomic int number;
    _Atomic uint64_t first_signal_time; /* 0 until there has been a signal. */
    _Atomic bool releasing;
} signals;

void msl_exit_from_script(lua_State *L, msl_vm *vm) {
    int code = vm->shared->exit_code;
    bool in_time = msl_host_shutdown(L, vm, vm->shared->shutdown_timeout);
    exit(in_time || code ? code : EXIT_FAILURE);
}

/* Called with `exit_lock` held, from a thread other than the script's. If the script is in a wait
 * within DELEGATION_TIMEOUT_MS, it ends the process itself, so that its stop hooks run. Otherwise
 * this function does not return. */
static void end_process(msl_shared *shared, int code) {
    shared->exit_code = code;
    atomic_store(&shared->exit_delegated, true);
    if (shared->system) ms_unblock(shared->system);
    for (int waited_ms = 0;
         waited_ms < DELEGATION_TIMEOUT_MS && atomic_load(&shared->exit_delegated); waited_ms++)
        uv_sleep(1);
    if (!atomic_exchange(&shared->exit_delegated, false)) return;
    atomic_store(&shared->exiting, true);
    if (shared->system) {
        ms_system_seal(shared->system);
        if (ms_shutdown(shared->system, nullptr, shared->shutdown_timeout) != MS_OK && !code)
            code = EXIT_FAILURE;
    }
    exit(code);
}

void msl_park_if_exiting(const msl_vm *vm) {
    if (!vm->is_host || !vm->shared) return;
    while (atomic_load(&vm->shared->exiting)) pause();
}

static void on_signal(int number) {
    uint64_t first_signal_time = 0, now = uv_hrtime();
    if (!atomic_compare_exchange_strong(&signals.first_signal_time, &first_signal_time, now)) {
        if (now > first_signal_time + DUPLICATE_SIGNAL_WINDOW_NS)
            _exit(SIGNAL_EXIT_BASE + number); /* A second request exits immediately. */
        return;
    }
    atomic_store(&signals.number, number);
    uv_sem_post(&signals.raised);
}

static bool is_handled(int number) {
    struct sigaction current;
    sigaction(number, nullptr, &current);
    return current.sa_handler == on_signal;
}

static void await_signal(void *context) {
    msl_shared *shared = context;
    uv_sem_wait(&signals.raised);
    if (atomic_load(&signals.releasing)) return;
    uv_mutex_lock(&shared->exit_lock);
    /* During ms.wait or a shutdown, the script's thread completes the exit. */
    if (!atomic_load(&shared->script_in_wait) && !atomic_load(&shared->shutdown_in_progress)) {
        end_process(shared, SIGNAL_EXIT_BASE + atomic_load(&signals.number));
    } else if (shared->system) {
        atomic_store(&shared->stop_requested, true);
        ms_shutdown_set_deadline(shared->system, shared->shutdown_timeout);
        ms_unblock(shared->system);
    }
    uv_mutex_unlock(&shared->exit_lock);
}

/* The shutdown is needed if the script calls the original os.exit. */
static void shut_down_at_exit() {
    msl_shared *shared = atomic_load(&signals.owner);
    if (!shared || !shared->system) return;
    if (!atomic_load(&shared->shutdown_started) && !atomic_load(&shared->exiting))
        ms_shutdown(shared->system, nullptr, shared->shutdown_timeout);
    ms_io_close_connections(shared->system);
}

static void restore_default_handlers() {
    for (int i = 0; i < SIGNAL_COUNT; i++) {
        if (is_handled(SIGNALS[i])) signal(SIGNALS[i], SIG_DFL);
    }
}

/* A forked child has neither the signal thread nor a system to shut down. */
static void release_signals_after_fork() {
    restore_default_handlers();
    atomic_store(&signals.owner, nullptr);
}

static void register_fork_handler() {
    pthread_atfork(nullptr, nullptr, release_signals_after_fork);
}

static void register_at_exit() { atexit(shut_down_at_exit); }

/* The standalone interpreter handles SIGINT while a chunk runs, and that handler is replaced. At an
 * interactive prompt it stays, so that Ctrl-C interrupts the line and not the session. */
static bool can_replace_handler(const msl_shared *shared, int number,
                                const struct sigaction *current) {
    if (current->sa_handler == SIG_DFL) return true;
    Dl_info handler, interpreter;
    return number == SIGINT && shared->standalone && !shared->interactive &&
           current->sa_handler != SIG_IGN && dladdr((void *)current->sa_handler, &handler) &&
           dladdr((void *)lua_gettop, &interpreter) && handler.dli_fbase == interpreter.dli_fbase;
}

void msl_signals_claim(msl_shared *shared) {
    static uv_once_t once = UV_ONCE_INIT, fork_once = UV_ONCE_INIT;
    uv_once(&fork_once, register_fork_handler);
    msl_shared *owner = nullptr;
    if (atomic_compare_exchange_strong(&signals.owner, &owner, shared)) {
        atomic_store(&signals.first_signal_time, 0);
        atomic_store(&signals.releasing, false);
        uv_sem_init(&signals.raised, 0);
        if (uv_thread_create(&signals.thread, await_signal, shared)) {
            uv_sem_destroy(&signals.raised);
            atomic_store(&signals.owner, nullptr);
            return;
        }
        if (shared->standalone) uv_once(&once, register_at_exit);
    } else if (owner != shared) {
        return;
    }
    for (int i = 0; i < SIGNAL_COUNT; i++) {
        struct sigaction current, action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
        sigaction(SIGNALS[i], nullptr, &current);
        if (can_replace_handler(shared, SIGNALS[i], &current))
            sigaction(SIGNALS[i], &action, nullptr);
    }
}

void msl_signals_release(msl_shared *shared) {
    if (atomic_load(&signals.owner) != shared) return;
    restore_default_handlers();
    atomic_store(&signals.releasing, true);
    uv_sem_post(&signals.raised);
    uv_thread_join(&signals.thread);
    uv_sem_destroy(&signals.raised);
    atomic_store(&signals.owner, nullptr);
}

static void exit_for_actor(void *context) {
    msl_shared *shared = context;
    uv_mutex_lock(&shared->exit_lock);
    end_process(shared, shared->exit_code);
    uv_mutex_unlock(&shared->exit_lock);
}

static int check_exit_code(lua_State *L) {
    if (lua_isboolean(L, 1)) return lua_toboolean(L, 1) ? EXIT_SUCCESS : EXIT_FAILURE;
    return (int)luaL_optinteger(L, 1, EXIT_SUCCESS);
}

/* begin_exit(code). In the script, shuts down and returns the exit code. In an actor, starts a
 * thread that ends the process, and terminates the actor, because os.exit must not return. */
static int begin_exit(lua_State *L) {
    msl_vm *vm = msl_get_vm(L);
    msl_shared *shared = vm->shared;
    int code = check_exit_code(L);
    if (msl_is_forked(vm)) {
        lua_pushinteger(L, code);
        return msl_complete_call(L, vm, 1);
    }
    if (vm->is_host) {
        bool was_running = shared && !atomic_load(&shared->shutdown_started);
        if (was_running && !msl_host_shutdown(L, vm, shared->shutdown_timeout))
            vm->shutdown_timed_out = true;
        msl_park_if_exiting(vm);
        vm->has_exit_code = true;
        lua_pushinteger(L, vm->shutdown_timed_out && !code ? EXIT_FAILURE : code);
        return msl_complete_call(L, vm, 1);
    }
    if (!atomic_exchange(&shared->exit_requested, true)) {
        uv_thread_t thread;
        shared->exit_code = code;
        if (uv_thread_create(&thread, exit_for_actor, shared)) exit(code);
    }
    if (ms_self(vm->domain)) ms_exit_now(vm->domain);
    if (!msl_can_yield(vm, L)) return luaL_error(L, "the process is exiting");
    return msl_complete_call(
        L, vm, msl_continue_with(L, vm, ms_wait_turn(vm->domain), msl_return_nothing));
}

/* Replaces os.execute. A script that leaves SIGINT to the interpreter gets the standard behaviour.
 */
static int execute_command(lua_State *L) {
    return msl_execute(L, msl_get_vm(L)->is_host && !is_handled(SIGINT),
                       lua_toboolean(L, lua_upvalueindex(2)));
}

/* create_execute(returns_raw_status) returns the replacement for os.execute. */
static int create_execute(lua_State *L) {
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_pushvalue(L, 1);
    lua_pushcclosure(L, execute_command, 2);
    return 1;
}

const luaL_Reg msl_exit_functions[] = {
    {"begin_exit", begin_exit}, {"create_execute", create_execute}, {nullptr, nullptr}};
