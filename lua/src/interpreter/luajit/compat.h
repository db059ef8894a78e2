/* LuaJIT's part of interpreter/compat.h, which documents these names. */
#ifndef MSL_INTERPRETER_LUAJIT_COMPAT_H
#define MSL_INTERPRETER_LUAJIT_COMPAT_H

#define MSL_SEARCHERS_FIELD "loaders"
#define MSL_SEARCHER_SEPARATOR ""
#define MSL_HAS_FUNCTION_ENVIRONMENTS 1
#define MSL_HAS_TO_BE_CLOSED 0
#define MSL_HAS_TRACE_COMPILER 1
#define MSL_HAS_FFI 1
#define MSL_HAS_GLOBAL_HOOK 1
#define MSL_HAS_BUILTIN_ALLOCATOR 1
#define MSL_ALLOCATOR_HAS_TYPE_TAGS 0
#define MSL_HAS_EMERGENCY_COLLECTION 0
#define MSL_DUMP_OMITS_TABLE_KEYS 1
#define MSL_CALL_HOOK_HAS_VARARGS 0
#define MSL_PRINT_FLUSHES 0

#define lua_rawlen lua_objlen
#define lua_pushglobaltable(L) lua_pushvalue(L, LUA_GLOBALSINDEX)
#define lua_getuservalue lua_getfenv
#define lua_setuservalue lua_setfenv

static inline int msl_rawgeti(lua_State *L, int index, int n) {
    lua_rawgeti(L, index, n);
    return lua_type(L, -1);
}

static inline int msl_rawget(lua_State *L, int index) {
    lua_rawget(L, index);
    return lua_type(L, -1);
}

static inline void *msl_newuserdata(lua_State *L, size_t size) { return lua_newuserdata(L, size); }
static inline void msl_pushint(lua_State *L, int64_t value) { lua_pushnumber(L, (double)value); }
static inline int msl_dump(lua_State *L, lua_Writer write, void *data) {
    return lua_dump(L, write, data);
}

static inline int msl_resume(lua_State *co, lua_State *) { return lua_resume(co, 0); }

static inline bool msl_isinteger(lua_State *, int) { return false; }
static inline void msl_push_environment(lua_State *L, int function) { lua_getfenv(L, function); }
static inline void msl_set_environment(lua_State *L, int function) { lua_setfenv(L, function); }

#endif
