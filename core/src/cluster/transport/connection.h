/* Connections between nodes, and the control frames that they carry. */
#ifndef MS_CLUSTER_TRANSPORT_CONNECTION_H
#define MS_CLUSTER_TRANSPORT_CONNECTION_H

#include "cluster/node.h"
#include "platform/network.h"

typedef struct ms__delayed_write ms__delayed_write;

struct ms__connection {
    ms__cluster *cluster;
    ms__network_socket *socket; /* nullptr once it is closed. The next tick frees the record. */
    ms__connection *next;
    bool is_dialed, is_handshake_done, is_from_observer;
    bool carries_data, sends_data; /* Both are false for a control connection. */
    uint64_t uid;                  /* Of the other node. */
    char address[MS_MAX_ADDRESS];  /* The dialed address, or else the advertised one. */
    char advertised[MS_MAX_ADDRESS];
    ms__endpoint *endpoint; /* Only for a dialed control connection. */
    ms__peer *peer;         /* Only for a data connection. */
    int64_t last_received_at;
    ms__buffer partial_frame;
    ms__delayed_write *first_delayed, *last_delayed; /* See fault_injection.c. */
};

ms__connection *ms__connection_dial(ms__cluster *cluster, const char *address,
                                    ms__endpoint *endpoint, ms__peer *peer, bool sends_data);
void ms__connection_close(ms__connection *connection);
/* ms__frame_begin starts a control frame in `writer`; ms__frame_send sends it and frees the
 * writer. */
void ms__frame_begin(ms__cluster *cluster, ms_writer *writer, ms__control_kind kind);
void ms__frame_send(ms__connection *connection, ms_writer *writer);
void ms__connection_reject(ms__connection *connection, const char *reason);
/* Closes the connections that have timed out, and frees those that are closed. */
void ms__connections_tick(ms__cluster *cluster);
void ms__connections_close_all(ms__cluster *cluster);
/* The callbacks of the network. After ms__connection_lost, the connection must not use its
 * socket. */
ms__connection *ms__connection_accepted(ms__cluster *cluster, ms__network_socket *socket);
void ms__connection_received(ms__connection *connection, const uint8_t *data, size_t size);
void ms__connection_lost(ms__connection *connection, ms__dial_result dial_result,
                         const char *reason);

#endif
