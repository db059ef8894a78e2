/* The interface through which the runtime reaches routing/, which implements it.
 *
 * An actor with a bounded mailbox or a route has a *send policy*, which the sender applies. Its id
 * has the MS__HAS_SEND_POLICY bit, so a send to any other actor calls none of these hooks. */
#ifndef MS_RUNTIME_SEND_POLICY_H
#define MS_RUNTIME_SEND_POLICY_H

#include "runtime/actor/resource_table.h"

typedef struct ms__id_list ms__id_list;

/* A snapshot of a send policy. It is all zero for an actor that has none. */
typedef struct {
    bool is_router;
    bool exceeds_capacity; /* A bounded mailbox with MS_WAIT has accepted more than its capacity. */
    bool rejects_sends;    /* A bounded mailbox with MS_REJECT is full. */
    uint64_t rejected_count;
} ms__send_policy_state;

/* routing/hooks.c names the function behind each hook, and that function's header documents it. */
typedef struct {
    /* Every send policy. */
    void (*install)(ms__page *page, ms_id id, const ms_spawn_options *options);
    int (*submit)(ms_domain *domain, ms_id to, ms_msg *msg, bool direct);
    ms__send_policy_state (*get_state)(ms_system *system, ms_id id);
    bool (*prepare_stop)(ms_domain *domain, ms__actor *actor);
    void (*remove)(ms_domain *domain, ms_id id);
    void (*destroy)(ms__send_policy *policy);

    /* Bounded mailboxes. */
    ms_msg *(*take_buffered)(ms_domain *domain, ms__actor *actor);
    void (*add_count)(ms_domain *domain, ms__actor *actor, int change);

    /* Routers and pools. */
    void (*dispatch_next)(ms_domain *domain, ms__actor *worker);
    void (*withdraw_worker)(ms_domain *domain, ms__actor *worker);
    bool (*requeue)(ms_domain *domain, ms_id router, ms__queue *messages);
    void (*on_barrier_passed)(ms_domain *domain, ms_id router);
    ms_id (*find_busiest_routee)(ms_system *system, ms_id router);
    bool (*add_buffering_cause)(ms__text *text, ms_system *system, ms_id router);

    /* Entities. */
    void (*on_entity_started)(ms_domain *domain, ms__actor *actor);
    void (*on_entity_ending)(ms_domain *domain, ms__actor *actor);
    void (*on_entity_ended)(ms_domain *domain, ms__actor *actor, ms__queue *unhandled);
    bool (*passivate)(ms_domain *domain, ms__actor *actor, bool only_if_idle);
    bool (*deliver_buffered)(ms_domain *domain, ms__actor *actor, bool is_stalled);
    bool (*is_singleton)(ms_domain *domain, const ms__actor *actor);
    bool (*drain_entities)(ms_domain *domain, ms__actor *router);
    void (*start_drain_probe)(ms_domain *domain, ms__actor *actor);
    bool (*get_shutdown_rank)(ms_system *system, ms_id router, uint64_t *rank);
    bool (*shut_down_entities)(ms_domain *domain, ms_id router, ms__id_list *draining);

    /* Requests that have an `entity_ask`. */
    int64_t (*schedule_probe)(ms_domain *domain, ms__actor_resource *request, int64_t deadline);
    bool (*send_probe)(ms_domain *domain, ms__actor_resource *request);
    void (*handle_probe)(ms_domain *domain, ms__actor *actor, ms_msg *probe);
    void (*explain_timeout)(ms__text *text, ms_domain *domain, const ms__actor_resource *request,
                            int64_t waited);
    void (*free_entity_ask)(struct ms__entity_ask *record);
} ms__routing_hooks;

#endif
