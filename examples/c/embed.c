/* A C program that embeds Lua. It asks a Lua actor, which in turn asks an actor written in C.
 * The Lua module and the C library must be of the same version.
 *
 *   cc embed.c $(pkg-config --cflags --libs moonstage lua5.4) */
#include <lauxlib.h>
#include <lualib.h>
#include <moonstage.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char SCRIPT[] =
    "local ms = require 'moonstage'\n"
    "ms.spawn { name = 'poet', function()\n"
    "  return {\n"
    "    describe = function(squarer, n) return n .. ' squared is ' .. squarer:ask(n) end,\n"
    "  }\n"
    "end }\n"
    "return require('moonstage.core').domain()\n";

static int square(ms_domain *domain, void *, ms_reader message) {
    int64_t number;
    if (!ms_read_integer(&message, &number)) return MS_EUNHANDLED;
    ms_writer writer;
    ms_writer_init(&writer, domain);
    ms_write_integer(&writer, number * number);
    ms_reply(domain, MS_OK, ms_writer_finish(&writer));
    return MS_OK;
}

/* `user` is the script's domain, so only the thread that runs the script may use it. */
static int ask_lua_actor(ms_domain *user) {
    static const ms_behaviour behaviour = {.receive = square};
    ms_system *system = ms_domain_system(user);
    ms_id squarer, poet = ms_lookup(system, 0, "/user/poet", strlen("/user/poet"));
    int status = poet ? ms_spawn_native(user, &behaviour, nullptr, nullptr, &squarer) : MS_ENOENT;
    if (status != MS_OK) return status;

    ms_writer writer;
    ms_writer_init(&writer, user);
    ms_write_text(&writer, "describe");
    ms_write_ref(&writer, squarer);
    ms_write_integer(&writer, 12);
    ms_msg *reply;
    status = ms_ask(user, poet, ms_writer_finish(&writer), 5 * MS_SECOND, &reply);
    if (reply) {
        char text[200];
        ms_describe(system, ms_msg_reader(reply), text, sizeof text);
        printf("Lua says %s\n", text);
    }
    ms_msg_free(user, reply);
    return status;
}

int main() {
    lua_State *L = luaL_newstate();
    if (!L) return EXIT_FAILURE;
    luaL_openlibs(L);
    const char *error = nullptr;
    if (luaL_dostring(L, SCRIPT)) {
        error = lua_tostring(L, -1);
    } else {
        int status = ask_lua_actor(lua_touserdata(L, -1));
        if (status != MS_OK) error = ms_status_name(status);
    }
    if (error) fprintf(stderr, "error: %s\n", error);
    lua_close(L); /* Lets the actors finish, and ends their threads. */
    return error ? EXIT_FAILURE : EXIT_SUCCESS;
}
