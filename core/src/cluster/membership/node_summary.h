/* The state that a node reports in every ping and pong, also to nodes outside its cluster. */
#ifndef MS_CLUSTER_MEMBERSHIP_NODE_SUMMARY_H
#define MS_CLUSTER_MEMBERSHIP_NODE_SUMMARY_H

#include "cluster/node.h"

typedef struct {
    uint64_t cluster_id; /* 0 if the node is in no cluster. */
    uint64_t size;       /* The member count if the node holds its lease, else 0. */
    int64_t created_at;  /* The wall clock when the cluster was bootstrapped. */
    uint64_t seed_hash;
    uint64_t highest_token, token_floor;

    /* For a node that is in no cluster. */
    bool is_seed;
    uint64_t voted_for;     /* The uid of the node that it allows to bootstrap, or 0. */
    bool has_silent_member; /* A member of its last cluster does not respond. */
    uint64_t ended_cluster; /* See ms__member_record_get_ended_cluster. */
} ms__node_summary;

void ms__node_summary_write(ms_writer *writer, const ms__cluster *cluster);
ms__node_summary ms__node_summary_parse(ms__parser *body);
/* Whether the cluster of `a` takes precedence: the larger one does, and then the older. */
bool ms__node_summary_outranks(const ms__node_summary *a, const ms__node_summary *b);
/* Takes this node down if the sender's cluster has the same seeds and outranks this node's. */
void ms__node_summary_received(ms__cluster *cluster, const ms__connection *connection,
                               const ms__node_summary *summary);

#endif
