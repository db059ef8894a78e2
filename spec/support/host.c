/* A C host that opens a state, starts actors in it and closes it, repeatedly. */
#include <dirent.h>
#include <lauxlib.h>
#include <lualib.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { ROUNDS = 100, MAX_POLL_COUNT = 5000 };

/* The last message is still queued when the state closes. */
static const char SCRIPT[] = "local ms = require 'moonstage'\n"
                             "local actor = ms.spawn(function()\n"
                             "  return { say = function(text) print(text) end }\n"
                             "end)\n"
                             "actor:ask('say', 'asked')\n"
                             "actor:tell('say', 'told')\n";

/* Without a handler of the host, a socket would install one for SIGPIPE, and ms.wait for SIGTERM.
 */
static const char SERVER[] = "local ms = require 'moonstage'\n"
                             "require('moonstage.io').listen('127.0.0.1:0')\n"
                             "ms.spawn(function() ms.shutdown() end)\n"
                             "ms.wait()\n";

static volatile sig_atomic_t signals_seen;

static void count_signal(int) { signals_seen = signals_seen + 1; }

static void raise_both() {
    raise(SIGTERM);
    raise(SIGPIPE);
}

static int keeps_signal_handlers() {
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = count_signal}, nullptr);
    sigaction(SIGPIPE, &(struct sigaction){.sa_handler = count_signal}, nullptr);
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    int served = !luaL_dostring(L, SERVER);
    raise_both();
    lua_close(L);
    raise_both();
    if (!served || signals_seen != 4) fputs("a signal handler of the host was replaced\n", stderr);
    return served && signals_seen == 4;
}

/* Returns 0 if the system does not list threads. */
static int count_threads() {
    DIR *tasks = opendir("/proc/self/task");
    if (!tasks) return 0;
    int count = 0;
    for (struct dirent *entry; (entry = readdir(tasks));) count += entry->d_name[0] != '.';
    closedir(tasks);
    return count;
}

/* The kernel lists a thread for a moment after it has been joined. */
static int count_leaked_threads(int expected) {
    for (int poll_count = 0; poll_count < MAX_POLL_COUNT && count_threads() > expected;
         poll_count++) {
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, nullptr);
    }
    return count_threads() - expected;
}

int main() {
    int expected = count_threads();
#ifdef __SANITIZE_THREAD__
    expected++; /* The sanitizer starts one of its own. */
#endif
    for (int round = 0; round < ROUNDS; round++) {
        lua_State *L = luaL_newstate();
        luaL_openlibs(L);
        if (luaL_dostring(L, SCRIPT)) {
            fprintf(stderr, "round %d: %s\n", round, lua_tostring(L, -1));
            return EXIT_FAILURE;
        }
        lua_close(L);
        int leaked_count = count_leaked_threads(expected);
        if (leaked_count > 0) {
            fprintf(stderr, "round %d left %d threads\n", round, leaked_count);
            return EXIT_FAILURE;
        }
    }
    return keeps_signal_handlers() ? EXIT_SUCCESS : EXIT_FAILURE;
}
