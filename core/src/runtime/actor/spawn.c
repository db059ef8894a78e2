/* Spawning: places a new actor and sends it its start message. */
#include "runtime/actor/spawn.h"
#include "runtime/actor/send.h"
#include "runtime/placement.h"
#include "runtime/stop_order.h"

int ms__spawn(ms_domain *domain, ms_id parent, uint32_t sibling_count, const ms_engine *engine,
              ms_msg *start, const ms_spawn_options *options, ms_id *child) {
    if (!start) return MS_ENOMEM;
    ms__actor *actor = nullptr;
    int status = ms__place_actor(domain, parent, sibling_count, engine, start, options, &actor);
    if (status != MS_OK) {
        ms__msg_free(&domain->pool, start);
        return status;
    }
    *child = ms__get_actor_id(actor);
    MS_STORE_RELAXED(actor->start_rank, ms__assign_start_rank(domain, parent, options));
    start->kind = MS__START;
    start->flags |= ms__get_tick_flag(ms__get_current_actor(domain));
    ms__deliver(domain, *child, start);
    return MS_OK;
}

int ms_spawn(ms_domain *domain, const ms_engine *engine, ms_msg *start,
             const ms_spawn_options *options, ms_id *child) {
    static const ms_spawn_options defaults;
    ms_system *system = domain->system;
    ms__actor *parent = ms__get_current_actor(domain);
    bool closed = domain == system->main && MS_LOAD_RELAXED(system->sealed);
    if (closed || MS_LOAD_RELAXED(system->free_list.exceeds_limit)) {
        ms__msg_free(&domain->pool, start);
        return closed ? MS_ECLOSED : MS_EFULL;
    }
    if (options && options->system) {
        return ms__spawn(domain, system->root, (uint32_t)ms_random(domain) % MS__MAX_POOL_DOMAINS,
                         engine, start, options, child);
    }
    int status = ms__spawn(domain, ms__get_actor_id(parent), parent->spawn_count, engine, start,
                           options ? options : &defaults, child);
    if (status == MS_OK && !parent->spawn_count++)
        atomic_fetch_or(&parent->shared_flags, MS__HAS_SPAWNED);
    return status;
}
