/* Predicates for MS_ASSERT that several files of the core share. */
#ifndef MS_RUNTIME_ACTOR_INVARIANTS_H
#define MS_RUNTIME_ACTOR_INVARIANTS_H

#include "runtime/system.h"

/* Whether some thread has taken `domain` to run it or to schedule it. */
static inline bool ms__is_domain_awake(const ms_domain *domain) {
    return MS_LOAD_RELAXED(domain->inbox) != MS__INBOX_PARKED;
}

/* Whether the thread that uses `domain` may access the non-atomic fields of `actor`. */
static inline bool ms__is_owner_domain(const ms_domain *domain, const ms__actor *actor) {
    return ms__get_page(domain->system, ms__get_actor_id(actor))->owner_domain == domain;
}

/* Whether the packed message count and byte count in `mailbox_size` can include `msg`. */
static inline bool ms__size_includes(uint64_t mailbox_size, const ms_msg *msg) {
    return (int64_t)mailbox_size > 0 && ms__size_get_count(mailbox_size) > 0 &&
           ms__size_get_bytes(mailbox_size) >= ms__size_get_bytes(ms__get_msg_charge(msg));
}

#endif
