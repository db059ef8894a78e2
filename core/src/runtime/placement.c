/* Placement: selects the domain of a new actor. Actors never migrate, so parallelism takes priority
 * over locality: consecutive children go to different domains. Only a burst, which is many live
 * children spawned in one handler without a wait, is placed in runs of growing length. */
#include "runtime/placement.h"
#include "runtime/actor/tree.h"
#include "runtime/domain.h"
#include "runtime/system.h"

enum { DOMAINS_PER_THREAD = 4, MAX_RUN_BITS = 8 };
/* With this many unstarted actors in a domain, every core already has work. A parent's first
 * children then stay in its domain and run first, so that the whole of a growing tree is never in
 * memory at the same time. */
enum { DEPTH_FIRST_THRESHOLD = 64, MAX_LOCAL_CHILDREN = 16 };

const char *ms__get_dispatcher_name(const ms_system *system, unsigned dispatcher) {
    if (dispatcher < MS__FIRST_NAMED_DISPATCHER) return dispatcher ? "isolated" : "default";
    return system->config.dispatchers[dispatcher - MS__FIRST_NAMED_DISPATCHER].name;
}

unsigned ms__get_dispatcher_thread_count(const ms_system *system, unsigned dispatcher) {
    if (dispatcher < MS__FIRST_NAMED_DISPATCHER) return dispatcher ? 0 : system->config.threads;
    return system->config.dispatchers[dispatcher - MS__FIRST_NAMED_DISPATCHER].threads;
}

int ms__find_dispatcher(const ms_domain *domain, const char *name, unsigned *dispatcher) {
    const ms_system *system = domain->system;
    *dispatcher =
        name || !domain->domain_pool ? MS__DEFAULT_DISPATCHER : domain->domain_pool->dispatcher;
    if (!name || !strcmp(name, "default")) return MS_OK;
    for (unsigned i = 0; i < system->config.dispatcher_count; i++) {
        *dispatcher = MS__FIRST_NAMED_DISPATCHER + i;
        if (!strcmp(name, system->config.dispatchers[i].name)) return MS_OK;
    }
    return MS_ENOENT;
}

static ms__domain_pool *find_domain_pool(ms_system *system, const ms_engine *engine,
                                         unsigned dispatcher, bool contained) {
    ms__domain_pool *domain_pool = atomic_load(&system->domain_pools);
    while (domain_pool && (domain_pool->engine != engine || domain_pool->dispatcher != dispatcher ||
                           domain_pool->contained != contained))
        domain_pool = domain_pool->next;
    return domain_pool;
}

/* Under the system's lock. */
static ms_domain *grow_domain_pool(ms_system *system, ms__domain_pool *domain_pool) {
    unsigned size = MS_LOAD_RELAXED(domain_pool->size);
    ms_domain *domain = size < MS__MAX_POOL_DOMAINS
                            ? ms__domain_add(system, domain_pool->engine, domain_pool->dispatcher)
                            : nullptr;
    if (!domain) return nullptr;
    domain->domain_pool = domain_pool;
    domain->pool_index = size;
    domain_pool->domains[size] = domain;
    atomic_store(&domain_pool->size, size + 1);
    return domain;
}

static MS_NOINLINE ms__domain_pool *add_domain_pool(ms_system *system, const ms_engine *engine,
                                                    unsigned dispatcher, bool contained) {
    uv_mutex_lock(&system->lock);
    ms__domain_pool *domain_pool = find_domain_pool(system, engine, dispatcher, contained);
    if (!domain_pool && (domain_pool = calloc(1, sizeof *domain_pool))) {
        domain_pool->engine = engine;
        domain_pool->dispatcher = dispatcher;
        domain_pool->contained = contained;
        unsigned size = DOMAINS_PER_THREAD * ms__get_dispatcher_thread_count(system, dispatcher);
        if (system->config.one_domain) size = 1;
        while (size-- && grow_domain_pool(system, domain_pool)) continue;
        domain_pool->next = MS_LOAD_RELAXED(system->domain_pools);
        atomic_store(&system->domain_pools, domain_pool);
    }
    uv_mutex_unlock(&system->lock);
    return domain_pool;
}

/* Counts this spawn, and returns how many earlier children of its burst may still be alive. */
static uint32_t extend_burst(ms_domain *domain, ms_id parent) {
    const ms__actor *spawner = ms__get_current_actor(domain);
    uint32_t handled_count = spawner ? MS_LOAD_RELAXED(spawner->handled_count) : 0;
    if (domain->spawn_burst.spawner != spawner ||
        domain->spawn_burst.handled_count != handled_count) {
        domain->spawn_burst = (ms__spawn_burst){.spawner = spawner, .handled_count = handled_count};
    }
    const ms__actor *record = ms__get_record(ms__get_page(domain->system, parent), parent);
    return (uint32_t)ms__min(domain->spawn_burst.length++, MS_LOAD_RELAXED(record->child_count));
}

/* The base-2 logarithm of the run length: it grows by one each time a burst has covered all
 * `domain_count` domains. */
static unsigned get_run_bits(uint32_t burst_length, unsigned domain_count) {
    return (unsigned)ms__min(31 - __builtin_clz(burst_length / domain_count + 1), MAX_RUN_BITS);
}

static bool stays_local(ms_domain *domain, uint32_t sibling_count) {
    ms__actor *parent = ms__get_current_actor(domain);
    if (!parent || domain->isolated) return false;
    if (!sibling_count) parent->flags &= ~(uint32_t)MS__DEPTH_FIRST;
    if (!sibling_count && domain->unstarted_count >= DEPTH_FIRST_THRESHOLD)
        parent->flags |= MS__DEPTH_FIRST;
    return parent->flags & MS__DEPTH_FIRST && sibling_count < MAX_LOCAL_CHILDREN;
}

static MS_NOINLINE ms_domain *lock_and_grow_pool(ms_system *system, ms__domain_pool *domain_pool) {
    uv_mutex_lock(&system->lock);
    ms_domain *owner_domain = grow_domain_pool(system, domain_pool);
    uv_mutex_unlock(&system->lock);
    return owner_domain;
}

static ms_domain *select_domain(ms_domain *domain, ms__domain_pool *domain_pool, ms_id parent,
                                uint32_t sibling_count, bool anti_affinity) {
    if (domain->domain_pool == domain_pool && !anti_affinity && stays_local(domain, sibling_count))
        return domain;
    unsigned size = atomic_load(&domain_pool->size);
    if (!size)
        return lock_and_grow_pool(domain->system,
                                  domain_pool); /* Its first domains could not be allocated. */
    /* Parents that share a domain start at different indexes, and never at their own domain. */
    uint32_t first = 0;
    if (domain->domain_pool == domain_pool && size > 1) {
        first =
            domain->pool_index + 1 +
            (ms__get_current_actor(domain) ? ms_get_actor_data(domain)->index - 1 : 0) % (size - 1);
    }
    first += (anti_affinity ? sibling_count
                            : sibling_count >> get_run_bits(extend_burst(domain, parent), size)) %
             size;
    for (unsigned i = 0; i < size; i++) {
        ms_domain *owner_domain = domain_pool->domains[(first + i) % size];
        if (!MS_LOAD_RELAXED(owner_domain->stuck)) return owner_domain;
    }
    ms_domain *owner_domain = lock_and_grow_pool(domain->system, domain_pool);
    return owner_domain ? owner_domain : domain_pool->domains[first % size];
}

static int place_near(ms_system *system, const ms_engine *engine, ms_id near,
                      ms_domain **owner_domain) {
    ms__page *page = ms__get_page(system, near);
    if (!page || page->owner_domain->is_unused ||
        MS_LOAD_RELAXED(page->owner_domain->engine) != engine ||
        (page->owner_domain->isolated && !ms__find_actor(system, near))) {
        return MS_EINVAL;
    }
    *owner_domain = page->owner_domain;
    return MS_OK;
}

int ms__place_actor(ms_domain *domain, ms_id parent, uint32_t sibling_count,
                    const ms_engine *engine, const ms_msg *start, const ms_spawn_options *options,
                    ms__actor **actor) {
    ms_system *system = domain->system;
    unsigned dispatcher;
    int status = ms__find_dispatcher(domain, options->dispatcher, &dispatcher);
    if (status != MS_OK) return status;
    ms_domain *owner_domain = nullptr;
    if (!options->isolated && !options->near) {
        bool contained = ms__stall_is_contained(&system->stalls, engine, start);
        ms__domain_pool *domain_pool = find_domain_pool(system, engine, dispatcher, contained);
        if (!domain_pool) domain_pool = add_domain_pool(system, engine, dispatcher, contained);
        if (domain_pool)
            owner_domain =
                select_domain(domain, domain_pool, parent, sibling_count, options->spread);
        status = owner_domain ? ms__tree_add(owner_domain, parent, options, actor) : MS_ELIMIT;
        if (status == MS_OK && owner_domain == domain && ms__get_current_actor(domain)) {
            (*actor)->flags |= ms__get_current_actor(domain)->flags & MS__DEPTH_FIRST;
        }
        return status;
    }
    /* The lock keeps an isolated domain from being released before it has the new actor. */
    uv_mutex_lock(&system->lock);
    if (options->near) {
        status = place_near(system, engine, options->near, &owner_domain);
    } else {
        dispatcher = options->system ? MS__BACKGROUND_DISPATCHER : MS__ISOLATED_DISPATCHER;
        if (!(owner_domain = ms__domain_add(system, engine, dispatcher))) status = MS_ELIMIT;
    }
    if (owner_domain && !options->near) MS_STORE_RELAXED(owner_domain->background, options->system);
    if (status == MS_OK) status = ms__tree_add(owner_domain, parent, options, actor);
    if (status != MS_OK && owner_domain && !options->near) owner_domain->is_unused = true;
    uv_mutex_unlock(&system->lock);
    return status;
}

void ms__release_domain_if_unused(ms_domain *domain) {
    if (MS_LOAD_RELAXED(domain->actor_count) || !domain->engine_state) return;
    ms__domain_close_engine(domain);
    uv_mutex_lock(&domain->system->lock);
    domain->is_unused = !MS_LOAD_RELAXED(domain->actor_count);
    uv_mutex_unlock(&domain->system->lock);
}
