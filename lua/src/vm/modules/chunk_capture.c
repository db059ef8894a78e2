/* A searcher may return a loader that compiles the file when it is called, as Fennel's does. If
 * that loader ends in a tail call to a main chunk, the chunk is equivalent to it and no longer
 * depends on the file. A call hook finds that chunk, and stores it in the module table. */
#include "vm/modules/chunk_capture.h"

#include "vm/modules/module_source.h"

typedef struct {
    lua_State *L;
    msl_vm *vm;
    const char *name, *loader_data;
    bool runs_chunk;    /* Otherwise the call ends with an error as the chunk is entered. */
    const void *caller; /* The C function that calls the loader. */
    lua_Hook previous_hook;
    int previous_mask, previous_count;
} chunk_capture;

static thread_local const chunk_capture *active_capture;

static void restore_hook(const chunk_capture *capture) {
    lua_sethook(capture->L, capture->previous_hook, capture->previous_mask,
                capture->previous_count);
}

/* The address of the function that runs at `level`, or nullptr. */
static const void *get_function_address(lua_State *L, int level) {
    lua_Debug frame;
    if (!lua_getstack(L, level, &frame)) return nullptr;
    lua_getinfo(L, "f", &frame);
    const void *address = lua_topointer(L, -1);
    lua_pop(L, 1);
    return address;
}

/* Whether the loader has no frame left under the function that is being entered. */
static bool is_tail_of_loader(lua_State *L, const chunk_capture *capture) {
    msl_push_slot(L, capture->vm, MSL_STANDARD_GLOBALS);
    lua_getfield(L, -1, "dofile");
    bool is_in_dofile = get_function_address(L, 1) == lua_topointer(L, -1);
    lua_pop(L, 2);
    return get_function_address(L, is_in_dofile ? 2 : 1) == capture->caller;
}

/* Whether the function that is being entered has no argument, or `name` as its first. */
static bool receives_module_name(lua_State *L, lua_Debug *frame, const char *name) {
    if (!lua_getlocal(L, frame, -1) && (MSL_CALL_HOOK_HAS_VARARGS || !lua_getlocal(L, frame, 1)))
        return true;
    bool is_name = lua_type(L, -1) == LUA_TSTRING && !strcmp(lua_tostring(L, -1), name);
    lua_pop(L, 1);
    return is_name;
}

static void inspect_call(lua_State *L, lua_Debug *frame) {
    const chunk_capture *capture = active_capture;
    if (!capture || capture->L != L) {
        if (!MSL_HAS_GLOBAL_HOOK)
            lua_sethook(L, nullptr, 0, 0); /* A coroutine has inherited the hook. */
        return;
    }
    lua_getinfo(L, "S", frame);
    if (*frame->what != 'm') return;
    bool is_tail = is_tail_of_loader(L, capture);
    if (!is_tail && !(*capture->loader_data && strstr(frame->source, capture->loader_data))) return;

    restore_hook(capture);
    int chunk = lua_gettop(L) + 1;
    lua_getinfo(L, "f", frame);
    lua_pushstring(L, capture->loader_data);
    if (is_tail && msl_is_plain_chunk(L, chunk) && receives_module_name(L, frame, capture->name)) {
        msl_store_loader(L, capture->vm, capture->name, chunk, true);
    }
    if (!capture->runs_chunk) lua_error(L);
    lua_pop(L, 2);
}

int msl_call_capturing_chunk(lua_State *L, msl_vm *vm, const char *name, int loader_data,
                             int argument_count, bool runs_chunk) {
    const chunk_capture *outer = active_capture;
    chunk_capture capture = {
        .L = L,
        .vm = vm,
        .name = name,
        .loader_data = lua_type(L, loader_data) == LUA_TSTRING ? lua_tostring(L, loader_data) : "",
        .runs_chunk = runs_chunk,
        .caller = get_function_address(L, 0),
        .previous_hook = lua_gethook(L),
        .previous_mask = lua_gethookmask(L),
        .previous_count = lua_gethookcount(L)};
    active_capture = &capture;
    lua_sethook(L, inspect_call, LUA_MASKCALL, 0);
    int status = lua_pcall(L, argument_count, 1, 0);
    if (lua_gethook(L) == inspect_call) restore_hook(&capture);
    active_capture = outer;
    return status;
}
