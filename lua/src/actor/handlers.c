/* Finds the handler for a message. */
#include "actor/handlers.h"

#include "codec/decode.h"
#include "vm/errors.h"
#include "vm/userdata.h"

void msl_set_state(lua_State *L, msl_vm *vm) {
    ms_get_actor_data(vm->domain)->flag = !lua_isnil(L, -1);
    msl_set_for_actor(L, vm, MSL_STATES);
}

/* A table that only maps tags to functions is used as a handler table without compilation. */
static bool is_plain_handler_table(lua_State *L, int index) {
    int top = lua_gettop(L);
    bool plain = lua_istable(L, index) && !lua_getmetatable(L, index);
    for (lua_pushnil(L); plain && lua_next(L, index); lua_pop(L, 1)) {
        plain = lua_type(L, -2) == LUA_TSTRING && lua_type(L, -1) == LUA_TFUNCTION;
    }
    lua_settop(L, top);
    return plain;
}

void msl_push_handler_table(lua_State *L, msl_vm *vm, int index, const char *call_name) {
    if (msl_test_userdata(L, vm, index, MSL_FROZEN_META)) {
        lua_getuservalue(L, index);
    } else if (is_plain_handler_table(L, index)) {
        lua_pushvalue(L, index);
    } else {
        msl_push_helper(L, vm, "compile");
        lua_pushstring(L, call_name);
        lua_pushvalue(L, index);
        lua_call(L, 2, 1);
    }
}

static MSL_INLINE int push_state(lua_State *L, const msl_vm *vm, int states) {
    if (!states || !ms_get_actor_data(vm->domain)->flag) return 0;
    lua_rawgeti(L, states, (int)ms_get_actor_data(vm->domain)->index);
    return 1;
}

/* As msl_push_handler, through the table's selector. The selector returns a handler, and whether
 * that takes the tag as an argument. */
static MSL_NOINLINE int push_selected_handler(lua_State *L, msl_vm *vm, int handlers, int states,
                                              const ms_msg *msg) {
    int base = lua_gettop(L);
    bool has_cases = msl_rawgeti(L, handlers, MSL_HANDLERS_CASES) == LUA_TTABLE;
    if (!has_cases) {
        lua_settop(L, base);
        return -1;
    }
    int has_state = push_state(L, vm, states), first = base + 2 + has_state;
    int count = msl_unpack(L, vm, ms_msg_reader(msg));
    luaL_checkstack(L, count + 4, "too many values");
    lua_pushboolean(L, false);
    if (msl_rawget(L, handlers) == LUA_TNIL) {
        lua_pop(L, 1);
        msl_push_helper(L, vm, "selector");
        lua_pushvalue(L, handlers);
        lua_call(L, 1, 1);
    }
    for (int i = 0; i < count; i++) lua_pushvalue(L, first + i);
    if (msl_call_restricted(L, vm, count, 2)) lua_error(L);
    bool found = lua_toboolean(L, -2), drops_tag = count && !lua_toboolean(L, -1);
    lua_pop(L, 1);
    lua_replace(L, base + 1);
    if (!found) {
        lua_settop(L, base);
        return -1;
    }
    if (drops_tag) lua_remove(L, first);
    return has_state + count - drops_tag;
}

MSL_INLINE int msl_push_handler(lua_State *L, msl_vm *vm, int handlers, int states,
                                const ms_msg *msg) {
    ms_reader values = ms_msg_reader(msg);
    ms_value tag;
    if (MSL_LIKELY(ms_read(&values, &tag) && tag.type == MS_STRING)) {
        msl_push_cached_string(L, &vm->strings, tag.as.string.data, tag.as.string.size);
        if (MSL_LIKELY(msl_rawget(L, handlers) != LUA_TNIL)) {
            int has_state = push_state(L, vm, states);
            return has_state + msl_unpack(L, vm, values);
        }
        lua_pop(L, 1);
    }
    return push_selected_handler(L, vm, handlers, states, msg);
}

static int replace_handlers(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "ms.become");
    if (vm->is_host)
        return msl_raise_usage_error(L, vm,
                                     "ms.become: the script has no handlers; use ms.receive");
    bool has_state = lua_gettop(L) > 1;
    lua_settop(L, 2);
    msl_push_handler_table(L, vm, 1, "ms.become");
    msl_set_for_actor(L, vm, MSL_HANDLER_TABLES);
    if (has_state) msl_set_state(L, vm);
    return 0;
}

const luaL_Reg msl_handler_functions[] = {{"become", replace_handlers}, {nullptr, nullptr}};
