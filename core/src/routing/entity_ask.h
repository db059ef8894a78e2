/* Explains the timeout of an ask that went to an entity or a singleton.
 *
 * The request records the router and the entity's id. Shortly before its deadline, a probe asks the
 * owner's node what the entity is doing, and follows the chain of pending asks from actor to actor,
 * across nodes, to detect a cycle. The results are stored with the request, for the error text. */
#ifndef MS_ROUTING_ENTITY_ASK_H
#define MS_ROUTING_ENTITY_ASK_H

#include "routing/send_policy.h"

typedef struct ms__entity_ask {
    ms_id router;
    ms_id entity;     /* The local actor that received the ask, or 0. */
    int64_t deadline; /* Of the current wait while its probe is still to be sent, or else 0. */
    char *activity, *cycle; /* What the probe has reported, or nullptr. */
    size_t id_size;         /* 0 for a singleton. */
    uint8_t id[];           /* Encoded. */
} ms__entity_ask;

/* Records the destination of `ask` with its request, if the current actor is the one that asks.
 * Returns the record, which the request owns, or nullptr. */
ms__entity_ask *ms__entity_ask_record(ms_domain *domain, const ms__send_policy *policy,
                                      const ms_msg *ask);
void ms__entity_ask_free(ms__entity_ask *record);

/* Begins a wait or a pipe: records the entity in the `waits_on` of an actor that waits, and returns
 * the time to arm `request` for, which is earlier than `deadline`. */
int64_t ms__entity_ask_schedule_probe(ms_domain *domain, ms__actor_resource *request,
                                      int64_t deadline);
/* Returns false if no probe is scheduled. Otherwise sends it, and arms `request` for its deadline.
 */
bool ms__entity_ask_send_probe(ms_domain *domain, ms__actor_resource *request);
/* Takes an MS__WAIT_PROBE for `actor` of this domain, or for the node if `actor` is nullptr. */
void ms__entity_ask_handle_probe(ms_domain *domain, ms__actor *actor, ms_msg *probe);

/* Appends the timeout's error text. */
void ms__entity_ask_explain(ms__text *text, ms_domain *domain, const ms__actor_resource *request,
                            int64_t waited);

#endif
