/* Statistics over all actors of a node.
 *
 * There may be millions of actors, and inspecting a node must not make a VM reach its heap limit.
 * No Lua value is therefore created for an actor, and the lists of actors are outside Lua's heap.
 */
#include "actor/actor_stats.h"

#include "vm/errors.h"
#include "vm/refs.h"
#include "vm/userdata.h"

#include <stddef.h>
#include <stdlib.h>

enum { HANDLED, MAILBOX, RESTARTS, METRIC_COUNT };
enum { MAX_TOP_ACTORS = 100 };

static const char LIST_TYPE[] = "moonstage.actor_list";
static const char *const METRIC_NAMES[METRIC_COUNT] = {"handled", "mailbox", "restarts"};

/* The children of one actor. */
typedef struct id_block {
    struct id_block *next;
    size_t count;
    ms_id ids[];
} id_block;

typedef struct {
    ms_id id;
    uint64_t handled;
} sample;

/* A userdata, so that its finalizer frees the memory if the caller fails or is killed. */
typedef struct {
    id_block *first, *last; /* In breadth-first order. */
    size_t id_count;
    sample *samples; /* Sorted by id. */
    size_t sample_count;
} actor_list;

typedef struct {
    ms_id id;
    uint64_t values[METRIC_COUNT];
} actor_metrics;

typedef struct {
    uint64_t total;
    size_t count;
    actor_metrics top_actors[MAX_TOP_ACTORS]; /* In descending order. */
} ranking;

static int compare_ids(const void *a, const void *b) {
    ms_id first = ((const sample *)a)->id, second = ((const sample *)b)->id;
    return (first > second) - (first < second);
}

static void free_blocks(actor_list *list) {
    for (id_block *block; (block = list->first); free(block)) list->first = block->next;
}

static void clear_list(actor_list *list) {
    free_blocks(list);
    free(list->samples);
    *list = (actor_list){};
}

static int finalize_list(lua_State *L) {
    clear_list(lua_touserdata(L, 1));
    return 0;
}

/* [-0, +1] */
static actor_list *push_list(lua_State *L) {
    return msl_new_finalized_userdata(L, sizeof(actor_list), LIST_TYPE, finalize_list);
}

static void *allocate_or_raise(lua_State *L, size_t size) {
    void *memory = malloc(size);
    if (memory) return memory;
    luaL_error(L, "not enough memory");
    unreachable();
}

static id_block *allocate_block(lua_State *L, size_t capacity) {
    return allocate_or_raise(L, sizeof(id_block) + capacity * sizeof(ms_id));
}

static void append_block(actor_list *list, id_block *block, size_t count) {
    *block = (id_block){nullptr, count};
    *(list->last ? &list->last->next : &list->first) = block;
    list->last = block;
    list->id_count += count;
}

static void add_children(lua_State *L, ms_system *system, actor_list *list, ms_id parent) {
    id_block *block = nullptr;
    size_t capacity = 0, count;
    /* The parent may spawn more children between two calls. */
    while ((count = ms_children(system, parent, block ? block->ids : nullptr, capacity)) >
           capacity) {
        free(block);
        capacity = count + count / 4;
        block = allocate_block(L, capacity);
    }
    if (block) append_block(list, block, count);
}

/* Adds the descendants of the actors in `list`, except those of the first `skipped_count` actors.
 * An `excluded` id below the first block is replaced by 0. */
static void add_descendants(lua_State *L, ms_system *system, actor_list *list, size_t skipped_count,
                            ms_id excluded) {
    for (id_block *block = list->first; block; block = block->next, skipped_count = 0) {
        for (size_t i = skipped_count; i < block->count; i++) {
            if (block != list->first && block->ids[i] == excluded) {
                block->ids[i] = 0;
            } else {
                add_children(L, system, list, block->ids[i]);
            }
        }
    }
}

static uint64_t count_handled_since(const actor_list *baseline, sample current) {
    const sample *earlier = baseline && baseline->sample_count
                                ? bsearch(&current, baseline->samples, baseline->sample_count,
                                          sizeof current, compare_ids)
                                : nullptr;
    return current.handled -
           (earlier && earlier->handled <= current.handled ? earlier->handled : 0);
}

static void add_to_ranking(ranking *ranked, int metric, const actor_metrics *actor,
                           size_t top_count) {
    uint64_t value = actor->values[metric];
    ranked->total += value;
    size_t index = ranked->count;
    while (index && ranked->top_actors[index - 1].values[metric] < value) index--;
    if (!value || index == top_count) return;
    ranked->count += ranked->count < top_count;
    memmove(ranked->top_actors + index + 1, ranked->top_actors + index,
            (ranked->count - 1 - index) * sizeof *actor);
    ranked->top_actors[index] = *actor;
}

/* [-0, +1] */
static void push_ranking(lua_State *L, msl_vm *vm, const ranking *ranked) {
    lua_createtable(L, (int)ranked->count, 1);
    msl_pushint(L, (int64_t)ranked->total);
    lua_setfield(L, -2, "total");
    for (size_t i = 0; i < ranked->count; i++) {
        lua_createtable(L, 0, METRIC_COUNT + 1);
        msl_push_ref(L, vm, ranked->top_actors[i].id);
        lua_setfield(L, -2, "ref");
        for (int metric = 0; metric < METRIC_COUNT; metric++) {
            msl_pushint(L, (int64_t)ranked->top_actors[i].values[metric]);
            lua_setfield(L, -2, METRIC_NAMES[metric]);
        }
        lua_rawseti(L, -2, (int)i + 1);
    }
}

/* (user root, system root, top_count[, baseline]) returns { handled =, mailbox =, restarts = }:
 * each is a list of the top actors, with the field `total`. If `top_count` is 0, it returns a
 * baseline instead, from which one later call counts `handled`. The calling actor is not counted.
 */
static int collect_actor_stats(lua_State *L) {
    enum { USER_ROOT = 1, SYSTEM_ROOT, TOP_COUNT, BASELINE };
    const char *call_name = "collect_actor_stats";
    msl_vm *vm = msl_check_actor(L, call_name);
    ms_system *system = ms_domain_system(vm->domain);
    ms_id roots[] = {msl_check_ref(L, vm, USER_ROOT, call_name),
                     msl_check_ref(L, vm, SYSTEM_ROOT, call_name)};
    size_t top_count = (size_t)luaL_checkinteger(L, TOP_COUNT);
    luaL_argcheck(L, top_count <= MAX_TOP_ACTORS, TOP_COUNT, "must be at most 100");
    actor_list *baseline =
        lua_isnoneornil(L, BASELINE) ? nullptr : luaL_checkudata(L, BASELINE, LIST_TYPE);
    actor_list *list = push_list(L);
    append_block(list, allocate_block(L, 2), 2);
    memcpy(list->first->ids, roots, sizeof roots);
    /* A simulated node's /user is also an actor under /system. */
    add_descendants(L, system, list, 0, roots[0]);
    if (!top_count) list->samples = allocate_or_raise(L, list->id_count * sizeof(sample));

    ranking rankings[METRIC_COUNT] = {};
    for (const id_block *block = list->first; block; block = block->next) {
        for (const ms_id *id = block->ids; id < block->ids + block->count; id++) {
            ms_actor_stats stats;
            if (!*id || *id == ms_self(vm->domain) || !ms_actor_inspect(system, *id, &stats))
                continue;
            sample current = {*id, stats.handled};
            if (!top_count && current.handled) list->samples[list->sample_count++] = current;
            actor_metrics actor = {
                *id, {count_handled_since(baseline, current), stats.mailbox, stats.restarts}};
            for (int metric = 0; metric < METRIC_COUNT; metric++)
                add_to_ranking(&rankings[metric], metric, &actor, top_count);
        }
    }
    free_blocks(list);
    if (baseline) clear_list(baseline);
    if (!top_count) {
        qsort(list->samples, list->sample_count, sizeof(sample), compare_ids);
        return 1;
    }
    lua_createtable(L, 0, METRIC_COUNT);
    for (int metric = 0; metric < METRIC_COUNT; metric++) {
        push_ranking(L, vm, &rankings[metric]);
        lua_setfield(L, -2, METRIC_NAMES[metric]);
    }
    return 1;
}

/* oldest_children(ref, max_count) returns a list of refs. */
static int get_oldest_children(lua_State *L) {
    msl_vm *vm = msl_check_system(L);
    ms_id parent = msl_check_ref(L, vm, 1, "oldest_children");
    size_t max_count = (size_t)luaL_checkinteger(L, 2);
    actor_list *list = push_list(L);
    add_children(L, ms_domain_system(vm->domain), list, parent);
    lua_newtable(L);
    for (size_t i = 0; list->first && i < list->first->count && i < max_count; i++) {
        msl_push_ref(L, vm, list->first->ids[i]);
        lua_rawseti(L, -2, (int)i + 1);
    }
    clear_list(list);
    return 1;
}

/* count_omitted_descendants(ref, n) counts the descendants of `ref`, except its `n` oldest children
 * and their descendants. */
static int count_omitted_descendants(lua_State *L) {
    msl_vm *vm = msl_check_system(L);
    ms_system *system = ms_domain_system(vm->domain);
    ms_id parent = msl_check_ref(L, vm, 1, "count_omitted_descendants");
    size_t skipped_count = (size_t)luaL_checkinteger(L, 2);
    actor_list *list = push_list(L);
    add_children(L, system, list, parent);
    if (skipped_count > list->id_count) skipped_count = list->id_count;
    add_descendants(L, system, list, skipped_count, 0);
    size_t count = list->id_count - skipped_count;
    clear_list(list);
    msl_pushint(L, (int64_t)count);
    return 1;
}

const luaL_Reg msl_actor_stats_functions[] = {
    {"collect_actor_stats", collect_actor_stats},
    {"oldest_children", get_oldest_children},
    {"count_omitted_descendants", count_omitted_descendants},
    {nullptr, nullptr}};
