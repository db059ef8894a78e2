/* A cluster connection on a TLS stream. No byte reaches the cluster before the other end has proved
 * that it has the secret. */
#ifndef MS_BACKEND_UV_TLS_SOCKET_H
#define MS_BACKEND_UV_TLS_SOCKET_H

#include "backend/uv/tcp_network.h"

struct ms__tls_socket {
    ms__tls_stream stream; /* First, so that the pointers to both and to the handle convert. */
    ms__tcp_network *network;
    ms__connection *owner; /* nullptr once closed, and until an accepted socket is authenticated. */
    bool is_client;

    /* For an accepted socket. */
    int64_t accepted_at;
    ms__tls_socket *next_unauthenticated;

    /* For a dialed socket. */
    ms__name_lookup lookup;
    uint16_t port;
    struct sockaddr_in6 *addresses; /* Of either family. */
    unsigned address_count, next_address_index, untried_count;
    uv_connect_t connect_request;
    bool was_refused;
};

/* Returns nullptr if memory is exhausted. */
ms__tls_socket *ms__tls_socket_create(ms__tcp_network *network, bool is_client);
/* Starts the handshake on a connected socket. */
void ms__tls_socket_start(ms__tls_socket *socket);
void ms__tls_socket_close(ms__tls_socket *socket);
/* Closes the socket, and notifies its owner. */
void ms__tls_socket_fail(ms__tls_socket *socket, ms__dial_result result, const char *reason);
/* The close callback of the socket's handle. */
void ms__tls_socket_free(uv_handle_t *handle);

#endif
