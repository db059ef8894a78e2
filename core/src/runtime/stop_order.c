/* Lists the entity routers and the actors with stop hooks in shutdown order. */
#include "runtime/stop_order.h"

constexpr size_t NO_PARENT = SIZE_MAX;
/* The margin prevents an overflow when several threads reserve a rank at once. */
constexpr uint32_t MAX_START_RANK = UINT32_MAX - UINT16_MAX;
enum { MAX_KEPT_IN_ORDER = 8 };

typedef struct {
    ms_id id;
    uint64_t rank;
    size_t index, parent_index; /* In the order of discovery. */
    bool is_listed;
    bool is_supervised; /* It started together with an ancestor that only its parent may stop. */
    bool is_added_later;
} candidate;

typedef struct {
    candidate *items;
    size_t count, capacity;
} candidate_list;

uint32_t ms_reserve_start_rank(ms_system *system) {
    constexpr uint32_t increment = 2 * MS__START_RANK_STEP;
    uint32_t rank = MS_LOAD_RELAXED(system->start_rank);
    if (rank >= MAX_START_RANK) return rank;
    return atomic_fetch_add_explicit(&system->start_rank, increment, memory_order_relaxed) +
           increment;
}

static candidate *add_candidate(candidate_list *list, ms_id id, uint64_t rank) {
    if (list->count == list->capacity) {
        list->capacity = 2 * list->capacity + 16;
        list->items = ms__realloc_or_abort(list->items, list->capacity * sizeof *list->items);
    }
    list->items[list->count] = (candidate){.id = id, .rank = rank, .index = list->count};
    return &list->items[list->count++];
}

static int compare_newest_first(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    if (a->rank != b->rank) return a->rank > b->rank ? -1 : 1;
    return (a->index < b->index) - (a->index > b->index);
}

/* Frees `list`. */
static ms__id_list sort_listed(candidate_list *list) {
    size_t count = 0;
    for (size_t i = 0; i < list->count; i++) {
        if (list->items[i].is_listed) list->items[count++] = list->items[i];
    }
    if (count) qsort(list->items, count, sizeof *list->items, compare_newest_first);
    ms__id_list ids = {};
    for (size_t i = 0; i < count; i++) ms__id_list_add(&ids, list->items[i].id);
    free(list->items);
    return ids;
}

size_t ms__begin_stop_batch(ms__stop_schedule *schedule, size_t count, int64_t now,
                            int64_t deadline) {
    if (schedule->batch_count)
        schedule->durations[schedule->batch_count % 2] = now - schedule->batch_started_at;
    schedule->batch_count++;
    schedule->batch_started_at = now;
    /* Neither one slow hook nor a slow beginning is a reason to abandon the order. */
    bool is_early = now - schedule->started_at < (deadline - schedule->started_at) / 4;
    int64_t duration = ms__min(schedule->durations[0], schedule->durations[1]);
    int64_t step_count = (deadline - now) / ms__max(duration, 1);
    if (is_early || count == 1 || step_count >= (int64_t)count) return 1;
    return count - (size_t)ms__min(ms__max(step_count - 2, 1), MAX_KEPT_IN_ORDER);
}

ms__id_list ms__list_entity_routers(ms_system *system) {
    candidate_list routers = {};
    for (uint32_t number = 1; number <= MS_LOAD_RELAXED(system->page_count); number++) {
        ms__page *page = ms__get_page(system, (ms_id)number << MS__PAGE_BITS);
        for (unsigned i = 0; page && MS_LOAD_RELAXED(page->send_policies) && i < MS__PAGE_ACTORS;
             i++) {
            ms_id id = ms__get_actor_id(&page->actors[i]);
            uint64_t rank;
            if (system->routing.get_shutdown_rank(system, id, &rank))
                add_candidate(&routers, id, rank)->is_listed = true;
        }
    }
    return sort_listed(&routers);
}

static bool is_stoppable(const ms_system *system, const ms__actor *actor) {
    const ms_domain *owner_domain = ms__get_page(system, ms__get_actor_id(actor))->owner_domain;
    return ms__get_state(actor) != MS__REMOTE_CHILD_PROXY && !owner_domain->attached &&
           ms__get_actor_id(actor) != system->user;
}

/* Adds the descendants of `root` in preorder, oldest first, leaving out those without hooks that
 * have no children. */
static void add_descendants(candidate_list *list, ms_system *system, ms_id root) {
    ms__id_list pending = {}, parent_indexes = {};
    ms__id_list_add_children(&pending, system, root);
    for (size_t parent_index = NO_PARENT; pending.count;) {
        while (parent_indexes.count < pending.count) ms__id_list_add(&parent_indexes, parent_index);
        ms_id id = pending.ids[--pending.count];
        size_t own_parent_index = parent_indexes.ids[--parent_indexes.count];
        const ms__actor *actor = ms__find_actor(system, id);
        if (!actor || !is_stoppable(system, actor)) continue;
        bool has_hooks = MS_LOAD_RELAXED(actor->shared_flags) & MS__CLEANUP_REQUESTED;
        if (!has_hooks && !MS_LOAD_RELAXED(actor->child_count)) continue;
        uint32_t start_rank = MS_LOAD_RELAXED(actor->start_rank);
        candidate *added = add_candidate(list, id, start_rank / MS__START_RANK_STEP);
        added->parent_index = own_parent_index;
        added->is_listed = has_hooks;
        added->is_added_later = start_rank & MS__IS_ADDED_LATER;
        if (own_parent_index != NO_PARENT && !added->is_added_later) {
            const candidate *parent = &list->items[own_parent_index];
            bool is_in_subtree_step = parent->is_supervised || parent->is_added_later;
            /* A stream owes its parent its result, whose failure that parent must not act on. */
            added->is_supervised = start_rank & MS__IS_STOPPED_BY_PARENT ||
                                   MS_LOAD_RELAXED(actor->pending_reply_count) ||
                                   (is_in_subtree_step && parent->rank == added->rank);
        }
        parent_index = added->index;
        ms__id_list_add_children(&pending, system, id);
    }
    free(pending.ids);
    free(parent_indexes.ids);
}

ms__id_list ms__list_actors_with_stop_hooks(ms_system *system) {
    candidate_list list = {};
    add_descendants(&list, system, system->root);
    size_t system_count = list.count;
    add_descendants(&list, system, system->user);
    for (size_t i = list.count; i--;) {
        candidate *each = &list.items[i];
        /* An elastic pool may start more workers for later hooks, so it keeps its own step. */
        if ((each->is_supervised || each->is_added_later) && each->parent_index != NO_PARENT)
            list.items[each->parent_index].is_listed |= each->is_listed;
        /* The children of `/system` serve every stop hook, and stop last. */
        if (each->is_supervised || (i < system_count && each->parent_index == NO_PARENT))
            each->is_listed = false;
    }
    return sort_listed(&list);
}
