/* Receives the data frames of a peer. */
#ifndef MS_CLUSTER_TRANSPORT_INBOUND_H
#define MS_CLUSTER_TRANSPORT_INBOUND_H

#include "cluster/node.h"

bool ms__read_header(ms_reader frame, ms__data_header *header);
/* Converts a data frame to a message, and translates its refs. Returns nullptr if the frame is
 * malformed or memory is exhausted. */
ms_msg *ms__frame_to_message(ms__cluster *cluster, ms_reader frame, const ms__data_header *header);
void ms__inbound_received(ms__cluster *cluster, ms__peer *peer, ms_reader input);
/* Acknowledges the received bytes, and reports the changes in congestion. */
void ms__inbound_send_feedback(ms__cluster *cluster, ms__peer *peer);

#endif
