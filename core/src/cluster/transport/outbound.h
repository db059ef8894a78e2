/* Queues and transmits the data frames for a peer. */
#ifndef MS_CLUSTER_TRANSPORT_OUTBOUND_H
#define MS_CLUSTER_TRANSPORT_OUTBOUND_H

#include "cluster/node.h"
#include "moonstage/cluster_engine.h"
#include "runtime/actor/backpressure.h"

void ms__send_marker(ms__cluster *cluster, ms__peer *peer, uint8_t kind, ms_reader body);
void ms__outbound_transmit(ms__cluster *cluster, ms__peer *peer);
/* Frees the bytes before `offset`. Returns false if `offset` is outside the unacknowledged
 * range. */
bool ms__outbound_acknowledge(ms__cluster *cluster, ms__peer *peer, uint64_t offset);
/* Turns the messages that a removed peer has not acknowledged into dead letters. */
void ms__outbound_discard(ms__cluster *cluster, ms__peer *peer);
/* The first two functions take only a peer's lock, so the caller may hold any other. */
/* Returns MS_OK, MS_SLOW, or a negative status, after which the caller still owns `msg`. */
int ms__remote_try_submit(ms_domain *domain, ms_id to, ms_msg *msg);
void ms__remote_deliver(ms_domain *domain, ms_id to, ms_msg *msg);
/* Whether a sender that backpressure has suspended for `waited` must keep waiting. */
bool ms__remote_is_congested(ms_system *system, ms_id to, uint32_t flow, int64_t waited);
ms__congestion ms__remote_get_congestion(ms_system *system, ms_id to, uint32_t flow);
/* Under the loop's lock. Transmits the frames that senders have queued. */
void ms__cluster_flush(ms_system *system);

#endif
