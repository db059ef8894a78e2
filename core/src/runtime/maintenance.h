/* Returning memory to the OS after a burst. Maintenance runs between a domain's slices. It is not
 * work: it keeps no process alive, and does not run in a simulation, whose schedule must not depend
 * on the size of a heap. */
#ifndef MS_RUNTIME_MAINTENANCE_H
#define MS_RUNTIME_MAINTENANCE_H

#include "runtime/system.h"

/* The bits of a domain's `maintenance`. */
enum {
    MS__MAINTENANCE_DUE = 1,
    MS__MAINTENANCE_URGENT = 2, /* Another domain waits for memory. */
    MS__HAS_LARGE_TABLES = 4    /* Of actor records or resources, which may become unused. */
};

/* A domain with no more actor records and resources than this keeps them all. */
enum { MS__MIN_RELEASED_ENTRIES = 4096 };

static inline bool ms__needs_maintenance(const ms_domain *domain) {
    return MS_UNLIKELY(MS_LOAD_RELAXED(domain->maintenance) |
                       MS_LOAD_RELAXED(domain->system->free_list.should_trim));
}

/* On the domain's thread. Does or schedules maintenance, and returns true if more is due now. */
bool ms__maintain_domain(ms_domain *domain);

/* Releases the pages that lie wholly within the range. Each byte is then unchanged or zero. */
void ms__release_pages(void *start, size_t size);

#endif
