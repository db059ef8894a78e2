/* Pings and pongs on the control connections. */
#ifndef MS_CLUSTER_MEMBERSHIP_HEARTBEAT_H
#define MS_CLUSTER_MEMBERSHIP_HEARTBEAT_H

#include "cluster/node.h"

void ms__heartbeats_send(ms__cluster *cluster);
void ms__send_ping(ms__cluster *cluster, ms__connection *connection);
void ms__ping_received(ms__connection *connection, ms__parser *body);
void ms__pong_received(ms__connection *connection, ms__parser *body);

#endif
