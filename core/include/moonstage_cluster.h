/* moonstage: clusters. The conventions are those of moonstage.h.
 *
 * Once a system has joined, the ids that ms_resolve returns for other nodes work wherever an id
 * does: sends, asks, watches and stops cross the link. */
#ifndef MOONSTAGE_CLUSTER_H
#define MOONSTAGE_CLUSTER_H

#include "moonstage.h"

#ifdef __cplusplus
extern "C" {
#endif

#define MS_MAX_MEMBERS 500
#define MS_MAX_ADDRESS 256
#define MS_MAX_NODE_NAME 64
#define MS_SHARDS 4096
#define MS_MIN_SECRET_BYTES 16
#define MS_MAX_REMOTE_MESSAGE (64 << 20)

/* Stores the code that MS_KEY values identify. A link sends that code before the first message that
 * needs it. Any thread may call these. The result of `find` stays valid until the system is
 * destroyed. */
typedef struct {
    const void *(*find)(void *context, uint64_t key, size_t *size);
    void (*keep)(void *context, uint64_t key, const void *data, size_t size);
    void *context;
} ms_code_cache;

/* An address is "host:port" or "[IPv6]:port". */
typedef struct {
    const char *name;      /* NULL derives a name from the address. */
    const char *listen;    /* NULL is any free port on loopback. */
    const char *advertise; /* NULL is the address that was bound. */
    const char *const *seeds, *const *roles;
    size_t seed_count, role_count;
    const void *secret; /* NULL is the user's secret file, on loopback only. */
    size_t secret_size;
    const char *runtime; /* Nodes with different values reject each other. */
    ms_code_cache store;
    /* The failure timeout: how long a node may be silent before it is removed. 0 is 5.5 s. All
     * other intervals are derived from it. */
    int64_t patience;
    bool observer;    /* Connects to the members without joining or listening. */
    bool coordinated; /* A coordinator decides on bootstrap, leases and removals. */
    /* Where the node records its last members. NULL is the user's state directory. */
    const char *state_directory;
    bool forget_members; /* Allows bootstrapping although recorded members are silent. */
} ms_cluster_options;

/* Starts to join. On a negative result, `error_message` has the cause. */
MS_API int ms_cluster_join(ms_domain *domain, const ms_cluster_options *options,
                           char *error_message, size_t error_capacity);
/* Starts to hand over this node's singletons and shards, and then leaves. A node that is in no
 * cluster stops immediately. */
MS_API void ms_cluster_leave(ms_domain *domain);
/* Like ms_cluster_leave, but the node remains a leaving member, with its links, until
 * ms_cluster_leave is called. */
MS_API void ms_cluster_hand_over(ms_domain *domain);

typedef enum {
    MS_NODE_OFF,     /* It has not joined, has left, or was rejected. */
    MS_NODE_SEEKING, /* It is discovering a cluster. */
    MS_NODE_JOINING,
    MS_NODE_UP,
    MS_NODE_LEAVING
} ms_node_state;
MS_API ms_node_state ms_cluster_state(ms_system *system);

/* Each returns one table, which the caller owns. docs/cluster.md lists the fields. */
MS_API ms_msg *ms_cluster_status(ms_domain *domain);
MS_API ms_msg *ms_cluster_members(ms_domain *domain);
MS_API ms_msg *ms_cluster_links(ms_domain *domain);
MS_API ms_msg *ms_cluster_services(ms_domain *domain);

/* Delivers the current state as events, and then each change, until the actor restarts or stops. */
MS_API int ms_cluster_subscribe(ms_domain *domain);
MS_API void ms_cluster_unsubscribe(ms_domain *domain);

/* Returns the id of the node service of member `name`, or 0. It answers these asks:
 *   "lookup", path -> the ref and its path, or nothing
 *   "path", ref -> the path */
MS_API ms_id ms_cluster_get_node_service(ms_domain *domain, const char *name);
/* Returns the node service of the node of `actor`, or 0 if `actor` is local. */
MS_API ms_id ms_get_node_service(ms_id actor);
/* The fencing token of the current entity or singleton, or of its nearest such ancestor; or 0. */
MS_API uint64_t ms_fencing_token(ms_domain *domain);

/* ---- For the coordinator of a node that joined as `coordinated` ----
 * `uid` is this node's in ms_cluster_status. A call with an earlier uid does nothing. */

/* Replaces the addresses at which to look for other nodes. Each incarnation starts with none. */
MS_API void ms_cluster_suggest(ms_domain *domain, uint64_t uid, const char *const *addresses,
                               size_t count);
/* Bootstraps a cluster, if this node is in none. */
MS_API void ms_cluster_found(ms_domain *domain, uint64_t uid);
/* Lets this node run its entities until `until`, a time of ms_now. Time during which the host is
 * suspended counts too, if the renewal was requested after the previous call. */
MS_API void ms_cluster_lease(ms_domain *domain, uint64_t uid, int64_t until);
/* Permanently removes a member whose lease has expired. If that is this node, it rejoins. */
MS_API void ms_cluster_expel(ms_domain *domain, uint64_t uid);

/* Sets the coordinator's error message for ms_cluster_status. "" clears it. */
MS_API void ms_cluster_report(ms_domain *domain, const char *error_message);

#ifdef __cplusplus
}
#endif
#endif
