/* Backpressure between a mailbox and its senders.
 *
 * A tell that has succeeded is never rejected later for lack of capacity. So a tell from another
 * node, or one that a router has buffered, is delivered with `forces_delivery` set: it may exceed a
 * limit, and the sends that follow it are rejected at their source instead. */
#ifndef MS_RUNTIME_ACTOR_BACKPRESSURE_H
#define MS_RUNTIME_ACTOR_BACKPRESSURE_H

#include "runtime/actor/resource_table.h"
#include "runtime/system.h"

typedef enum {
    MS__UNCONGESTED,
    MS__RECEIVER_SLOW,  /* Senders wait. */
    MS__RECEIVER_FULL,  /* Tells fail with MS_EFULL. */
    MS__SUBSCRIBER_FULL /* The same, but the topic's other subscribers still get the message. */
} ms__congestion;

/* Call when a send to `to` exceeds a limit. Returns MS_EFULL, or MS_SLOW if delivery is forced, in
 * which case it sets `domain->overflow`. `flow` is 0 for a local actor. */
int ms__handle_overflow(ms_domain *domain, ms_id to, uint32_t flow);

/* Sets `forces_delivery`, and returns its previous value for the caller to restore. */
static inline bool ms__force_delivery(ms_domain *domain, bool forces_delivery) {
    bool previous = domain->forces_delivery;
    domain->forces_delivery = forces_delivery;
    return previous;
}

/* Returns the congestion of a local actor that has applied backpressure. `progress` starts at 0,
 * and the caller keeps it between calls. Takes the lock of the actor's send policy. */
ms__congestion ms__get_congestion(ms_system *system, ms_id id, uint64_t *progress);

/* MS_OK, MS_SLOW or MS_EFULL, for a mailbox that already counts the message being sent. */
int ms__check_backpressure(ms_domain *domain, ms__actor *target, ms_id to);
/* Polls a backpressure wait, and either wakes the sender or arms the wait again. */
void ms__poll_backpressure_wait(ms_domain *domain, ms__actor_resource *resource);

#endif
