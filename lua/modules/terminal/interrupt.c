/* SIGINT (Ctrl-C) handling. During call_interruptible the signal raises a Lua error in the main
 * script. At other times it stays pending until mst_take_interrupt is called. */
#include "terminal.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

enum { INTERRUPTS_TO_EXIT = 3, SIGNAL_EXIT_BASE = 128 };

static pthread_t script_thread;
static _Atomic(lua_State *) interruptible_state;
static atomic_int pending_count; /* Signals received but not yet handled. */

static void raise_interrupt(lua_State *L, lua_Debug *) {
    lua_sethook(L, nullptr, 0, 0);
    atomic_store(&pending_count, 0);
    lua_pushliteral(L, "interrupted");
    lua_error(L);
}

static void handle_sigint(int signal_number) {
    /* A hook may be set from a signal handler, but not from another thread. */
    if (!pthread_equal(pthread_self(), script_thread)) {
        pthread_kill(script_thread, signal_number);
        return;
    }
    int count = atomic_fetch_add(&pending_count, 1) + 1;
    lua_State *L = atomic_load(&interruptible_state);
    if (!L) return;
    if (count >= INTERRUPTS_TO_EXIT) _exit(SIGNAL_EXIT_BASE + signal_number);
    if (count == INTERRUPTS_TO_EXIT - 1) {
        static const char warning[] = "\nThis call cannot be interrupted. One more Ctrl-C quits.\n";
        if (write(STDERR_FILENO, warning, sizeof warning - 1) < 0) return;
    }
    // NOLINTNEXTLINE(bugprone-signal-handler,cert-sig30-c): Lua's manual allows it.
    lua_sethook(L, raise_interrupt, LUA_MASKCALL | LUA_MASKRET | LUA_MASKCOUNT, 1);
}

/* catch_interrupts(enabled) installs the SIGINT handler or restores the default one. The runtime
 * installs its own handler at exit only if the default one is in place. */
int mst_catch_interrupts(lua_State *L) {
    script_thread = pthread_self();
    struct sigaction action = {.sa_handler = lua_toboolean(L, 1) ? handle_sigint : SIG_DFL};
    sigaction(SIGINT, &action, nullptr);
    return 0;
}

bool mst_take_interrupt() { return atomic_exchange(&pending_count, 0) > 0; }

/* defer_interrupts() makes SIGINT stay pending for the rest of the current call_interruptible. */
int mst_defer_interrupts(lua_State *) {
    atomic_store(&interruptible_state, nullptr);
    return 0;
}

/* call_interruptible(f, message_handler, ...) is an xpcall in which SIGINT raises "interrupted". */
int mst_call_interruptible(lua_State *L) {
    luaL_checktype(L, 2, LUA_TFUNCTION);
    lua_pushvalue(L, 1);
    lua_insert(L, 3);
    lua_State *previous_state = atomic_exchange(&interruptible_state, L);
    int status = lua_pcall(L, lua_gettop(L) - 3, LUA_MULTRET, 2);
    atomic_store(&interruptible_state, previous_state);
    if (lua_gethook(L) == raise_interrupt) lua_sethook(L, nullptr, 0, 0);
    lua_pushboolean(L, status == 0);
    lua_replace(L, 2);
    return lua_gettop(L) - 1;
}
