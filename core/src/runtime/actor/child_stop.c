/* Stops children in batches, newest first. See child_stop.h. */
#include "runtime/actor/child_stop.h"

#include "runtime/actor/send.h"
#include "runtime/actor/tree.h"
#include "runtime/stop_order.h"

struct ms__child_stop {
    ms__id_list children; /* Newest first. */
    size_t ended_count, signalled_count;
    ms__stop_schedule schedule;
};

static bool needs_order(const ms_system *system, const ms__actor *actor) {
    if (actor->pending_transition != MS__EXIT || MS_LOAD_RELAXED(actor->child_count) < 2 ||
        MS_LOAD_RELAXED(actor->shared_flags) & MS__AWAITS_CHILDREN)
        return false;
    return actor->flags & (MS__ENTITY | MS__STOPPED_IN_ORDER) ||
           (MS_LOAD_RELAXED(system->draining) &&
            MS_LOAD_RELAXED(actor->start_rank) & MS__IS_STOPPED_BY_PARENT);
}

/* A pool's workers do not use each other, and stop together. */
static void add_ordered_child(void *children, ms__actor *child) {
    bool may_have_hooks = MS_LOAD_RELAXED(child->shared_flags) & MS__CLEANUP_REQUESTED ||
                          MS_LOAD_RELAXED(child->child_count);
    if (may_have_hooks && !(MS_LOAD_RELAXED(child->start_rank) & MS__IS_STOPPED_BY_PARENT))
        ms__id_list_add(children, ms__get_actor_id(child));
}

static ms__child_stop *create_child_stop(ms_system *system, ms__actor *actor) {
    ms__child_stop *stop = ms__calloc_or_abort(sizeof *stop);
    stop->schedule.started_at = ms_now(system);
    /* The lock that the listing takes publishes this to the children that end after it. */
    MS_STORE_RELAXED(actor->awaits_each_child, true);
    ms__tree_visit_children(system, ms__get_actor_id(actor), add_ordered_child, &stop->children);
    return ms__get_extra(actor)->child_stop = stop;
}

/* In a shutdown, half of the time is left for the parent's hooks and for older actors. */
static int64_t get_deadline(const ms_system *system, const ms__child_stop *stop) {
    int64_t start = stop->schedule.started_at;
    int64_t remaining = MS_LOAD_RELAXED(system->shutdown_deadline) - start;
    return start + ms__min(system->config.stop_timeout, remaining / 2);
}

/* Returns false once all the listed children have ended. */
static bool stop_next_batch(ms_domain *domain, ms__child_stop *stop) {
    ms_system *system = domain->system;
    const ms_id *ids = stop->children.ids;
    while (stop->ended_count < stop->children.count &&
           !ms__find_actor(system, ids[stop->ended_count]))
        stop->ended_count++;
    if (stop->ended_count == stop->children.count) return false;
    if (stop->ended_count < stop->signalled_count) return true;
    size_t end = stop->ended_count +
                 ms__begin_stop_batch(&stop->schedule, stop->children.count - stop->ended_count,
                                      ms_now(system), get_deadline(system, stop));
    for (size_t i = stop->ended_count; i < end; i++) {
        ms_msg *signal = ms__msg_new_or_abort(&domain->pool, 0);
        signal->kind = MS__STOP;
        signal->subtype = MS__IS_STOPPED_IN_ORDER;
        ms__deliver_after_inbox(domain, ids[i], signal);
    }
    stop->signalled_count = end;
    return true;
}

bool ms__stop_children_in_order(ms_domain *domain, ms__actor *actor) {
    ms__child_stop *stop = actor->extra ? actor->extra->child_stop : nullptr;
    if (!stop && !needs_order(domain->system, actor)) return false;
    if (!stop) stop = create_child_stop(domain->system, actor);
    if (!(actor->flags & MS__KILLED) && stop_next_batch(domain, stop)) return true;
    MS_STORE_RELAXED(actor->awaits_each_child, false);
    actor->extra->child_stop = nullptr;
    free(stop->children.ids);
    free(stop);
    return false;
}
