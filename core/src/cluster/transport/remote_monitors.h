/* The watches, asks and child actors that cross a link. */
#ifndef MS_CLUSTER_TRANSPORT_REMOTE_MONITORS_H
#define MS_CLUSTER_TRANSPORT_REMOTE_MONITORS_H

#include "cluster/node.h"
#include "moonstage/cluster_engine.h"
#include "runtime/actor/backpressure.h"

/* the watches and children that cross a link. */
/* Under the peer's lock. Records a watch, unwatch or termination that is sent or received. */
void ms__remote_monitors_record(ms__peer *peer, const ms_msg *signal);
/* Makes an ask that is routed or forwarded to `to` fail if that node becomes unreachable. */
void ms__remote_monitors_follow_ask(ms_domain *domain, ms_id to, const ms_msg *ask);
/* Called when the remote actor `child` has terminated. */
void ms__remote_monitors_child_ended(ms__cluster *cluster, ms__peer *peer, ms_id child);
void ms__remote_monitors_fail_asks(ms__cluster *cluster, const ms__peer *peer);
void ms__remote_monitors_on_node_removed(ms__cluster *cluster, ms__peer *peer);
/* Fails this domain's pending asks to the node that `signal` identifies. */
void ms__node_lost(ms_domain *domain, ms_msg *signal);
void ms__retarget(ms_domain *domain, ms_msg *signal);

#endif
