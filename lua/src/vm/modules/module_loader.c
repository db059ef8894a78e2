/* The searcher and the loader wrapper through which `require` uses the module table. */
#include "vm/modules/module_loader.h"

#include "vm/modules/chunk_capture.h"
#include "vm/modules/module_source.h"
#include "vm/script_state.h"
#include "vm/worker_libraries.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

/* lua_getstack takes time proportional to the level. */
enum { MAX_SEARCH_DEPTH = 250 };

/* The upvalues of search_module and run_loader. The first is the VM. */
enum { UPVALUE_PACKAGE = 2, UPVALUE_LOADER, UPVALUE_LOADER_DATA, UPVALUE_CAPTURES_CHUNK };

static int run_loader(lua_State *L);
static int search_module(lua_State *L);

/* The C function that runs at `level`, or nullptr. Sets `*exists` if the stack is that deep. */
static lua_CFunction get_frame_function(lua_State *L, int level, bool *exists) {
    lua_Debug frame;
    if (!(*exists = lua_getstack(L, level, &frame))) return nullptr;
    lua_getinfo(L, "f", &frame);
    lua_CFunction function = lua_tocfunction(L, -1);
    lua_pop(L, 1);
    return function;
}

bool msl_is_loading_module(lua_State *L, const msl_vm *vm) {
    bool exists = true;
    for (int level = 1; exists && level < MAX_SEARCH_DEPTH; level++) {
        lua_CFunction function = get_frame_function(L, level, &exists);
        if (function == run_loader || function == search_module) return true;
    }
    return vm->native_load_depth;
}

/* [-1, +0] Sets the state of `name` to the value on top.
 * MSL_MODULE_STATES maps a name to false once its loader has started in this VM, and to true once
 * that has returned. For one of moonstage's own modules, it has the module in place of true. */
static void set_module_state(lua_State *L, const msl_vm *vm, const char *name) {
    msl_push_slot(L, vm, MSL_MODULE_STATES);
    lua_insert(L, -2);
    lua_setfield(L, -2, name);
    lua_pop(L, 1);
}

/* Calls a helper with `name` and the value on top, unless moonstage itself is what loads. */
static void notify_index(lua_State *L, const msl_vm *vm, const char *helper, const char *name) {
    int top = lua_gettop(L);
    msl_push_helper(L, vm, helper);
    if (lua_isfunction(L, -1) && !msl_is_library_module(name)) {
        lua_pushstring(L, name);
        lua_pushvalue(L, top);
        lua_call(L, 2, 0);
    }
    lua_settop(L, top);
}

static bool has_preload_entry(lua_State *L, const char *name) {
    int top = lua_gettop(L);
    lua_getfield(L, lua_upvalueindex(UPVALUE_PACKAGE), "preload");
    if (lua_istable(L, -1)) lua_getfield(L, -1, name);
    bool is_present = lua_isfunction(L, -1);
    lua_settop(L, top);
    return is_present;
}

/* Whether `name` is loaded at most once in a VM. The binding and live actors refer to the state of
 * moonstage's own modules, even after a test framework has removed them from `package.loaded`. */
static bool is_loaded_once(lua_State *L, const char *name) {
    return msl_is_library_module(name) && !has_preload_entry(L, name);
}

/* The loader's result is on top. */
static void finish_load(lua_State *L, msl_vm *vm, const char *name) {
    if (lua_istable(L, -1) && is_loaded_once(L, name)) {
        lua_pushvalue(L, -1);
    } else {
        lua_pushboolean(L, true);
    }
    set_module_state(L, vm, name);
    if (vm->must_reseed && !msl_is_loading_module(L, vm)) msl_update_worker(L, vm);
    if (!vm->shared) return;
    msl_module_table_confirm(vm->shared->modules, name);
    notify_index(L, vm, "index_module", name);
}

/* What `require` calls in place of the loader. */
static int run_loader(lua_State *L) {
    msl_vm *vm = msl_get_vm(L);
    const char *name = luaL_checkstring(L, 1);
    int argument_count = lua_gettop(L);
    lua_pushboolean(L, false);
    set_module_state(L, vm, name);
    if (vm->shared) notify_index(L, vm, "begin_module", name);
    lua_pushvalue(L, lua_upvalueindex(UPVALUE_LOADER));
    if (!vm->is_host && lua_iscfunction(L, -1)) msl_bind_to_main_thread(L, vm);
    for (int i = 1; i <= argument_count; i++) lua_pushvalue(L, i);
    if (lua_toboolean(L, lua_upvalueindex(UPVALUE_CAPTURES_CHUNK))) {
        int loader_data = lua_upvalueindex(UPVALUE_LOADER_DATA);
        if (msl_call_capturing_chunk(L, vm, name, loader_data, argument_count, true)) lua_error(L);
    } else {
        lua_call(L, argument_count, 1);
    }
    finish_load(L, vm, name);
    return 1;
}

/* [-2, +2] Wraps the loader that is under the loader data, and returns 2. */
static int wrap_loader(lua_State *L, msl_vm *vm, bool is_new_search_result) {
    int loader = lua_gettop(L) - 1;
    bool is_closure = !lua_iscfunction(L, loader) && !msl_is_plain_chunk(L, loader);
    lua_pushlightuserdata(L, vm);
    lua_pushvalue(L, lua_upvalueindex(UPVALUE_PACKAGE));
    lua_pushvalue(L, loader);
    lua_pushvalue(L, loader + 1);
    lua_pushboolean(L, is_new_search_result && is_closure);
    lua_pushcclosure(L, run_loader, UPVALUE_CAPTURES_CHUNK);
    lua_replace(L, loader);
    return 2;
}

/* Lua's searchers report a file that they cannot open as missing, whatever the cause. */
static void check_descriptor_limit(lua_State *L, const char *name) {
    int descriptor = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (descriptor >= 0) {
        close(descriptor);
    } else if (errno == EMFILE || errno == ENFILE) {
        luaL_error(L, "cannot load module '%s': %s", name, strerror(errno));
    }
}

/* Calls each of `package.searchers` with the name at 1. Leaves the first loader and its data on top
 * and returns true, or leaves the searchers' messages as one string. */
static bool call_searchers(lua_State *L) {
    lua_getfield(L, lua_upvalueindex(UPVALUE_PACKAGE), MSL_SEARCHERS_FIELD);
    if (!lua_istable(L, -1)) luaL_error(L, "'package.%s' must be a table", MSL_SEARCHERS_FIELD);
    int searchers = lua_gettop(L), message = searchers + 1;
    lua_pushnil(L);
    for (int i = 1; msl_rawgeti(L, searchers, i) != LUA_TNIL; i++, lua_settop(L, message)) {
        lua_pushvalue(L, 1);
        lua_call(L, 1, 2);
        if (lua_isfunction(L, -2)) return true;
        if (!lua_isstring(L, -2)) continue;
        lua_pop(L, 1);
        if (!lua_isnil(L, message)) {
            lua_pushstring(L, MSL_SEARCHER_SEPARATOR);
            lua_insert(L, -2);
            lua_concat(L, 3);
        } else {
            lua_replace(L, message);
        }
    }
    lua_settop(L, message);
    return false;
}

static int get_loaded_module(lua_State *L) {
    lua_pushvalue(L, lua_upvalueindex(1));
    return 1;
}

/* The only searcher that `require` calls.
 *
 * As in plain Lua, a VM searches again for a module that it has loaded and then removed from
 * `package.loaded`, and its own `package.preload` comes first. The result replaces the entry if the
 * VM is the script's, or if no VM has loaded that entry without an error. */
static int search_module(lua_State *L) {
    msl_vm *vm = msl_get_vm(L);
    const char *name = luaL_checkstring(L, 1);
    lua_settop(L, 1);
    msl_push_slot(L, vm, MSL_MODULE_STATES);
    lua_getfield(L, -1, name);
    if (lua_istable(L, -1) && is_loaded_once(L, name)) {
        lua_pushcclosure(L, get_loaded_module, 1);
        return 1;
    }
    if (!vm->shared) return call_searchers(L) ? 2 : 1;

    bool was_started = !lua_isnil(L, -1);
    bool is_preloaded = has_preload_entry(L, name);
    bool ignores_entry = lua_toboolean(L, -1) || is_preloaded;
    bool is_confirmed = false;
    bool has_entry = msl_module_table_contains(vm->shared->modules, name, &is_confirmed);
    ignores_entry |= was_started && !is_confirmed;
    if (!ignores_entry && msl_push_stored_loader(L, vm, name)) return wrap_loader(L, vm, false);

    if (!vm->is_host && !is_preloaded && !msl_is_library_module(name)) {
        msl_push_helper(L, vm, "install_script_searchers");
        if (lua_isfunction(L, -1)) lua_call(L, 0, 0);
    }
    if (!call_searchers(L)) {
        if (has_entry && msl_push_stored_loader(L, vm, name)) return wrap_loader(L, vm, false);
        check_descriptor_limit(L, name);
        return 1;
    }
    bool replace = ignores_entry && has_entry && (vm->is_host || !is_confirmed);
    if (has_entry && !replace) return wrap_loader(L, vm, false);
    bool is_stored = msl_store_loader(L, vm, name, lua_gettop(L) - 1, replace);
    /* If another VM has stored a loader meanwhile, that one counts. */
    if (!is_stored && !ignores_entry) msl_push_stored_loader(L, vm, name);
    return wrap_loader(L, vm, is_stored && !is_preloaded);
}

/* [-0, +1] The interpreter's `require`: the function at `index`, or one that it wraps. */
static bool push_original_require(lua_State *L, int index, int package, int max_depth) {
    int top = lua_gettop(L);
    if (lua_iscfunction(L, index)) {
        lua_pushvalue(L, index);
        msl_push_environment(L, index); /* The table in which it looks for its searchers. */
        bool is_original = lua_rawequal(L, -1, package);
        lua_settop(L, top + is_original);
        return is_original;
    }
    if (!lua_isfunction(L, index) || !max_depth) return false;
    for (int i = 1; lua_getupvalue(L, index, i); i++, lua_settop(L, top)) {
        if (push_original_require(L, top + 1, package, max_depth - 1)) {
            lua_remove(L, top + 1);
            return true;
        }
    }
    return false;
}

void msl_install_module_loader(lua_State *L, msl_vm *vm) {
    enum { MAX_WRAPPER_DEPTH = 3 };
    int top = lua_gettop(L), package = top + 2;
    lua_getfield(L, LUA_REGISTRYINDEX, "_LOADED");
    lua_getfield(L, -1, "package");
    lua_getglobal(L, "require");
    if (lua_istable(L, package) && push_original_require(L, top + 3, package, MAX_WRAPPER_DEPTH)) {
        lua_createtable(L, 0, 1);
        lua_createtable(L, 1, 0);
        lua_pushlightuserdata(L, vm);
        lua_pushvalue(L, package);
        lua_pushcclosure(L, search_module, 2);
        lua_rawseti(L, -2, 1);
        lua_setfield(L, -2, MSL_SEARCHERS_FIELD);
        msl_set_environment(L, -2);
    }
    lua_settop(L, top);
    if (!vm->is_host) msl_wrap_worker_libraries(L, vm);
}

static int is_loading_module(lua_State *L) {
    lua_pushboolean(L, msl_is_loading_module(L, msl_get_vm(L)));
    return 1;
}

/* capture_module_chunk(name, loader_data, loader), for a module that is loaded already. */
static int capture_module_chunk(lua_State *L) {
    msl_vm *vm = msl_get_vm(L);
    const char *name = luaL_checkstring(L, 1);
    lua_settop(L, 3);
    if (!vm->shared) return 0;
    lua_pushvalue(L, 1);
    lua_pushvalue(L, 2);
    msl_call_capturing_chunk(L, vm, name, 2, 2, false);
    msl_module_table_confirm(vm->shared->modules, name);
    return 0;
}

const luaL_Reg msl_module_loader_functions[] = {{"capture_module_chunk", capture_module_chunk},
                                                {"is_loading_module", is_loading_module},
                                                {nullptr, nullptr}};
