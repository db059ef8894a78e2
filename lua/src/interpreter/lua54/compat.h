/* Lua 5.4's part of interpreter/compat.h, which documents these names. */
#ifndef MSL_INTERPRETER_LUA54_COMPAT_H
#define MSL_INTERPRETER_LUA54_COMPAT_H

#if LUA_VERSION_RELEASE_NUM < 50404
/* Earlier releases do not report that a finalizer is running; see msl_is_in_finalizer. */
#error "moonstage needs Lua 5.4.4 or later"
#endif

#define MSL_SEARCHERS_FIELD "searchers"
#define MSL_SEARCHER_SEPARATOR "\n\t"
#define MSL_HAS_FUNCTION_ENVIRONMENTS 0
#define MSL_HAS_TO_BE_CLOSED 1
#define MSL_HAS_TRACE_COMPILER 0
#define MSL_HAS_FFI 0
#define MSL_HAS_GLOBAL_HOOK 0
#define MSL_HAS_BUILTIN_ALLOCATOR 0
#define MSL_ALLOCATOR_HAS_TYPE_TAGS 1
#define MSL_HAS_EMERGENCY_COLLECTION 1
#define MSL_DUMP_OMITS_TABLE_KEYS 0
#define MSL_CALL_HOOK_HAS_VARARGS 1
#define MSL_PRINT_FLUSHES 1

static inline int msl_rawgeti(lua_State *L, int index, int n) { return lua_rawgeti(L, index, n); }
static inline int msl_rawget(lua_State *L, int index) { return lua_rawget(L, index); }
static inline void *msl_newuserdata(lua_State *L, size_t size) {
    return lua_newuserdatauv(L, size, 0);
}
static inline void msl_pushint(lua_State *L, int64_t value) { lua_pushinteger(L, value); }
static inline int msl_dump(lua_State *L, lua_Writer write, void *data) {
    return lua_dump(L, write, data, 0);
}

static inline int msl_resume(lua_State *co, lua_State *from) {
    int results;
    return lua_resume(co, from, 0, &results);
}

static inline bool msl_isinteger(lua_State *L, int index) { return lua_isinteger(L, index); }

static inline void msl_push_environment(lua_State *L, int function) {
    if (!lua_getupvalue(L, function, 1)) lua_pushnil(L);
}

static inline void msl_set_environment(lua_State *L, int function) {
    if (!lua_setupvalue(L, function, 1)) lua_pop(L, 1);
}

#endif
