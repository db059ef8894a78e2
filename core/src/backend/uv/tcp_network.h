/* The cluster's network on TCP: listening, dialing and the tick timer. tls_socket.h transfers the
 * data. */
#ifndef MS_BACKEND_UV_TCP_NETWORK_H
#define MS_BACKEND_UV_TCP_NETWORK_H

#include "backend/uv/platform.h"
#include "backend/uv/psk.h"
#include "io/name_lookup.h"
#include "platform/network.h"

typedef struct ms__tls_socket ms__tls_socket;

typedef struct {
    ms__network network; /* First, so that the two pointers convert. */
    ms__cluster *cluster;
    ms_system *system;
    uv_loop_t *loop;
    ms__psk_context psk;
    uv_timer_t timer;
    uv_tcp_t listener;
    char numeric_listen_host[MS_MAX_ADDRESS];
    int lookup_status;     /* The libuv status of resolving the listen host. */
    unsigned handle_count; /* Including sockets. The network is freed when it reaches 0. */
    /* Accepted sockets whose handshake has not finished, oldest first. */
    ms__tls_socket *unauthenticated;
    unsigned unauthenticated_count;
    ms__tls_read_buffers read_buffers;
} ms__tcp_network;

void ms__network_release(ms__tcp_network *network);
void ms__forget_unauthenticated(ms__tls_socket *socket);

struct ms__network *ms__open_tcp_network(ms__platform *platform, struct ms__cluster *cluster,
                                         const struct ms__network_setup *setup,
                                         ms__text *error_text);
bool ms__prepare_tcp_network(struct ms__network_setup *setup, ms__text *error_text);

#endif
