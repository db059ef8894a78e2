/* Disseminates the view, and applies changes to it. */
#ifndef MS_CLUSTER_MEMBERSHIP_GOSSIP_H
#define MS_CLUSTER_MEMBERSHIP_GOSSIP_H

#include "cluster/node.h"

void ms__send_gossip(ms__cluster *cluster);
void ms__view_send(ms__connection *connection);
void ms__view_received(ms__connection *connection, ms__parser *body);
/* Call after changing the view. Starts failure detection and a connection for each new member. */
void ms__apply_view(ms__cluster *cluster);
void ms__remove_member(ms__cluster *cluster, ms__member *member);
/* Permanently removes the member with `uid`, which may be this node. */
void ms__request_member_removal(ms__cluster *cluster, uint64_t uid);

#endif
