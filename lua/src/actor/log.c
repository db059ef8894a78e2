/* `print_line` and the log. Each builds its whole line and writes it in one call, so that lines
 * from different threads do not interleave. */
#include "actor/log.h"

#include "interpreter/interpreter.h"
#include "vm/errors.h"

#include <stdio.h>

/* [-0, +1] Pushes and returns the values from `first` to the top, converted as by `print_line` and
 * joined. */
static const char *push_line(lua_State *L, int first, char separator, const char *terminator,
                             size_t *size) {
    int last = lua_gettop(L);
    for (int i = first; i <= last; i++) {
        msl_push_display_string(L, i);
        lua_replace(L, i);
    }
    luaL_Buffer line;
    luaL_buffinit(L, &line);
    for (int i = first; i <= last; i++) {
        if (i > first) luaL_addchar(&line, separator);
        lua_pushvalue(L, i);
        luaL_addvalue(&line);
    }
    luaL_addstring(&line, terminator);
    luaL_pushresult(&line);
    return lua_tolstring(L, -1, size);
}

static int print_line(lua_State *L) {
    size_t size;
    const char *line = push_line(L, 1, '\t', "\n", &size);
    fwrite(line, 1, size, stdout);
    /* The script flushes as its interpreter does. An actor's output must not wait for the script.
     */
    if (MSL_PRINT_FLUSHES || !msl_get_vm(L)->is_host) fflush(stdout);
    return 0;
}

static int log_line(lua_State *L) {
    msl_vm *vm = msl_check_system(L);
    ms_log_level level = (ms_log_level)luaL_checkinteger(L, 1);
    if (level >= MS_LOG_OFF || !ms_log_enabled(ms_domain_system(vm->domain), level)) return 0;
    size_t size;
    const char *line = push_line(L, 2, ' ', "", &size);
    ms_log(vm->domain, level, msl_is_in_finalizer(L, vm) ? 0 : ms_self(vm->domain), line, size);
    return 0;
}

static int is_level_enabled(lua_State *L) {
    ms_log_level level = (ms_log_level)luaL_checkinteger(L, 1);
    lua_pushboolean(L, ms_log_enabled(ms_domain_system(msl_check_system(L)->domain), level));
    return 1;
}

const luaL_Reg msl_log_functions[] = {{"is_log_level_enabled", is_level_enabled},
                                      {"print", print_line},
                                      {"log", log_line},
                                      {nullptr, nullptr}};
