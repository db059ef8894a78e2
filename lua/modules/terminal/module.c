/* The entry point of `moonstage.terminal`, and its functions for terminal size, keys and exec. */
#include "terminal.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

enum { MAX_WAIT_MS = 3600 * 1000 };

/* is_terminal(descriptor) returns whether the file descriptor refers to a terminal. */
static int is_terminal(lua_State *L) {
    lua_pushboolean(L, isatty((int)luaL_checkinteger(L, 1)));
    return 1;
}

/* get_size() returns the column and row counts, or nothing if they are unknown. It queries stdin,
 * because stdout is a pipe while a line is being edited. */
static int get_size(lua_State *L) {
    struct winsize window;
    if (ioctl(STDIN_FILENO, TIOCGWINSZ, &window) || !window.ws_col) return 0;
    lua_pushinteger(L, window.ws_col);
    lua_pushinteger(L, window.ws_row);
    return 2;
}

/* read_key(timeout) returns the next input byte ("\3" for Ctrl-C), or nothing after `timeout`
 * seconds. */
static int read_key(lua_State *L) {
    lua_Number milliseconds = luaL_checknumber(L, 1) * 1000;
    luaL_argcheck(L, milliseconds >= 0 && milliseconds <= MAX_WAIT_MS, 1,
                  "the timeout must be between 0 and 3600 seconds");
    struct termios cooked, raw;
    if (tcgetattr(STDIN_FILENO, &cooked)) return luaL_error(L, "stdin is not a terminal");
    raw = cooked;
    raw.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    raw.c_cc[VMIN] = 1;
    tcsetattr(STDIN_FILENO, TCSANOW, &raw);
    char byte = '\3';
    bool pressed = mst_take_interrupt();
    if (!pressed && poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, (int)milliseconds) > 0) {
        pressed = read(STDIN_FILENO, &byte, 1) >= 0; /* A closed terminal counts as Ctrl-C. */
    }
    tcsetattr(STDIN_FILENO, TCSANOW, &cooked);
    if (!pressed && !mst_take_interrupt()) return 0;
    lua_pushlstring(L, &byte, 1);
    return 1;
}

/* take_interrupt() returns whether a Ctrl-C is pending, and clears it. */
static int take_interrupt(lua_State *L) {
    lua_pushboolean(L, mst_take_interrupt());
    return 1;
}

/* exec(program, arguments...) replaces the process image. On failure it returns the error message.
 */
static int exec_program(lua_State *L) {
    int count = lua_gettop(L);
    luaL_checkstring(L, 1);
    const char **argv = lua_newuserdata(L, (size_t)(count + 1) * sizeof *argv);
    for (int i = 0; i < count; i++) argv[i] = luaL_checkstring(L, i + 1);
    argv[count] = nullptr;
    execvp(argv[0], (char *const *)argv);
    lua_pushstring(L, strerror(errno));
    return 1;
}

__attribute__((visibility("default"))) int luaopen_moonstage_terminal(lua_State *L);

int luaopen_moonstage_terminal(lua_State *L) {
    static const luaL_Reg functions[] = {{"is_terminal", is_terminal},
                                         {"get_size", get_size},
                                         {"get_width", mst_get_width},
                                         {"read_key", read_key},
                                         {"open_editor", mst_open_editor},
                                         {"redirect_output", mst_redirect_output},
                                         {"defer_interrupts", mst_defer_interrupts},
                                         {"read_line", mst_read_line},
                                         {"add_history", mst_add_history},
                                         {"catch_interrupts", mst_catch_interrupts},
                                         {"call_interruptible", mst_call_interruptible},
                                         {"take_interrupt", take_interrupt},
                                         {"exec", exec_program},
                                         {nullptr, nullptr}};
    lua_newtable(L);
    /* luaL_setfuncs is avoided, so that PUC Lua 5.1 can load this module to exec LuaJIT. */
    for (const luaL_Reg *entry = functions; entry->name; entry++) {
        lua_pushcfunction(L, entry->func);
        lua_setfield(L, -2, entry->name);
    }
    return 1;
}
