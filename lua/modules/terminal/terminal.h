/* moonstage.terminal: the terminal functions of the `moonstage` command. It is a separate module so
 * that programs that only use actors do not load libedit.
 *
 * A process has one terminal and one SIGINT disposition, so the state is static and only the main
 * script's Lua state may call these functions. The exception is mst_get_width, which any thread may
 * call. */
#ifndef MOONSTAGE_TERMINAL_H
#define MOONSTAGE_TERMINAL_H

#include <lauxlib.h>
#include <locale.h>
#include <lua.h>

/* editor.c */
int mst_open_editor(lua_State *L);
int mst_redirect_output(lua_State *L);
int mst_read_line(lua_State *L);
int mst_add_history(lua_State *L);

/* interrupt.c */
int mst_catch_interrupts(lua_State *L);
int mst_call_interruptible(lua_State *L);
int mst_defer_interrupts(lua_State *L);
/* Returns true if a Ctrl-C is pending, that is, it has not raised an error, and clears it. */
bool mst_take_interrupt();

/* width.c */
int mst_get_width(lua_State *L);
/* Returns the shared UTF-8 locale, for uselocale(). The process locale is left unchanged, because
 * it affects Lua's character classes such as %a. */
locale_t mst_get_utf8_locale();

#endif
