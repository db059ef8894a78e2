/* Spawning, and the start arguments that an actor keeps for restarts.
 *
 * A start message has the strategy, the behaviour, the flags, and then the arguments. The first
 * three are a behaviour entry, and actors with equal entries share one copy. If the behaviour is
 * pure, which means that it captures nothing mutable, they also share the decoded closure. */
#include "actor/spawn.h"

#include "codec/decode.h"
#include "codec/encode.h"
#include "vm/errors.h"
#include "vm/modules/search_paths.h"
#include "vm/refs.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { MAX_SHARED_ENTRY_BYTES = 64 * 1024 };

typedef struct msl_behaviour_entry {
    uint32_t reference_count, size, strategy_size;
    int closure; /* A registry reference, or LUA_NOREF. */
    int flags;
    bool has_key; /* `behaviour_key` is computed when the behaviour is first decoded. */
    uint16_t behaviour_key;
    uint8_t bytes[];
} msl_behaviour_entry;

typedef struct {
    msl_behaviour_entry *entry;
    uint32_t size;
    uint8_t arguments[];
} start_args;

static size_t get_start_args_size(size_t arguments) {
    return offsetof(start_args, arguments) + arguments;
}

static void release_entry(lua_State *L, msl_behaviour_entry *entry) {
    if (!entry || --entry->reference_count) return;
    luaL_unref(L, LUA_REGISTRYINDEX, entry->closure);
    free(entry);
}

/* Reads the behaviour entry from `start`, and returns a new reference to it; or nullptr if memory
 * has run out. */
static msl_behaviour_entry *acquire_entry(lua_State *L, msl_vm *vm, ms_reader *start) {
    const uint8_t *bytes = start->at;
    int64_t flags = 0;
    ms_skip(start);
    size_t strategy_size = (size_t)(start->at - bytes);
    ms_skip(start);
    ms_read_integer(start, &flags);
    size_t size = (size_t)(start->at - bytes);
    msl_behaviour_entry **slot =
        size <= MAX_SHARED_ENTRY_BYTES
            ? &vm->behaviour_cache[XXH3_64bits(bytes, size) % MSL_BEHAVIOUR_CACHE_SLOTS]
            : nullptr;
    if (slot && *slot && (*slot)->size == size && !memcmp((*slot)->bytes, bytes, size)) {
        (*slot)->reference_count++;
        return *slot;
    }
    msl_behaviour_entry *entry = malloc(sizeof *entry + size);
    if (!entry) return nullptr;
    *entry = (msl_behaviour_entry){
        slot ? 2 : 1, (uint32_t)size, (uint32_t)strategy_size, LUA_NOREF, (int)flags, 0, 0};
    memcpy(entry->bytes, bytes, size);
    if (slot) {
        release_entry(L, *slot);
        *slot = entry;
    }
    return entry;
}

static start_args *create_start_args(lua_State *L, msl_vm *vm, ms_reader start) {
    msl_behaviour_entry *entry = acquire_entry(L, vm, &start);
    size_t size = (size_t)(start.end - start.at);
    start_args *args =
        entry ? msl_heap_resize(&vm->heap, nullptr, 0, get_start_args_size(size)) : nullptr;
    if (!args) {
        release_entry(L, entry);
        return nullptr;
    }
    args->entry = entry;
    args->size = (uint32_t)size;
    memcpy(args->arguments, start.at, size);
    return args;
}

static ms_reader create_reader(const uint8_t *bytes, size_t size) {
    return (ms_reader){bytes, bytes + size};
}

static int push_shared_behaviour(lua_State *L, msl_vm *vm, start_args *args) {
    msl_behaviour_entry *entry = args->entry;
    if (entry->closure == LUA_NOREF) {
        msl_unpack(
            L, vm,
            create_reader(entry->bytes + entry->strategy_size, entry->size - entry->strategy_size));
        lua_pop(L, 1);
        entry->closure = luaL_ref(L, LUA_REGISTRYINDEX);
    }
    lua_rawgeti(L, LUA_REGISTRYINDEX, entry->closure);
    return msl_unpack(L, vm, create_reader(args->arguments, args->size));
}

/* The arguments may have back-references into the behaviour, so the two are decoded together. */
static int push_copied_behaviour(lua_State *L, msl_vm *vm, const start_args *args) {
    const msl_behaviour_entry *entry = args->entry;
    size_t size = entry->size - entry->strategy_size;
    uint8_t *joined = msl_newuserdata(L, size + args->size);
    int base = lua_gettop(L);
    memcpy(joined, entry->bytes + entry->strategy_size, size);
    memcpy(joined + size, args->arguments, args->size);
    int count = msl_unpack(L, vm, create_reader(joined, size + args->size));
    lua_remove(L, base + 2);
    lua_remove(L, base);
    return count - 2;
}

/* Hashes the behaviour's code or export path, and not its upvalues, which differ between instances.
 */
static uint16_t hash_behaviour(ms_reader entry) {
    ms_value behaviour;
    ms_skip(&entry);
    ms_read(&entry, &behaviour);
    const uint8_t *code = entry.at;
    ms_skip(&entry);
    return (uint16_t)(XXH3_64bits(code, (size_t)(entry.at - code)) % UINT16_MAX + 1);
}

uint16_t msl_get_behaviour_key(const ms_msg *start) { return hash_behaviour(ms_msg_reader(start)); }

int msl_push_behaviour(lua_State *L, msl_vm *vm, const ms_msg *start) {
    ms_actor_data *data = ms_get_actor_data(vm->domain);
    if (start) data->kept = create_start_args(L, vm, ms_msg_reader(start));
    start_args *args = data->kept;
    if (!args) return luaL_error(L, "not enough memory");
    msl_sync_paths(L, vm);
    int count = args->entry->flags & MSL_START_PURE ? push_shared_behaviour(L, vm, args)
                                                    : push_copied_behaviour(L, vm, args);
    if (MSL_UNLIKELY(!args->entry->has_key)) {
        lua_Debug behaviour;
        lua_pushvalue(L, -count - 1);
        lua_getinfo(L, ">S", &behaviour);
        args->entry->has_key = true;
        /* One of the library's behaviours, such as a stream's, runs unrelated user code. */
        if (!msl_is_library_file(vm, behaviour.source)) {
            args->entry->behaviour_key =
                hash_behaviour(create_reader(args->entry->bytes, args->entry->size));
        }
    }
    __atomic_store_n(&data->behaviour_key, args->entry->behaviour_key, __ATOMIC_RELAXED);
    if (args->entry->flags & MSL_START_ID_LAST) lua_insert(L, -count);
    return count;
}

void msl_push_strategy(lua_State *L, msl_vm *vm) {
    const start_args *args = ms_get_actor_data(vm->domain)->kept;
    if (msl_get_for_actor(L, vm, MSL_STRATEGIES) != LUA_TNIL || !args) return;
    lua_pop(L, 1);
    msl_unpack(L, vm, create_reader(args->entry->bytes, args->entry->strategy_size));
    if (!lua_isfunction(L, -1)) return;
    lua_pushvalue(L,
                  -1); /* The closure is stored, so that its upvalues persist between failures. */
    msl_set_for_actor(L, vm, MSL_STRATEGIES);
}

void msl_release_start_args(lua_State *L, msl_vm *vm) {
    start_args *args = ms_get_actor_data(vm->domain)->kept;
    if (!args) return;
    if (args->entry->strategy_size > 1) {
        lua_pushnil(L);
        msl_set_for_actor(L, vm, MSL_STRATEGIES);
    }
    release_entry(L, args->entry);
    msl_heap_resize(&vm->heap, args, get_start_args_size(args->size), 0);
}

void msl_clear_behaviour_entries(lua_State *L, msl_vm *vm) {
    for (int i = 0; i < MSL_BEHAVIOUR_CACHE_SLOTS; i++) release_entry(L, vm->behaviour_cache[i]);
    memset(vm->behaviour_cache, 0, sizeof vm->behaviour_cache);
}

static double get_number_option(lua_State *L, const char *name) {
    lua_getfield(L, 1, name);
    double number = lua_isboolean(L, -1) ? lua_toboolean(L, -1) : lua_tonumber(L, -1);
    lua_pop(L, 1);
    return number;
}

static const char *get_string_option(lua_State *L, const char *name, size_t *size) {
    lua_getfield(L, 1, name);
    const char *text = lua_type(L, -1) == LUA_TSTRING ? lua_tolstring(L, -1, size) : nullptr;
    lua_pop(L, 1);
    return text;
}

/* [-0, +1] Reads the options at index 1, which actor/spec.lua has validated, and pushes the
 * strategy. The strings in the result belong to that table. */
static ms_spawn_options read_options(lua_State *L, msl_vm *vm) {
    luaL_checktype(L, 1, LUA_TTABLE);
    ms_spawn_options options = {};
    options.name = get_string_option(L, "name", &options.name_size);
    options.dispatcher = get_string_option(L, "dispatcher", nullptr);
    options.isolated = get_number_option(L, "isolated") != 0;
    options.spread = get_number_option(L, "spread") != 0;
    options.managed = get_number_option(L, "managed") != 0;
    if (options.managed || options.spread)
        options.start_rank = (uint32_t)get_number_option(L, "start_rank");
    options.cleanup_first = get_number_option(L, "cleanup_first") != 0;
    options.system = get_number_option(L, "system") != 0;
    options.fed = get_number_option(L, "fed") != 0;
    options.capacity = (uint32_t)get_number_option(L, "capacity");
    options.overflow = (ms_overflow)get_number_option(L, "overflow");
    options.route = (ms_route)get_number_option(L, "route");
    unsigned key = (unsigned)get_number_option(L, "route_key");
    options.route_key = key ? key - 1 : 0;
    lua_getfield(L, 1, "stop_timeout");
    if (!lua_isnil(L, -1)) options.stop_timeout = msl_to_nanoseconds(lua_tonumber(L, -1) + 1e-9);
    lua_getfield(L, 1, "near");
    if (!lua_isnil(L, -1)) options.near = msl_check_ref(L, vm, lua_gettop(L), "near");
    lua_getfield(L, 1, "remote_parent");
    if (!lua_isnil(L, -1))
        options.remote_parent = msl_check_ref(L, vm, lua_gettop(L), "the parent");
    lua_pop(L, 3);
    lua_getfield(L, 1, "strategy");
    return options;
}

static MSL_NOINLINE int raise_spawn_error(lua_State *L, msl_vm *vm, int status,
                                          const ms_spawn_options *options) {
    switch (status) {
    case MS_EEXIST:
        msl_push_path(L, vm, ms_self(vm->domain));
        return msl_raise_usage_error(L, vm, "ms.spawn: %s already has a child named '%s'",
                                     lua_tostring(L, -1), options->name);
    case MS_ENOENT:
        return msl_raise_usage_error(
            L, vm,
            "ms.spawn: there is no dispatcher '%s'; declare it with ms.configure{ "
            "dispatchers = ... }",
            options->dispatcher);
    case MS_EINVAL:
        return msl_raise_usage_error(
            L, vm, "ms.spawn: 'near' must be a running Lua actor, and not the script");
    case MS_ELIMIT:
        return msl_raise_usage_error(L, vm,
                                     options->isolated
                                         ? "ms.spawn: too many isolated actors"
                                         : "ms.spawn: too many actors; see max_actors");
    default: return msl_throw_status(L, vm, "ms.spawn", status, 0);
    }
}

/* The strategy is at index `first`, followed by the behaviour and its arguments. */
static int spawn_actor(lua_State *L, msl_vm *vm, int first, const ms_spawn_options *options) {
    if (MSL_UNLIKELY(vm->import_depth)) {
        return msl_raise_usage_error(
            L, vm,
            "ms.spawn: a module may not spawn while it is loaded with require for an "
            "actor, as that happens once in every VM; spawn from a function of it instead");
    }
    if (vm->is_host) msl_sync_paths(L, vm);
    ms_id child;
    ms_msg *start = msl_pack_start(L, vm, first, "ms.spawn", 0);
    int status = ms_spawn(vm->domain, &vm->shared->engine, start, options, &child);
    if (MSL_UNLIKELY(status != MS_OK)) return raise_spawn_error(L, vm, status, options);
    msl_push_ref(L, vm, child);
    return 1;
}

static int spawn_with_defaults(lua_State *L) {
    static const ms_spawn_options defaults;
    msl_vm *vm = msl_check_actor(L, "ms.spawn");
    luaL_checktype(L, 1, LUA_TFUNCTION);
    lua_pushnil(L);
    lua_insert(L, 1);
    return spawn_actor(L, vm, 1, &defaults);
}

static int spawn_with_options(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "ms.spawn");
    luaL_checktype(L, 2, LUA_TFUNCTION);
    ms_spawn_options options = read_options(L, vm);
    lua_insert(L, 2);
    return spawn_actor(L, vm, 2, &options);
}

/* adopt(ref[, name]) */
static int adopt_child(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "ms.spawn");
    ms_spawn_options options = {};
    options.name = luaL_optlstring(L, 2, nullptr, &options.name_size);
    int status =
        ms_adopt(vm->domain, msl_check_ref(L, vm, 1, "adopt"), options.name, options.name_size);
    return status == MS_OK ? 0 : raise_spawn_error(L, vm, status, &options);
}

static int router_start_entities(lua_State *L) {
    msl_vm *vm = msl_check_actor(L, "ms.entities");
    int64_t idle = msl_check_duration(L, vm, 2, "ms.entities: idle");
    luaL_checktype(L, 3, LUA_TFUNCTION);
    ms_spawn_options options = read_options(L, vm);
    lua_replace(L, 2);
    int flags = get_number_option(L, "keyless") != 0 ? 0 : MSL_START_ID_LAST;
    int status = ms_router_start_entities(
        vm->domain, msl_pack_start(L, vm, 2, "ms.entities", flags), &options, idle);
    return status == MS_OK ? 0 : raise_spawn_error(L, vm, status, &options);
}

/* Returns a string with the bytes of an ms_strategy, from its seven fields. */
static int pack_strategy(lua_State *L) {
    ms_strategy packed;
    memset(&packed, 0, sizeof packed); /* Equal strategies must have equal bytes. */
    packed.directive = (ms_directive)luaL_checknumber(L, 1);
    packed.past_limit = (ms_directive)luaL_checknumber(L, 2);
    packed.max_restarts = (uint32_t)luaL_checknumber(L, 3);
    packed.within = msl_to_nanoseconds(luaL_checknumber(L, 4));
    packed.backoff_min = msl_to_nanoseconds(luaL_checknumber(L, 5));
    packed.backoff_max = msl_to_nanoseconds(luaL_checknumber(L, 6));
    packed.jitter = luaL_checknumber(L, 7);
    lua_pushlstring(L, (const char *)&packed, sizeof packed);
    return 1;
}

const luaL_Reg msl_spawn_functions[] = {
    {"spawn", spawn_with_defaults}, {"spawn_with", spawn_with_options},
    {"adopt", adopt_child},         {"router_start_entities", router_start_entities},
    {"strategy", pack_strategy},    {nullptr, nullptr}};
