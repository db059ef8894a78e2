/* The membership decisions of each tick. */
#ifndef MS_CLUSTER_MEMBERSHIP_MEMBERSHIP_H
#define MS_CLUSTER_MEMBERSHIP_MEMBERSHIP_H

#include "cluster/node.h"

void ms__membership_tick(ms__cluster *cluster);
/* Whether every member has this node's view, and holds a grant from every other member. */
bool ms__is_converged(const ms__cluster *cluster);

#endif
