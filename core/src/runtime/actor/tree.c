/* The actor tree: allocates records, links them to their parents, and recycles them. */
#include "runtime/actor/tree.h"
#include "runtime/actor/invariants.h"
#include "runtime/actor/record_pages.h"

static ms__actor *get_record_by_slot(const ms_system *system, uint32_t slot) {
    return ms__get_record(ms__get_page(system, slot), slot);
}

static int allocate_page(ms_domain *owner_domain) {
    ms_system *system = owner_domain->system;
    ms__page *page = aligned_alloc(MS_CACHE_LINE, sizeof *page);
    if (!page) return MS_ENOMEM;
    uint32_t number = atomic_fetch_add(&system->page_count, 1) + 1;
    if (number > MS__SLOT_MASK >> MS__PAGE_BITS) {
        atomic_fetch_sub(&system->page_count, 1);
        free(page);
        return MS_ELIMIT;
    }
    memset(page, 0, sizeof *page);
    page->owner_domain = owner_domain;
    page->number = number;
    page->first_index = owner_domain->record_count + 1;
    owner_domain->record_count += MS__PAGE_ACTORS;
    atomic_store_explicit(&system->pages[number], page, memory_order_release);
    owner_domain->newest_page = page;
    return MS_OK;
}

static int add_page(ms_domain *owner_domain) {
    int status = ms__reuse_record_page(owner_domain) ? MS_OK : allocate_page(owner_domain);
    if (status == MS_OK) owner_domain->newest_page_used_count = 0;
    ms__flag_many_records(owner_domain);
    return status;
}

/* Actors are counted only once there are more records than the limit, so that spawns far below it
 * share no counter. Concurrent spawns may exceed the limit slightly. */
static bool is_at_actor_limit(ms_system *system) {
    uint64_t limit = system->config.max_actors, actors = 0;
    if (MS_LIKELY((uint64_t)MS_LOAD_RELAXED(system->page_count) * MS__PAGE_ACTORS <= limit))
        return false;
    for (unsigned i = atomic_load(&system->domain_count); i--;) {
        if (!system->domains[i]->attached)
            actors += MS_LOAD_RELAXED(system->domains[i]->actor_count);
    }
    return actors >= limit;
}

/* Under the owner domain's lock. The record has its previous id, with MS__TERMINATED_BIT. */
static int claim_record(ms_domain *owner_domain, ms__actor **record) {
    MS_ASSERT(ms__is_lock_held(&owner_domain->lock));
    if (owner_domain->free_count <= MS__RECORD_QUARANTINE) {
        bool has_unused_record =
            owner_domain->newest_page && owner_domain->newest_page_used_count < MS__PAGE_ACTORS;
        int status = has_unused_record ? MS_OK : add_page(owner_domain);
        if (status == MS_OK) {
            ms__page *page = owner_domain->newest_page;
            ms_id slot =
                (ms_id)page->number << MS__PAGE_BITS | owner_domain->newest_page_used_count;
            *record = &page->actors[owner_domain->newest_page_used_count];
            (*record)->data.index = page->first_index + owner_domain->newest_page_used_count++;
            MS_STORE_RELAXED((*record)->id, page->generation | slot | MS__TERMINATED_BIT);
            return MS_OK;
        }
        if (!owner_domain->free_count) return status;
    }
    *record = owner_domain->free_head;
    MS_ASSERT(ms__get_state(*record) == MS__DEAD &&
              MS_LOAD_RELAXED((*record)->id) & MS__TERMINATED_BIT);
    MS_ASSERT(!(*record)->mailbox.head && !(*record)->current && !(*record)->first_resource);
    owner_domain->free_head = (*record)->next;
    owner_domain->free_count--;
    if (owner_domain->free_count) __builtin_prefetch(owner_domain->free_head, 1);
    return MS_OK;
}

static void reset_record(ms__actor *actor, ms_id parent, ms__entry *name,
                         const ms_spawn_options *options) {
    free(actor->name);
    free(actor->reason);
    actor->name = name;
    actor->reason = nullptr;
    actor->parent = parent;
    actor->flags = MS__UNSTARTED | (options->managed ? MS__MANAGED | MS__START_UNREPORTED : 0) |
                   (options->cleanup_first ? MS__CLEANUP_FIRST : 0) |
                   (options->fed ? MS__PULLS_WORK : 0);
    actor->pending_transition = MS__NO_TRANSITION;
    actor->reason_code = MS__NORMAL;
    actor->data = (ms_actor_data){.index = actor->data.index};
    actor->spawn_count = 0;
    if (options->remote_parent) ms__get_extra(actor)->remote_parent = options->remote_parent;
    if (options->stop_timeout) ms__get_extra(actor)->stop_timeout = options->stop_timeout;
    MS_STORE_RELAXED(actor->handled_count, 0);
    MS_STORE_RELAXED(actor->restart_count, 0);
    MS_STORE_RELAXED(actor->stalled_progress, 0);
    MS_STORE_RELAXED(actor->shared_flags, 0);
    MS_STORE_RELAXED(actor->state, MS__NEW);
}

static void publish_id(ms__actor *actor, ms_id id) {
    /* Release: a thread that sees the id in ms__has_id also sees the reset record. */
    atomic_store_explicit(&actor->id, id, memory_order_release);
}

/* Under the lock of the parent's domain. */
static int link_to_parent(ms_domain *parent_domain, ms__actor *actor, ms_id id) {
    MS_ASSERT(ms__is_lock_held(&parent_domain->lock));
    ms__actor *parent = ms__find_actor(parent_domain->system, actor->parent);
    ms__entry *name = actor->name;
    if (!parent || MS_LOAD_RELAXED(parent->shared_flags) & MS__SPAWN_CLOSED) return MS_ECLOSED;
    if (name) {
        if (ms__map_find(&parent_domain->names, name->key, name->key_size)) return MS_EEXIST;
        name->value.number = id;
        ms__map_link(&parent_domain->names, name);
    }
    MS_ASSERT(!parent->newest_child == !MS_LOAD_RELAXED(parent->child_count));
    uint32_t slot = id & MS__SLOT_MASK;
    actor->older_sibling = parent->newest_child;
    actor->newer_sibling = 0;
    if (parent->newest_child) {
        get_record_by_slot(parent_domain->system, parent->newest_child)->newer_sibling = slot;
    }
    parent->newest_child = slot;
    MS_ADD_SINGLE_WRITER(parent->child_count, 1);
    publish_id(actor, id);
    return MS_OK;
}

int ms__tree_add(ms_domain *owner_domain, ms_id parent, const ms_spawn_options *options,
                 ms__actor **added) {
    if (!owner_domain->attached && is_at_actor_limit(owner_domain->system)) return MS_ELIMIT;
    ms__entry *name = nullptr;
    if (options->name) {
        if (!(name = ms__entry_new(sizeof parent + options->name_size))) return MS_ENOMEM;
        memcpy(name->key, &parent, sizeof parent);
        memcpy(name->key + sizeof parent, options->name, options->name_size);
    }
    ms__actor *actor;
    uv_mutex_lock(&owner_domain->lock);
    int status = claim_record(owner_domain, &actor);
    if (status != MS_OK) {
        uv_mutex_unlock(&owner_domain->lock);
        free(name);
        return status;
    }
    ms_id id = (ms__get_actor_id(actor) & ~MS__HAS_SEND_POLICY) + MS__GENERATION;
    if (options->capacity || options->route) id |= MS__HAS_SEND_POLICY;
    MS_STORE_RELAXED(actor->id, id | MS__TERMINATED_BIT);
    reset_record(actor, parent, name, options);
    MS_ADD_SINGLE_WRITER(owner_domain->actor_count, 1);

    ms_domain *parent_domain =
        parent ? ms__get_page(owner_domain->system, parent)->owner_domain : owner_domain;
    if (parent_domain != owner_domain || id & MS__HAS_SEND_POLICY) {
        uv_mutex_unlock(&owner_domain->lock);
        if (id & MS__HAS_SEND_POLICY)
            owner_domain->system->routing.install(ms__get_page(owner_domain->system, id), id,
                                                  options);
        uv_mutex_lock(&parent_domain->lock);
    }
    if (parent) {
        status = link_to_parent(parent_domain, actor, id);
    } else {
        publish_id(actor, id);
    }
    uv_mutex_unlock(&parent_domain->lock);
    if (status != MS_OK) {
        free(actor->extra);
        actor->extra = nullptr;
        ms__tree_recycle(owner_domain, actor);
    }
    *added = actor;
    return status;
}

bool ms__tree_mark_terminated(ms_domain *domain, ms__actor *actor) {
    ms_system *system = domain->system;
    ms__page *page = ms__get_page(system, actor->parent);
    ms__actor *parent = ms__get_record(page, actor->parent);
    /* The reason outlives the actor, so it leaves the byte count now. The record's next user frees
     * it. */
    if (actor->reason)
        domain->pool.unreported_bytes -= (int64_t)sizeof(ms_msg) + actor->reason->size;

    uv_mutex_lock(&page->owner_domain->lock);
    MS_ASSERT(ms__is_owner_domain(domain, actor) &&
              !(MS_LOAD_RELAXED(actor->id) & MS__TERMINATED_BIT));
    MS_ASSERT(MS_LOAD_RELAXED(parent->child_count) > 0);
    MS_ASSERT((ms__get_actor_id(actor) & MS__SLOT_MASK) ==
              (actor->newer_sibling
                   ? get_record_by_slot(system, actor->newer_sibling)->older_sibling
                   : parent->newest_child));
    if (actor->name) ms__map_unlink(&page->owner_domain->names, actor->name);
    if (actor->older_sibling) {
        get_record_by_slot(system, actor->older_sibling)->newer_sibling = actor->newer_sibling;
    }
    if (actor->newer_sibling) {
        get_record_by_slot(system, actor->newer_sibling)->older_sibling = actor->older_sibling;
    } else {
        parent->newest_child = actor->older_sibling;
    }
    MS_ADD_SINGLE_WRITER(parent->child_count, -1);
    MS_STORE_RELAXED(actor->id, ms__get_actor_id(actor) | MS__TERMINATED_BIT);
    bool awaited =
        MS_LOAD_RELAXED(parent->awaits_each_child) ||
        (!parent->newest_child && MS_LOAD_RELAXED(parent->shared_flags) & MS__AWAITS_CHILDREN);
    uv_mutex_unlock(&page->owner_domain->lock);
    return awaited;
}

void ms__tree_recycle(ms_domain *domain, ms__actor *actor) {
    MS_STORE_RELAXED(actor->state, MS__DEAD);
    uv_mutex_lock(&domain->lock);
    MS_ASSERT(ms__is_owner_domain(domain, actor) && MS_LOAD_RELAXED(domain->actor_count) > 0);
    MS_ASSERT(MS_LOAD_RELAXED(actor->id) & MS__TERMINATED_BIT && !(actor->flags & MS__QUEUED));
    MS_ASSERT(!actor->newest_child && !actor->mailbox.head && !actor->current &&
              !actor->first_resource);
    MS_ADD_SINGLE_WRITER(domain->actor_count, -1);
    if (ms__get_actor_id(actor) + 2 * MS__GENERATION <
        MS__ID_LIMIT) { /* Otherwise its generations are exhausted. */
        actor->next = nullptr;
        if (domain->free_count++) {
            domain->free_tail->next = actor;
        } else {
            domain->free_head = actor;
        }
        domain->free_tail = actor;
    }
    uv_mutex_unlock(&domain->lock);
}

bool ms__tree_visit_children(ms_system *system, ms_id id, void (*visit)(void *, ms__actor *),
                             void *context) {
    ms__page *page = ms__get_page(system, id);
    if (!page) return false;
    ms__actor *parent = ms__get_record(page, id);
    uv_mutex_lock(&page->owner_domain->lock);
    uint32_t slot = ms__has_id(parent, id) ? parent->newest_child : 0;
    bool has_children = slot != 0;
    while (slot && visit) {
        ms__actor *child = get_record_by_slot(system, slot);
        slot = child->older_sibling;
        visit(context, child);
    }
    uv_mutex_unlock(&page->owner_domain->lock);
    return has_children;
}

typedef struct {
    ms_id *ids;
    size_t capacity, count;
} id_list;

static void list_child(void *context, ms__actor *child) {
    id_list *list = context;
    if (list->count < list->capacity) list->ids[list->count] = ms__get_child_id(child);
    list->count++;
}

size_t ms_children(ms_system *system, ms_id id, ms_id *children, size_t capacity) {
    id_list list = {children, capacity, 0};
    ms__tree_visit_children(system, id, list_child, &list);
    size_t stored = list.count < capacity ? list.count : capacity;
    for (size_t i = 0; i < stored / 2; i++) {
        ms_id newer = children[i];
        children[i] = children[stored - 1 - i];
        children[stored - 1 - i] = newer;
    }
    return list.count;
}

void ms__tree_free(ms_system *system) {
    for (uint32_t number = 1; number <= MS_LOAD_RELAXED(system->page_count); number++) {
        ms__page *page = MS_LOAD_RELAXED(system->pages[number]);
        if (!page) continue;
        _Atomic(ms__send_policy *) *policies = MS_LOAD_RELAXED(page->send_policies);
        for (unsigned i = 0; i < MS__PAGE_ACTORS; i++) {
            free(page->actors[i].name);
            free(page->actors[i].reason);
            if (policies && MS_LOAD_RELAXED(policies[i]))
                system->routing.destroy(MS_LOAD_RELAXED(policies[i]));
        }
        free(policies);
        free(page);
    }
    free(system->pages);
}
