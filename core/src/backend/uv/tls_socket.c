/* Connects the callbacks of a TLS stream to the cluster's connections. */
#include "backend/uv/tls_socket.h"

#include "cluster/transport/connection.h"

#include <openssl/err.h>

void ms__tls_socket_free(uv_handle_t *handle) {
    ms__tls_socket *socket = (ms__tls_socket *)handle;
    ms__tcp_network *network = socket->network;
    free(socket->addresses);
    ms__tls_stream_destroy(&socket->stream);
    free(socket);
    ms__network_release(network);
}

void ms__tls_socket_close(ms__tls_socket *socket) {
    uv_handle_t *handle = (uv_handle_t *)&socket->stream.tcp;
    if (socket->stream.state == MS__TLS_STOPPED) return;
    if (!socket->is_client && !socket->owner) ms__forget_unauthenticated(socket);
    socket->owner = nullptr;
    ms__tls_stream_stop(&socket->stream);
    ms__name_lookup_cancel(&socket->lookup);
    if (!uv_is_closing(handle)) uv_close(handle, ms__tls_socket_free);
}

void ms__tls_socket_fail(ms__tls_socket *socket, ms__dial_result result, const char *reason) {
    ms__connection *owner = socket->owner;
    ms__tls_socket_close(socket);
    if (owner) ms__connection_lost(owner, result, reason);
}

static void reject_handshake(ms__tls_socket *socket, unsigned long openssl_error) {
    int reason = ERR_GET_REASON(openssl_error);
    bool has_wrong_key = reason == SSL_R_BINDER_DOES_NOT_VERIFY ||
                         reason == SSL_R_SSLV3_ALERT_ILLEGAL_PARAMETER ||
                         reason == SSL_R_TLSV1_ALERT_DECRYPT_ERROR;
    if (!socket->is_client) {
        ms__logf(ms_loop_domain(socket->network->system), MS_LOG_WARN, 0,
                 "cluster: rejected a connection %s",
                 has_wrong_key ? "from a node with another secret" : "that is not from a node");
    }
    ms__tls_socket_fail(socket, MS__FOREIGN,
                        has_wrong_key ? MS__WRONG_SECRET
                                      : "it is not a moonstage node; check the address");
}

static void on_handshake(ms__tls_stream *stream) {
    ms__tls_socket *socket = (ms__tls_socket *)stream;
    /* OpenSSL reports a handshake with a pre-shared key as a resumed session. */
    if (!SSL_session_reused(stream->ssl)) {
        reject_handshake(socket, 0);
    } else if (!socket->is_client) {
        ms__forget_unauthenticated(socket);
        socket->owner =
            ms__connection_accepted(socket->network->cluster, (ms__network_socket *)socket);
        if (!socket->owner) ms__tls_socket_close(socket);
    }
}

static void on_data(ms__tls_stream *stream, const uint8_t *data, size_t size) {
    ms__connection_received(((ms__tls_socket *)stream)->owner, data, size);
}

static void on_failure(ms__tls_stream *stream, ms__tls_failure failure,
                       unsigned long openssl_error) {
    ms__tls_socket *socket = (ms__tls_socket *)stream;
    if (failure == MS__TLS_HANDSHAKE_FAILED) {
        reject_handshake(socket, openssl_error);
    } else {
        ms__tls_socket_fail(socket, MS__SILENT, "it closed the connection");
    }
}

ms__tls_socket *ms__tls_socket_create(ms__tcp_network *network, bool is_client) {
    /* Only a peer that never reads reaches the queue limit: the cluster's window is far smaller. */
    static const ms__tls_stream_class class = {.on_handshake = on_handshake,
                                               .on_data = on_data,
                                               .on_failure = on_failure,
                                               .max_handshake_bytes = 8 << 10,
                                               .max_queued_bytes = 64 << 20};
    ms__tls_socket *socket = calloc(1, sizeof *socket);
    if (!socket) return nullptr;
    ms__tls_stream_init(&socket->stream, network->loop, &class, &network->read_buffers);
    socket->network = network;
    socket->is_client = is_client;
    network->handle_count++;
    return socket;
}

void ms__tls_socket_start(ms__tls_socket *socket) {
    uv_tcp_nodelay(&socket->stream.tcp, 1);
    SSL *ssl = ms__psk_create_session(&socket->network->psk, socket->is_client);
    int status = ssl ? ms__tls_stream_start(&socket->stream, ssl) : UV_ENOMEM;
    if (status) ms__tls_socket_fail(socket, MS__SILENT, uv_strerror(status));
}
