/* The interface through which the runtime and routing/ reach actors on other nodes. cluster/
 * implements it. Any thread may call a hook unless its comment says otherwise. */
#ifndef MS_RUNTIME_REMOTE_TRANSPORT_H
#define MS_RUNTIME_REMOTE_TRANSPORT_H

#include "message/message.h"

/* The steps in which a shutdown leaves the cluster. */
typedef enum { MS__HAND_OVER, MS__SEND_LEAVE, MS__DISCONNECT } ms__leave_step;

typedef struct {
    /* The first two take only a peer's lock, so they may be called under any other lock. */
    /* Sends a tell or an ask, subject to the link's limits. Returns MS_OK, MS_SLOW or an error. */
    int (*try_submit)(ms_domain *domain, ms_id to, ms_msg *msg);
    /* Sends any message, regardless of those limits. */
    void (*deliver)(ms_domain *domain, ms_id to, ms_msg *msg);
    /* Whether a sender that has waited `waited` ns for `to` must continue to wait. */
    bool (*is_congested)(ms_system *system, ms_id to, uint32_t flow, int64_t waited);
    /* Returns the actor that causes the backpressure from `to`, or 0 if the link does. */
    ms_id (*get_congestion_cause)(ms_system *system, ms_id to, uint32_t flow);

    /* ms_resolve, for a `node` other than this system's. */
    ms_id (*resolve)(ms_domain *domain, uint64_t node, ms_id id);
    /* Like ms_resolve, but returns 0 for an unknown node instead of registering it. */
    ms_id (*resolve_known)(ms_system *system, uint64_t node, ms_id id);
    /* ms_id_node, for a remote `id`. */
    uint64_t (*get_node)(const ms_system *system, ms_id id);
    /* Calls `visit` with the name of the node of `id`, and the path there or nullptr. */
    void (*visit_path)(ms_system *system, ms_id id,
                       void (*visit)(void *context, const char *node_name, const char *path),
                       void *context);
    /* True for a local `id`, too. */
    bool (*is_reachable)(ms_system *system, ms_id id);

    /* Handle an MS__NODE_LOST and an MS__RETARGET, in the domain that receives the signal. */
    void (*on_node_lost)(ms_domain *domain, ms_msg *signal);
    void (*on_retarget)(ms_domain *domain, ms_msg *signal);

    /* Under no lock. Returns the router on the node that is still stopping the entities of a shard
     * of the local `router`, or 0. With `should_pin`, the messages that this node has buffered for
     * the shard are sent there: see cluster/sharding/shard_pin.h. */
    ms_id (*find_old_owner)(ms_domain *domain, ms_id router, size_t shard_index, bool should_pin);
    /* Under no lock. Stops hosting the service of the local `router`. Returns true until its shards
     * have moved, and sends the router an MS__WAKEUP when they have. */
    bool (*withdraw_service)(ms_domain *domain, ms_id router);

    /* Whether the system is in a cluster, or is trying to join one. */
    bool (*is_active)(ms_system *system);
    void (*leave)(ms_system *system, ms__leave_step step);
    bool (*has_handed_over)(ms_system *system);
    /* Under the loop's lock. Writes the submitted messages to the sockets. */
    void (*flush)(ms_system *system);
    /* Called last, when no thread can use an id any more. */
    void (*destroy)(ms_system *system);
} ms__remote_transport;

#endif
