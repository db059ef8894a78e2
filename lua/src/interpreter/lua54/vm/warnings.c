/* Lua 5.4's `warn` in worker VMs. */
#include "vm/warnings.h"

#include "vm/vm.h"

#include <stdio.h>

/* One switch for all VMs, as a plain program has one for all its coroutines. */
static _Atomic bool warnings_enabled;

static void apply_warning_control(const char *message) {
    if (!strcmp(message, "@on")) warnings_enabled = true;
    if (!strcmp(message, "@off")) warnings_enabled = false;
}

/* Lua passes the pieces of a warning one after another, and runs no code between them. */
static void write_warning(void *, const char *piece, int continues) {
    static thread_local bool in_warning, is_written;
    if (!in_warning) {
        bool is_control = !continues && *piece == '@';
        if (is_control) apply_warning_control(piece);
        is_written = warnings_enabled && !is_control;
        if (is_written) flockfile(stderr);
        if (is_written) fputs("Lua warning: ", stderr);
    }
    in_warning = continues;
    if (!is_written) return;
    fputs(piece, stderr);
    if (continues) return;
    fputc('\n', stderr);
    funlockfile(stderr);
}

/* The script's `warn`: the original, its upvalue, whose control messages also apply to actors. */
static int warn_in_script(lua_State *L) {
    if (lua_gettop(L) == 1 && lua_type(L, 1) == LUA_TSTRING)
        apply_warning_control(lua_tostring(L, 1));
    return lua_tocfunction(L, lua_upvalueindex(1))(L);
}

/* set_up_warnings(warn): returns the function to use as `warn` in this VM. */
static int set_up_warnings(lua_State *L) {
    luaL_argcheck(L, lua_iscfunction(L, 1), 1, "C function expected");
    lua_settop(L, 1);
    if (msl_get_vm(L)->is_host) {
        lua_pushcclosure(L, warn_in_script, 1);
    } else {
        lua_setwarnf(L, write_warning, nullptr);
    }
    return 1;
}

const luaL_Reg msl_warning_functions[] = {{"set_up_warnings", set_up_warnings}, {nullptr, nullptr}};
