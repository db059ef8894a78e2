/* Batches consecutive small tells to one actor in another domain. */
#ifndef MS_RUNTIME_OUTBOX_H
#define MS_RUNTIME_OUTBOX_H

#include "runtime/system.h"

/* Adds a tell for `target`, which is the outbox's `to`. Returns MS_OK or MS_SLOW. */
int ms__outbox_add(ms_domain *domain, ms__actor *target, ms_msg *msg);
void ms__outbox_flush(ms_domain *domain);
/* The same from another thread, while the domain may be running. */
void ms__outbox_flush_from_watchdog(ms_domain *domain);
void ms__handle_batch(ms_domain *domain, ms_msg *batch);

static inline void ms__outbox_flush_if_pending(ms_domain *domain) {
    if (MS_UNLIKELY(MS_LOAD_RELAXED(domain->outbox.size))) ms__outbox_flush(domain);
}

#endif
