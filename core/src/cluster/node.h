/* The state of a node in a cluster. It is a state machine that received bytes and a timer drive,
 * under the loop's lock; other threads use only the peers. docs/architecture.md explains the
 * protocol. */
#ifndef MS_CLUSTER_NODE_H
#define MS_CLUSTER_NODE_H

#include "cluster/membership/member_record.h"
#include "cluster/membership/view.h"
#include "cluster/sharding/fencing.h"
#include "cluster/sharding/service_table.h"
#include "message/format.h"
#include "moonstage/cluster_engine.h"
#include "platform/network.h"
#include "routing/router.h"
#include "routing/send_policy.h"
#include "runtime/actor/backpressure.h"
#include "runtime/observe/log.h"

enum { MS__MAX_PEERS = 1 << MS__PEER_BITS, MS__MAX_ERROR_BYTES = 600 };

typedef struct ms__peer ms__peer;
typedef struct ms__endpoint ms__endpoint;

/* A node's phase only increases, except from ACTIVE to RECOVERING or FAILED, and finally to OFF. */
typedef enum {
    MS__PHASE_OFF,    /* The network is closed. */
    MS__PHASE_FAILED, /* The join has failed, and the next tick stops the node. */
    /* After going down, the node accepts no connections until the entities of its previous
     * incarnation have stopped. */
    MS__PHASE_RECOVERING,
    MS__PHASE_ACTIVE, /* Discovering a cluster, joining it or up, depending on the view. */

    /* A graceful leave. */
    MS__PHASE_HANDING_OVER,   /* Its singletons and shards move to other members. */
    MS__PHASE_HANDED_OVER,    /* It remains here while `stays_member` is set. */
    MS__PHASE_STOPPING_OWNED, /* It stops the entities that no other member can host. */
    MS__PHASE_FLUSHING,       /* It waits until its peers acknowledge the messages sent so far. */
    MS__PHASE_LEAVE_SENT,     /* It waits for a member to confirm its removal. */
    MS__PHASE_SAVING_RECORD,  /* It waits for the member record to reach the disk. */

    MS__PHASE_STOPPING /* The node is being stopped, or the next tick stops it. */
} ms__node_phase;

/* Durations in nanoseconds, all derived from the failure timeout. */
typedef struct {
    int64_t tick, heartbeat;
    int64_t acceptable_pause; /* Silence beyond a heartbeat interval that raises no suspicion. */
    int64_t lease, grant;     /* See heartbeat.c. */
    int64_t failure_timeout;
} ms__timing;

/* Times are on the lease clock unless noted. */
struct ms__cluster {
    ms_system *system;
    ms_domain *domain; /* The loop's domain. */
    ms__network *network;
    int64_t now; /* Updated on each entry into the state machine. */

    /* options.c */
    ms__timing timing;
    struct {
        char name[MS_MAX_NODE_NAME], runtime[MS_MAX_NODE_NAME];
        char address[MS_MAX_ADDRESS], bound_address[MS_MAX_ADDRESS];
        ms__buffer roles;
        ms_code_cache code_cache;
        bool is_observer, is_coordinated, has_seeds, on_loopback;
        bool is_advertised; /* `address` differs from `bound_address`. */
        uint64_t seed_hash; /* Nodes with the same seeds are meant to form one cluster. */
    } config;

    /* node.c */
    uint64_t uid, incarnation_count;
    _Atomic uint64_t mask; /* The system's node id XOR `uid`. */
    struct {
        ms__node_phase phase;
        _Atomic ms_node_state state; /* For other threads; derived from `phase` and the view. */
        enum { MS__NEVER_UP, MS__HAS_BEEN_UP, MS__REJOINING } history; /* Since ms_cluster_join. */
        bool stays_member; /* Until a shutdown has stopped its actors; see ms_cluster_hand_over. */
        int64_t leave_sent_at;
        char error_message[MS__MAX_ERROR_BYTES]; /* Why the join failed. */
    } lifecycle;
    struct {
        int64_t next_at, last_at, last_sweep_at;
    } ticks;

    /* membership/ */
    ms__view view;
    ms__member *self; /* nullptr during discovery, and in an observer. */
    ms__member_record record;
    struct {
        int64_t started_at, join_requested_at;
        uint64_t voted_for;     /* See ms__node_summary. */
        bool has_silent_member; /* Likewise. */
    } discovery;
    struct {
        bool has_lease;
        uint64_t sent_report_hash;     /* Of the last report that was sent to all endpoints. */
        int64_t suspicions_changed_at; /* This node's own, or those that others report. */
    } membership;
    struct {
        bool allows_bootstrap;
        int64_t lease_end;
        int64_t requested_lease_end; /* As passed to ms_cluster_lease, on the clock of ms_now. */
        int64_t suspended_time;      /* The difference between the two clocks at that call. */
        char error_message[MS__MAX_ERROR_BYTES];
    } coordinator;
    struct {
        bool has_changes; /* That have not been published yet. */
        uint64_t leader_uid;
        ms__map role_leaders; /* role -> uid */
    } events;

    /* sharding/ */
    struct ms__shard_region *services;
    ms__service_table service_table;
    ms__fencing fencing;
    struct {
        enum { MS__FLUSHING, MS__EVICTING, MS__WAITING, MS__OPENING, MS__STEADY } phase;
        uint64_t digest, epoch; /* Of the current placement. */
        uint64_t highest_token; /* The highest epoch or fencing token that this node has seen. */
        ms__buffer busy_shards; /* As last sent to the other members. */
        int64_t next_report_at; /* The earliest time to send `busy_shards` again. */
        bool needs_reroute;
    } handover;

    /* transport/ */
    struct {
        ms__map endpoints, faults; /* By address. */
        ms__connection *connections;
    } transport;
    struct {
        uv_mutex_t lock; /* Guards the next three fields, and `service_table`. */
        ms__map by_node;
        uint64_t last_number;
        ms__peer *first_active;
        _Atomic(ms__peer *) first_dirty; /* A lock-free stack of the peers with data to transmit. */
        _Atomic(ms__peer *) by_number[MS__MAX_PEERS];
    } peers;
};

/* Whether the node accepts connections and runs the membership protocol. */
static inline bool ms__is_participating(const ms__cluster *cluster) {
    return cluster->lifecycle.phase >= MS__PHASE_ACTIVE &&
           cluster->lifecycle.phase != MS__PHASE_STOPPING;
}

static inline bool ms__is_leaving(const ms__cluster *cluster) {
    return cluster->lifecycle.phase >= MS__PHASE_HANDING_OVER;
}

static inline bool ms__is_stopping_owned(const ms__cluster *cluster) {
    return cluster->lifecycle.phase >= MS__PHASE_STOPPING_OWNED;
}

static inline bool ms__has_sent_leave(const ms__cluster *cluster) {
    return cluster->lifecycle.phase == MS__PHASE_LEAVE_SENT ||
           cluster->lifecycle.phase == MS__PHASE_SAVING_RECORD;
}

static inline bool ms__was_ever_up(const ms__cluster *cluster) {
    return cluster->lifecycle.history != MS__NEVER_UP;
}

static inline ms__cluster *ms__get_cluster(const ms_system *system) {
    return atomic_load_explicit(&system->cluster, memory_order_acquire);
}

/* Returns a lower bound of how far the lease clock is ahead of ms_now. */
static inline int64_t ms__get_suspended_time(ms_system *system) {
    int64_t lease_time = ms__get_lease_time(system);
    return ms__max(lease_time - ms_now(system), 0);
}

/* Returns the cluster with the loop's lock held, or nullptr without it. With `create`, allocates a
 * cluster in MS__PHASE_OFF if there is none. */
ms__cluster *ms__cluster_enter(ms_domain *domain, bool create);
void ms__cluster_schedule_tick(ms__cluster *cluster, int64_t time);
/* Schedules a tick after a short delay, so that changes that occur together are handled
 * together. */
void ms__cluster_request_tick(ms__cluster *cluster);
/* Ends this incarnation, and logs `reason`. The node then rejoins with a new uid, unless it was
 * leaving. */
void ms__cluster_down(ms__cluster *cluster, const char *reason);
/* Aborts the join with an error message. */
void ms__cluster_fail(ms__cluster *cluster, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
#define ms__cluster_log(cluster, level, ...)                                                       \
    ms__logf((cluster)->domain, level, 0, "cluster: " __VA_ARGS__)

void ms__cluster_leave(ms_system *system, ms__leave_step step);
bool ms__cluster_has_handed_over(ms_system *system);
/* Call only when no thread can use a remote id any more. */
void ms__cluster_free(ms_system *system);
void ms__cluster_tick(ms__cluster *cluster);

#endif
