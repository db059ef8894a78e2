/* Connections, their handshake, and the dispatch of control frames. The network has verified the
 * secret before any byte arrives here. */
#include "cluster/transport/connection.h"
#include "cluster/membership/gossip.h"
#include "cluster/membership/heartbeat.h"
#include "cluster/membership/join.h"
#include "cluster/transport/congestion.h"
#include "cluster/transport/endpoint.h"
#include "cluster/transport/fault_injection.h"
#include "cluster/transport/inbound.h"
#include "cluster/transport/outbound.h"
#include "cluster/transport/peer.h"

#include <stdio.h>

enum { CARRIES_DATA = 1, SENDS_DATA = 2, IS_OBSERVER = 4, BINDS_ADDRESS = 8, IS_COORDINATED = 16 };

typedef struct {
    uint64_t uid, cluster_id, flags, expected_uid, received;
    char runtime[MS_MAX_NODE_NAME], name[MS_MAX_NODE_NAME];
} hello_frame;

void ms__frame_begin(ms__cluster *cluster, ms_writer *writer, ms__control_kind kind) {
    ms_writer_init(writer, cluster->domain);
    ms_write_encoded(writer, (uint8_t[MS__CONTROL_HEADER_BYTES]){0, 0, 0, 0, (uint8_t)kind},
                     MS__CONTROL_HEADER_BYTES);
}

void ms__frame_send(ms__connection *connection, ms_writer *writer) {
    uint32_t size = (uint32_t)ms_writer_offset(writer);
    if (!writer->status) {
        memcpy(writer->base, &size, sizeof size);
        ms__connection_write(connection, writer->base, size);
    }
    ms_writer_discard(writer);
}

static void send_hello(ms__connection *connection) {
    ms__cluster *cluster = connection->cluster;
    ms_writer writer;
    ms__frame_begin(cluster, &writer, MS__HELLO);
    ms__write_number(&writer, MS__PROTOCOL_VERSION);
    ms_write_text(&writer, cluster->config.runtime);
    ms__write_number(&writer, cluster->uid);
    ms__write_number(&writer, cluster->view.id);
    ms_write_text(&writer, cluster->config.name);
    ms_write_text(&writer, cluster->config.address);
    ms__write_number(&writer, (connection->carries_data ? CARRIES_DATA : 0) |
                                  (connection->sends_data ? SENDS_DATA : 0) |
                                  (cluster->config.is_observer ? IS_OBSERVER : 0) |
                                  (cluster->config.is_advertised ? 0 : BINDS_ADDRESS) |
                                  (cluster->config.is_coordinated ? IS_COORDINATED : 0));
    ms__write_number(&writer, connection->peer ? connection->peer->uid : 0);
    ms__write_number(&writer, connection->peer ? connection->peer->received : 0);
    ms__frame_send(connection, &writer);
}

static ms__connection *add_connection(ms__cluster *cluster) {
    ms__connection *connection = calloc(1, sizeof *connection);
    if (!connection) return nullptr;
    connection->cluster = cluster;
    connection->last_received_at = ms__get_lease_time(cluster->system);
    connection->next = cluster->transport.connections;
    return cluster->transport.connections = connection;
}

/* A peer has one data connection in each direction. The previous one is closed first, or both could
 * deliver the same bytes. */
static void attach_to_peer(ms__connection *connection, ms__peer *peer, bool sends_data) {
    ms__connection **slot = sends_data ? &peer->outbound : &peer->inbound;
    if (*slot) ms__connection_close(*slot);
    *slot = connection;
    connection->peer = peer;
    connection->carries_data = true;
    connection->sends_data = sends_data;
}

ms__connection *ms__connection_dial(ms__cluster *cluster, const char *address,
                                    ms__endpoint *endpoint, ms__peer *peer, bool sends_data) {
    ms__connection *connection = add_connection(cluster);
    if (!connection ||
        !(connection->socket = cluster->network->dial(cluster->network, address, connection)))
        return nullptr;
    connection->is_dialed = true;
    connection->endpoint = endpoint;
    snprintf(connection->address, sizeof connection->address, "%s", address);
    if (peer) attach_to_peer(connection, peer, sends_data);
    send_hello(connection);
    return connection;
}

ms__connection *ms__connection_accepted(ms__cluster *cluster, ms__network_socket *socket) {
    ms__connection *connection = !ms__is_participating(cluster) ? nullptr : add_connection(cluster);
    if (connection) connection->socket = socket;
    return connection;
}

static void detach_connection(ms__connection *connection, ms__dial_result dial_result,
                              const char *reason) {
    connection->socket = nullptr;
    ms__connection_drop_delayed(connection);
    if (connection->peer)
        *(connection->sends_data ? &connection->peer->outbound : &connection->peer->inbound) =
            nullptr;
    if (connection->endpoint)
        ms__endpoint_on_disconnect(connection->cluster, connection->endpoint, dial_result, reason);
}

static void close_with_result(ms__connection *connection, ms__dial_result dial_result,
                              const char *reason) {
    if (!connection->socket) return;
    connection->cluster->network->close(connection->socket);
    detach_connection(connection, dial_result, reason);
}

void ms__connection_close(ms__connection *connection) {
    close_with_result(connection, MS__SILENT, "it does not answer");
}

void ms__connection_lost(ms__connection *connection, ms__dial_result dial_result,
                         const char *reason) {
    connection->cluster->now = ms__get_lease_time(connection->cluster->system);
    bool is_cut = ms__is_link_cut(connection->cluster, connection->address);
    detach_connection(connection, is_cut ? MS__SILENT : dial_result,
                      is_cut ? "it does not answer" : reason);
}

/* Leaves closing to the other end, so that a reset cannot discard the reason. */
void ms__connection_reject(ms__connection *connection, const char *reason) {
    ms_writer writer;
    ms__frame_begin(connection->cluster, &writer, MS__REJECTION);
    ms_write_text(&writer, reason);
    ms__frame_send(connection, &writer);
}

static void handle_rejection(ms__connection *connection, ms__parser *body) {
    char reason[MS__MAX_REASON_BYTES];
    ms__parse_text(body, reason, sizeof reason);
    close_with_result(connection, MS__FOREIGN, reason);
    if (connection->endpoint) connection->endpoint->has_rejected = true;
}

/* On failure, writes an error message from the other node's point of view, and returns false. */
static bool read_hello(ms__connection *connection, ms__parser *body, hello_frame *hello,
                       ms__text *error_text) {
    const ms__cluster *cluster = connection->cluster;
    uint64_t protocol = ms__parse_number(body);
    if (protocol != MS__PROTOCOL_VERSION) {
        ms__text_print(
            error_text,
            "it uses cluster protocol version %d and this node version %u; stop all nodes, and "
            "start them with the same version of moonstage",
            MS__PROTOCOL_VERSION, (unsigned)protocol);
        return false;
    }
    ms__parse_text(body, hello->runtime, sizeof hello->runtime);
    hello->uid = ms__parse_number(body);
    hello->cluster_id = ms__parse_number(body);
    ms__parse_text(body, hello->name, sizeof hello->name);
    ms__parse_text(body, connection->advertised, sizeof connection->advertised);
    hello->flags = ms__parse_number(body);
    hello->expected_uid = ms__parse_number(body);
    hello->received = ms__parse_number(body);
    bool are_both_members = !cluster->config.is_observer && !(hello->flags & IS_OBSERVER);
    if (body->has_error || !hello->uid) {
        ms__text_print(error_text, "it cannot read this node's handshake");
    } else if (strcmp(hello->runtime, cluster->config.runtime) != 0) {
        ms__text_print(error_text,
                       "it runs %s and this node %s; a cluster's nodes run the same interpreter",
                       cluster->config.runtime, hello->runtime);
    } else if (are_both_members &&
               cluster->config.is_coordinated != !!(hello->flags & IS_COORDINATED)) {
        ms__text_print(error_text, "only one of the two nodes has a coordinator; set the same "
                                   "'coordinator' option on every node");
    }
    return !error_text->size;
}

static ms__peer *find_data_peer(ms__cluster *cluster, const hello_frame *hello) {
    if (!cluster->view.id || hello->cluster_id != cluster->view.id ||
        hello->expected_uid != cluster->uid || hello->uid == cluster->uid) {
        return nullptr;
    }
    /* A joining node that is not in the view yet will retry. */
    if (!(hello->flags & IS_OBSERVER) && !ms__view_find(&cluster->view, hello->uid)) return nullptr;
    return ms__peer_register(cluster, hello->uid);
}

static bool start_data_connection(ms__connection *connection, const hello_frame *hello) {
    ms__cluster *cluster = connection->cluster;
    ms__peer *peer = find_data_peer(cluster, hello);
    if (!peer || (connection->is_dialed && peer != connection->peer)) return false;
    if (!connection->is_dialed) {
        if (connection->is_from_observer) {
            peer->is_observer = true;
            ms__peer_set_name(peer, hello->name, "");
        }
        attach_to_peer(connection, peer, !(hello->flags & SENDS_DATA));
        send_hello(connection);
    }
    if (!connection->sends_data) {
        ms__map_clear(&peer->reported_congestion);
        return true;
    }
    uv_mutex_lock(&peer->lock);
    ms__map_clear(&peer->congested);
    uv_mutex_unlock(&peer->lock);
    if (!ms__outbound_acknowledge(cluster, peer, hello->received)) return false;
    peer->transmitted = hello->received;
    ms__outbound_transmit(cluster, peer);
    return true;
}

static void handle_hello(ms__connection *connection, ms__parser *body) {
    char buffer[MS__MAX_REASON_BYTES];
    ms__text error_text = ms__text_init(buffer, sizeof buffer);
    hello_frame hello;
    if (!read_hello(connection, body, &hello, &error_text)) {
        if (connection->is_dialed) {
            close_with_result(connection, MS__FOREIGN,
                              "its handshake is malformed or incompatible");
        } else {
            ms__connection_reject(connection, buffer);
        }
        return;
    }
    connection->is_handshake_done = true;
    connection->uid = hello.uid;
    connection->is_from_observer = hello.flags & IS_OBSERVER;
    if (!connection->is_dialed)
        memcpy(connection->address, connection->advertised, sizeof connection->address);
    if (connection->endpoint) {
        ms__endpoint_on_handshake(connection->cluster, connection->endpoint, hello.uid,
                                  hello.flags & BINDS_ADDRESS);
    } else if (!connection->is_dialed && !(hello.flags & CARRIES_DATA)) {
        send_hello(connection);
    } else if (!start_data_connection(connection, &hello)) {
        ms__connection_close(connection);
    }
}

static void handle_data_feedback(ms__connection *connection, unsigned kind, ms__parser *body) {
    if (kind == MS__CONGESTION) {
        ms__congestion_received(connection->cluster, connection->peer, body);
        return;
    }
    uint64_t offset = ms__parse_number(body);
    body->has_error |= kind != MS__ACK;
    if (!body->has_error)
        body->has_error = !ms__outbound_acknowledge(connection->cluster, connection->peer, offset);
    if (!body->has_error) ms__outbound_transmit(connection->cluster, connection->peer);
}

static void handle_leave(const ms__connection *connection) {
    ms__cluster *cluster = connection->cluster;
    ms__peer *observer = connection->is_from_observer && cluster->self
                             ? ms__peer_register(cluster, connection->uid)
                             : nullptr;
    if (observer && observer->is_observer) ms__peer_remove(cluster, observer);
    if (connection->is_from_observer) return;
    if (ms__has_sent_leave(cluster)) ms__member_record_remove(cluster, connection->uid);
    ms__request_member_removal(cluster, connection->uid);
}

static void handle_frame(ms__connection *connection, ms_reader frame) {
    unsigned kind = frame.at[MS__CONTROL_HEADER_BYTES - 1];
    ms__parser body = {{frame.at + MS__CONTROL_HEADER_BYTES, frame.end}, false};
    if (kind == MS__REJECTION) {
        handle_rejection(connection, &body);
    } else if (!connection->is_handshake_done) {
        if (kind == MS__HELLO) handle_hello(connection, &body);
        body.has_error = kind != MS__HELLO;
    } else if (connection->carries_data) {
        handle_data_feedback(connection, kind, &body);
    } else {
        switch (kind) {
        case MS__PING: ms__ping_received(connection, &body); break;
        case MS__PONG: ms__pong_received(connection, &body); break;
        case MS__JOIN: ms__join_received(connection, &body); break;
        case MS__VIEW: ms__view_received(connection, &body); break;
        case MS__LEAVE: handle_leave(connection); break;
        default: body.has_error = true;
        }
    }
    if (body.has_error) close_with_result(connection, MS__SILENT, "it sent a malformed frame");
}

void ms__connection_received(ms__connection *connection, const uint8_t *data, size_t size) {
    ms__cluster *cluster = connection->cluster;
    ms_reader input = {data, data + size}, frame;
    connection->last_received_at = cluster->now = ms__get_lease_time(cluster->system);
    while (connection->socket && input.at < input.end) {
        if (connection->is_handshake_done && connection->carries_data && !connection->sends_data) {
            ms__inbound_received(cluster, connection->peer, input);
            return;
        }
        int status =
            ms__read_frame(&connection->partial_frame, &input, MS__MAX_CONTROL_FRAME_BYTES, &frame);
        if (status == MS_OK) handle_frame(connection, frame);
        if (status < 0) close_with_result(connection, MS__SILENT, "it sent a malformed frame");
    }
}

/* A data connection is idle while no message is in transit. */
static bool expects_bytes(const ms__connection *connection) {
    const ms__peer *peer = connection->peer;
    if (!connection->is_handshake_done || !peer) return true;
    return connection->sends_data && peer->transmitted > MS_LOAD_RELAXED(peer->acknowledged);
}

void ms__connections_tick(ms__cluster *cluster) {
    int64_t idle_timeout = cluster->timing.acceptable_pause + 2 * cluster->timing.heartbeat;
    for (ms__connection **link = &cluster->transport.connections, *connection;
         (connection = *link);) {
        if (connection->socket && !expects_bytes(connection))
            connection->last_received_at = cluster->now;
        if (cluster->now - connection->last_received_at > idle_timeout)
            ms__connection_close(connection);
        if (connection->socket) {
            if (connection->first_delayed) ms__connection_write_delayed(connection);
            link = &connection->next;
            continue;
        }
        *link = connection->next;
        ms__buffer_clear(&connection->partial_frame);
        free(connection);
    }
}

void ms__connections_close_all(ms__cluster *cluster) {
    for (ms__connection *connection = cluster->transport.connections; connection;
         connection = connection->next)
        ms__connection_close(connection);
}
