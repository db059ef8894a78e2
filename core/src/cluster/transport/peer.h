/* The other nodes that ids refer to, and the state of the message stream to each. */
#ifndef MS_CLUSTER_TRANSPORT_PEER_H
#define MS_CLUSTER_TRANSPORT_PEER_H

#include "cluster/node.h"
#include "moonstage/cluster_engine.h"
#include "runtime/actor/backpressure.h"

typedef enum {
    MS__UNKNOWN_PEER, /* A ref names it, but it is not in the view yet. */
    MS__REACHABLE,
    MS__UNREACHABLE,
    MS__REMOVED
} ms__peer_state;

typedef struct ms__send_chunk {
    struct ms__send_chunk *next;
    uint64_t offset; /* In the stream. */
    size_t size, capacity;
    uint8_t frames[];
} ms__send_chunk;

/* One incarnation of another node. While both nodes are members, the messages in each direction
 * form one byte stream that survives reconnections: a new connection resumes at the receiver's
 * offset. No message is duplicated, and only a removal loses any. */
struct ms__peer {
    _Atomic uint64_t node; /* As it appears in local refs. It changes when the record is reused. */
    uint64_t number;
    _Atomic ms__peer_state state;
    _Atomic uint64_t written, acknowledged; /* Offsets in the outbound stream. */
    _Atomic int64_t progress_at;            /* When `acknowledged` last increased. */

    /* Guards the fields below. Only the locks of the code cache and the scheduler nest in it. */
    uv_mutex_t lock;
    char name[MS_MAX_NODE_NAME];
    ms__send_chunk *oldest, *newest;
    bool is_dirty; /* It is on the stack `peers.first_dirty`. */
    ms__peer *next_dirty;
    uint64_t sent_count;
    ms__map sent_code_keys;
    ms__map watches;   /* Pairs of a watcher and its target, in both directions. */
    ms__map children;  /* The id of an adopted actor -> its local proxy */
    ms__map paths;     /* id -> text */
    ms__map congested; /* The flows that the peer has reported as congested. */

    /* Under the loop's lock. */
    uint64_t uid;
    bool is_registered; /* As a member or an observer. */
    bool is_observer, is_active;
    ms__peer *next_active;
    char address[MS_MAX_ADDRESS];
    int64_t last_received_at, dial_at;
    ms__connection *outbound, *inbound;
    uint64_t transmitted;             /* The outbound offset written to the connection. */
    uint64_t final_offset;            /* The outbound offset that a leaving node waits for. */
    uint64_t received, last_sent_ack; /* Offsets in the inbound stream. */
    uint64_t received_count;
    ms__buffer partial_frame;
    ms__map reported_congestion; /* The local flows that were reported to the peer. */

    /* See handover.c. */
    uint64_t flushed_digest, released_digest;
    uint64_t forwarded_offset; /* The outbound offset after the last forwarded message. */
    ms__buffer busy_shards;
};

static inline ms__peer *ms__get_peer(const ms_system *system, ms_id id) {
    return atomic_load_explicit(&ms__get_cluster(system)->peers.by_number[id >> MS__ID_BITS],
                                memory_order_acquire);
}

static inline ms_id ms__make_remote_id(const ms__peer *peer, ms_id id) {
    return peer->number << MS__ID_BITS | id;
}

/* Finds or adds the peer of a member or observer. Returns nullptr if it was removed, or if the
 * table is full. */
ms__peer *ms__peer_register(ms__cluster *cluster, uint64_t uid);
void ms__peer_set_name(ms__peer *peer, const char *name, const char *address);
void ms__peer_set_reachable(ms__cluster *cluster, ms__peer *peer, bool reachable);
void ms__peer_remove(ms__cluster *cluster, ms__peer *peer);
/* Unlinks the removed peers from the active list, and returns its head. */
ms__peer *ms__get_first_active_peer(ms__cluster *cluster);
void ms__peers_tick(ms__cluster *cluster);
void ms__peers_free(ms__cluster *cluster);
/* Like ms_resolve, but returns 0 for a node that is not in the table. */
ms_id ms__resolve_known_id(ms_system *system, uint64_t node, ms_id id);
/* Calls `visit` with the name of the node of `id`, and its cached path or nullptr. */
void ms__remote_path(ms_system *system, ms_id id, void (*visit)(void *, const char *, const char *),
                     void *context);
bool ms__is_reachable(ms_system *system, ms_id id);

/* These implement `resolve` and `get_node` of runtime/remote_transport.h. */
ms_id ms__resolve_remote_id(ms_domain *domain, uint64_t node, ms_id id);
uint64_t ms__get_remote_node(const ms_system *system, ms_id id);

#endif
