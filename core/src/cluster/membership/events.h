/* Publishes membership events to the subscribers. */
#ifndef MS_CLUSTER_MEMBERSHIP_EVENTS_H
#define MS_CLUSTER_MEMBERSHIP_EVENTS_H

#include "cluster/node.h"

void ms__publish_member_changes(ms__cluster *cluster);
void ms__publish_member_removal(ms__cluster *cluster, const ms__member *member);

#endif
