/* The order in which a shutdown stops actors, so that a stop hook can use the actors that were
 * running when its own actor started. */
#ifndef MS_RUNTIME_STOP_ORDER_H
#define MS_RUNTIME_STOP_ORDER_H

#include "runtime/actor/id_list.h"
#include "runtime/system.h"

/* An actor's `start_rank` orders it among the children of `/user`, which are two steps apart.
 * The low bits are flags. */
enum {
    MS__IS_STOPPED_BY_PARENT =
        1,                  /* Its parent replaces it if it stops, so it is stopped by that. */
    MS__IS_ADDED_LATER = 2, /* An exception: it has a rank of its own, and is stopped at it. */
    MS__START_RANK_STEP = 4
};

/* Returns the `start_rank` of a new child of `parent`. What an actor spawns while it starts, or
 * keeps running as a supervisor or a pool does, counts as having started together with it, unless
 * `options` has a `start_rank`. */
static inline uint32_t ms__assign_start_rank(ms_domain *domain, ms_id parent,
                                             const ms_spawn_options *options) {
    ms_system *system = domain->system;
    const ms__actor *spawner = ms__get_current_actor(domain);
    uint32_t rank = MS_LOAD_RELAXED(system->start_rank);
    if (parent == system->user) return ms_reserve_start_rank(system);
    if (!spawner || ms__get_actor_id(spawner) != parent) return rank | MS__IS_STOPPED_BY_PARENT;
    if (options->start_rank && !options->remote_parent)
        return options->start_rank | MS__IS_STOPPED_BY_PARENT | MS__IS_ADDED_LATER;
    uint32_t parent_rank = MS_LOAD_RELAXED(spawner->start_rank) & -(uint32_t)MS__START_RANK_STEP;
    if (options->managed || options->spread || options->fed || spawner->flags & MS__CLEANUP_FIRST)
        return parent_rank | MS__IS_STOPPED_BY_PARENT;
    return spawner->flags & (MS__REACTIVE | MS__RECEIVED) ? rank + MS__START_RANK_STEP
                                                          : parent_rank;
}

/* The timing of an ordered stop of a list of actors. */
typedef struct {
    int64_t started_at, batch_started_at;
    int64_t durations[2]; /* Of the last two batches. */
    size_t batch_count;
} ms__stop_schedule;

/* Returns how many of the remaining `count` actors to stop together. That is one, unless they could
 * not finish by `deadline` at the recent pace: then it is all but the oldest few. */
size_t ms__begin_stop_batch(ms__stop_schedule *schedule, size_t count, int64_t now,
                            int64_t deadline);

/* Any thread. The caller frees the lists. */
/* The entity routers, newest first, and after them those of singletons. */
ms__id_list ms__list_entity_routers(ms_system *system);
/* The actors whose stop runs stop hooks, newest first. */
ms__id_list ms__list_actors_with_stop_hooks(ms_system *system);

#endif
