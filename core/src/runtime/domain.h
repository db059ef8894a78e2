/* A domain: its inbox, and the turns of its actors. */
#ifndef MS_RUNTIME_DOMAIN_H
#define MS_RUNTIME_DOMAIN_H

#include "runtime/system.h"

/* Puts the actor at the front of the ready queue. Returns false if the others have been overtaken
 * too often. */
bool ms__jump_queue(ms_domain *domain, ms__actor *actor);
/* Returns a new or reused domain, or nullptr at MS__MAX_DOMAINS. The caller holds the system's
 * lock. */
ms_domain *ms__domain_add(ms_system *system, const ms_engine *engine, unsigned dispatcher);
void ms__domain_close_engine(ms_domain *domain);
void ms__domain_free(ms_domain *domain);
/* Parks the domain and returns true, unless a message or an interrupt is pending. */
bool ms__domain_try_sleep(ms_domain *domain);
/* Transfers an attached domain to the worker threads. */
void ms__domain_detach(ms_domain *domain);
/* Any thread. Pushes `msg` on the inbox, and schedules the domain if it was parked. */
void ms__domain_post(ms_domain *from, ms_domain *domain, ms_msg *msg);
/* Any thread. Sets interrupt flags, and schedules the domain if it was parked. */
void ms__domain_wake(ms_domain *domain, unsigned interrupt_flags);
/* Dispatches the inbox and the expired timers. */
void ms__domain_poll(ms_domain *domain);
/* Runs one time slice. Returns true if the domain must run again; otherwise it is parked. */
bool ms__domain_run(ms_domain *domain);
/* Wakes the domains whose deadlines have passed, and returns the next deadline. */
int64_t ms__run_expired_timers(ms_system *system, int64_t now);
/* Whether no domain is running or has an `activity` of this kind in progress. */
bool ms__is_system_inactive(ms_system *system, ms__activity activity);
/* During a shutdown: whether a reply that an actor awaits may depend on a periodic timer. */
bool ms__needs_ticks(ms_system *system);

static inline void ms__make_ready(ms_domain *domain, ms__actor *actor) {
    if (actor->flags & MS__QUEUED) return;
    actor->flags |= MS__QUEUED;
    if (MS_UNLIKELY(actor->flags & MS__DEPTH_FIRST) && ms__jump_queue(domain, actor)) return;
    actor->next = nullptr;
    if (domain->ready_head) {
        domain->ready_tail->next = actor;
    } else {
        domain->ready_head = actor;
    }
    domain->ready_tail = actor;
}

#endif
