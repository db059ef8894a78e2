/* Schedules and runs a domain's maintenance, which returns unused memory to the OS. */
#include "runtime/maintenance.h"

#include "runtime/actor/record_pages.h"
#include "runtime/actor/resource_chunks.h"
#include "runtime/domain.h"

#include <sys/mman.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

constexpr int64_t MAINTENANCE_DELAY = MS_SECOND;

void ms__release_pages(void *start, size_t size) {
    size_t page_size = (size_t)getpagesize(), padding = -(uintptr_t)start % page_size;
    if (size < padding + page_size) return;
    madvise((char *)start + padding, (size - padding) / page_size * page_size, MADV_DONTNEED);
}

void ms_schedule_maintenance(ms_domain *domain, int64_t delay) {
    if (domain->system->platform->is_virtual) return;
    ms__resource_table_arm_maintenance(domain, ms__add_delay(ms_now(domain->system), delay));
}

uint64_t ms_get_turn_count(const ms_domain *domain) { return MS_LOAD_RELAXED(domain->turn_count); }

void ms_request_reclaim(ms_domain *requester) {
    ms_system *system = requester->system;
    if (system->platform->is_virtual) return;
    for (unsigned i = atomic_load(&system->domain_count); i--;) {
        ms_domain *domain = system->domains[i];
        if (domain == requester || domain->attached || !MS_LOAD_RELAXED(domain->memory)) continue;
        atomic_fetch_or(&domain->maintenance, MS__MAINTENANCE_URGENT);
        ms__domain_wake(domain, MS__POLL_NOW | MS__SLICE_OVER);
    }
}

bool ms_is_reclaim_pending(const ms_domain *requester) {
    const ms_system *system = requester->system;
    for (unsigned i = atomic_load(&system->domain_count); i--;) {
        const ms_domain *domain = system->domains[i];
        if (domain != requester && atomic_load(&domain->maintenance) & MS__MAINTENANCE_URGENT &&
            !MS_LOAD_RELAXED(domain->stuck)) {
            return true;
        }
    }
    return false;
}

/* Frees the pooled message blocks, and has malloc return its free pages. At most one domain does
 * this in each MAINTENANCE_DELAY. */
static void trim_malloc(ms_domain *domain) {
    ms__global_free_list *free_list = &domain->system->free_list;
    int64_t now = ms_now(domain->system), earliest = MS_LOAD_RELAXED(free_list->next_trim_time);
    if (now < earliest || !atomic_compare_exchange_strong(&free_list->next_trim_time, &earliest,
                                                          now + MAINTENANCE_DELAY))
        return;
    MS_STORE_RELAXED(free_list->should_trim, false);
    ms__pool_clear(&domain->pool);
    ms__global_free_list_clear(free_list);
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

static void release_unused_entries(ms_domain *domain) {
    atomic_fetch_and(&domain->maintenance, ~(unsigned)MS__HAS_LARGE_TABLES);
    bool released_records = ms__release_record_pages(domain);
    bool released_resources = ms__release_resource_chunks(domain);
    /* Their owners' names, messages and watch lists were freed too. */
    if (released_records || released_resources)
        MS_STORE_RELAXED(domain->system->free_list.should_trim, true);
}

static bool maintain_engine(ms_domain *domain, bool is_urgent) {
    const ms_engine *engine = domain->engine_state ? MS_LOAD_RELAXED(domain->engine) : nullptr;
    return engine && engine->maintain && engine->maintain(domain->engine_state, is_urgent);
}

bool ms__maintain_domain(ms_domain *domain) {
    unsigned flags = MS_LOAD_RELAXED(domain->maintenance);
    if (flags & MS__MAINTENANCE_URGENT) {
        maintain_engine(domain, true);
        atomic_fetch_and(&domain->maintenance, ~(unsigned)MS__MAINTENANCE_URGENT);
    }
    if (!(flags & MS__MAINTENANCE_DUE)) {
        if (!domain->is_maintenance_scheduled) ms_schedule_maintenance(domain, MAINTENANCE_DELAY);
        domain->is_maintenance_scheduled = true;
        return false;
    }
    if (maintain_engine(domain, false)) return true;
    atomic_fetch_and(&domain->maintenance, ~(unsigned)MS__MAINTENANCE_DUE);
    domain->is_maintenance_scheduled = false;
    if (flags & MS__HAS_LARGE_TABLES) release_unused_entries(domain);
    if (MS_LOAD_RELAXED(domain->system->free_list.should_trim)) trim_malloc(domain);
    if (MS_LOAD_RELAXED(domain->system->free_list.should_trim))
        ms_schedule_maintenance(domain, MAINTENANCE_DELAY);
    return false;
}
