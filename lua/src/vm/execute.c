/* Runs a shell command for os.execute. */
#include "vm/execute.h"

#include <errno.h>
#include <paths.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>

extern char **environ;

/* Returns the wait status, or -1 with errno set. */
static int run_shell(const char *command) {
    pid_t pid;
    const char *arguments[] = {"sh", "-c", command, nullptr};
    errno = posix_spawn(&pid, _PATH_BSHELL, nullptr, nullptr, (char *const *)arguments, environ);
    if (errno) return -1;
    int status;
    while (waitpid(pid, &status, 0) < 0) {
        if (errno != EINTR) return -1;
    }
    return status;
}

int msl_execute(lua_State *L, bool ignores_interrupts, bool returns_raw_status) {
    const char *command = luaL_optstring(L, 1, nullptr);
    // NOLINTNEXTLINE(bugprone-command-processor, cert-env33-c): running a shell is the purpose.
    int status = (ignores_interrupts ? system : run_shell)(command ? command : "exit 0");
    if (status != -1) errno = 0; /* Lua 5.4 takes any errno value for a failure to start. */
    if (returns_raw_status) {
        lua_pushinteger(L, command ? status : !status);
    } else if (command) {
        return luaL_execresult(L, status);
    } else {
        lua_pushboolean(L, !status);
    }
    return 1;
}
