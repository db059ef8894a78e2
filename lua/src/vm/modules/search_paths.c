/* Copies package.path and package.cpath from the script to the workers. */
#include "vm/modules/search_paths.h"

static const char *const PATH_NAMES[] = {"path", "cpath"};

static char **shared_path(msl_shared *shared, int which) {
    return which ? &shared->cpath : &shared->path;
}

bool msl_push_package(lua_State *L) {
    lua_getfield(L, LUA_REGISTRYINDEX, "_LOADED");
    lua_getfield(L, -1, "package");
    lua_remove(L, -2);
    return lua_istable(L, -1);
}

static void publish_path(msl_shared *shared, int which, const char *path) {
    /* Only the host writes these, so it may read them without the lock. */
    char *old = *shared_path(shared, which);
    char *copy = path && (!old || strcmp(old, path) != 0) ? strdup(path) : nullptr;
    if (!copy) return;
    uv_mutex_lock(&shared->lock);
    *shared_path(shared, which) = copy;
    atomic_fetch_add(&shared->paths_version, 1);
    uv_mutex_unlock(&shared->lock);
    free(old);
}

static void take_path(lua_State *L, msl_shared *shared, int which) {
    uv_mutex_lock(&shared->lock);
    char *copy = *shared_path(shared, which) ? strdup(*shared_path(shared, which)) : nullptr;
    uv_mutex_unlock(&shared->lock);
    if (!copy) return;
    lua_pushstring(L, copy);
    free(copy);
    lua_setfield(L, -2, PATH_NAMES[which]);
}

void msl_sync_paths(lua_State *L, msl_vm *vm) {
    unsigned version = atomic_load(&vm->shared->paths_version);
    if (!vm->is_host && MSL_LIKELY(version == vm->paths_version)) return;
    vm->paths_version = version;
    for (int which = 0, found = msl_push_package(L); found && which < 2; which++) {
        if (vm->is_host) {
            lua_getfield(L, -1, PATH_NAMES[which]);
            publish_path(vm->shared, which, lua_tostring(L, -1));
            lua_pop(L, 1);
        } else {
            take_path(L, vm->shared, which);
        }
    }
    lua_pop(L, 1);
}
