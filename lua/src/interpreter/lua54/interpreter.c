/* The operations of interpreter.h for Lua 5.4. */
#include "interpreter/interpreter.h"

#include <assert.h>
#include <stddef.h>
#include <string.h>

const char *msl_get_runtime_name(lua_State *) { return "Lua 5.4"; }

intptr_t msl_read_prototype_address(lua_State *L, int function) {
    enum { PROTOTYPE_OFFSET = 24 };
    intptr_t address;
    memcpy(&address, (const char *)lua_topointer(L, function) + PROTOTYPE_OFFSET, sizeof address);
    return address;
}

/* Before 5.4.8, closing a thread leaves the message handler of an unwound xpcall installed. A
 * __close that raises then calls whatever has overwritten its stack slot. No API function clears
 * the field, so this writes it: in those releases it follows `hook`, which is checked first. */
static void clear_message_handler([[maybe_unused]] lua_State *co) {
#if LUA_VERSION_RELEASE_NUM < 50408
    enum { HOOK_WORD = 20 };
    if (sizeof(void *) != 8) return;
    lua_Hook hook = lua_gethook(co), marker = (lua_Hook)(void (*)())clear_message_handler;
    int mask = lua_gethookmask(co), count = lua_gethookcount(co);
    unsigned char *field = (unsigned char *)co + HOOK_WORD * sizeof(void *);
    lua_sethook(co, marker, LUA_MASKCOUNT, 1);
    if (!memcmp(field, (const void *)&marker, sizeof marker))
        memset(field + sizeof marker, 0, sizeof(ptrdiff_t));
    lua_sethook(co, hook, mask, count);
#endif
}

int msl_close_thread(lua_State *co, [[maybe_unused]] lua_State *from) {
    clear_message_handler(co);
#if LUA_VERSION_RELEASE_NUM >= 50406
    return lua_closethread(co, from);
#elif LUA_VERSION_RELEASE_NUM == 50405
    return lua_resetthread(co, from);
#else
    return lua_resetthread(co);
#endif
}

/* The first members of CallInfo in every 5.4 release. The base of the list is not a frame. */
typedef struct {
    void *function, *top;
    struct CallInfo *previous;
} call_info;

static struct CallInfo *get_previous(const struct CallInfo *call) {
    call_info head;
    memcpy(&head, call, sizeof head);
    return head.previous;
}

/* Takes constant time, whereas lua_getstack takes time in proportion to `level`. */
bool msl_get_next_frame(lua_State *co, int level, lua_Debug *frame) {
    if (!level) return lua_getstack(co, 0, frame);
    frame->i_ci = get_previous(frame->i_ci);
    [[maybe_unused]] lua_Debug expected;
    assert(level > 1 || !lua_getstack(co, 1, &expected) || expected.i_ci == frame->i_ci);
    return get_previous(frame->i_ci);
}

bool msl_has_more_frames(lua_State *, int) { return false; }

bool msl_push_frame_function(lua_State *co, lua_Debug *frame) {
    lua_getinfo(co, "flt", frame);
    return frame->istailcall;
}

/* Only a change of mode reports the mode. Entering generational mode again is a full collection. */
bool msl_collect_if_generational(lua_State *L) {
    if (lua_gc(L, LUA_GCINC, 0, 0, 0) != LUA_GCGEN) return false;
    lua_gc(L, LUA_GCGEN, 0, 0);
    return true;
}

void msl_push_display_string(lua_State *L, int index) { luaL_tolstring(L, index, nullptr); }

void msl_find_finalizer_state(lua_State *, lua_State **) {}

/* Lua 5.4 limits the number of nested C calls itself. */
void msl_limit_c_stack(lua_State *) {}
void msl_record_c_stack_base() {}
