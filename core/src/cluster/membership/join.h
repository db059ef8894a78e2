/* The request to join a cluster. */
#ifndef MS_CLUSTER_MEMBERSHIP_JOIN_H
#define MS_CLUSTER_MEMBERSHIP_JOIN_H

#include "cluster/node.h"

/* Copies this node's uid, name and address into `member`. */
void ms__describe_self(const ms__cluster *cluster, ms__member *member);
void ms__request_join(ms__cluster *cluster, ms__endpoint *endpoint);
/* Adds the sender to the view, or rejects it if its name or address is in use. */
void ms__join_received(ms__connection *connection, ms__parser *body);

#endif
