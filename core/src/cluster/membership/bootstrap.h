/* Discovers a cluster to join, or bootstraps a new one. */
#ifndef MS_CLUSTER_MEMBERSHIP_BOOTSTRAP_H
#define MS_CLUSTER_MEMBERSHIP_BOOTSTRAP_H

#include "cluster/node.h"

/* Runs at each tick while this node is in no cluster. */
void ms__discover_cluster(ms__cluster *cluster);
/* Creates a cluster whose only member is this node. */
void ms__bootstrap_cluster(ms__cluster *cluster);

#endif
