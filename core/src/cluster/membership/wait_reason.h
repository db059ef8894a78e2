/* Explains to the user why a node is not up yet. */
#ifndef MS_CLUSTER_MEMBERSHIP_WAIT_REASON_H
#define MS_CLUSTER_MEMBERSHIP_WAIT_REASON_H

#include "cluster/node.h"

void ms__explain_wait(const ms__cluster *cluster, ms__text *text);

#endif
