/* The addresses to which this node keeps a control connection. */
#ifndef MS_CLUSTER_TRANSPORT_ENDPOINT_H
#define MS_CLUSTER_TRANSPORT_ENDPOINT_H

#include "cluster/membership/node_summary.h"
#include "cluster/node.h"

enum { MS__MAX_REASON_BYTES = 200 };

struct ms__endpoint {
    char address[MS_MAX_ADDRESS];
    ms__connection *connection;
    bool is_self, needs_ping;

    /* The reasons to connect. */
    bool is_seed, is_member_address;
    bool is_former_member; /* It was a member when this node last went down. */
    bool is_hint;          /* A member of a cluster has connected from it, at `hinted_at`. */
    bool is_recorded;      /* It is in the member record, under `name`. */
    bool may_be_silent;    /* Although it is recorded, bootstrapping does not wait for it. */
    char name[MS_MAX_NODE_NAME];

    /* The latest attempt. */
    ms__dial_result dial_result;
    char reason[MS__MAX_REASON_BYTES]; /* Why it failed. */
    bool has_rejected; /* It is MS__FOREIGN although it has this cluster's secret. */
    uint64_t uid;
    ms__node_summary summary;

    int64_t dial_at, ping_at, last_received_at, failing_since, hinted_at;
};

ms__endpoint *ms__endpoint_get(ms__cluster *cluster, const char *address);
/* Returns the endpoint after `*cursor`, which starts as nullptr; or nullptr at the end. */
ms__endpoint *ms__endpoint_get_next(const ms__cluster *cluster, ms__entry **cursor);
void ms__endpoint_on_handshake(ms__cluster *cluster, ms__endpoint *endpoint, uint64_t uid,
                               bool binds_address);
void ms__endpoint_on_disconnect(ms__cluster *cluster, ms__endpoint *endpoint,
                                ms__dial_result dial_result, const char *reason);
void ms__endpoints_tick(ms__cluster *cluster);
void ms__endpoints_clear(ms__cluster *cluster);

#endif
