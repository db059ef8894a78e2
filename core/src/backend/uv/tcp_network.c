/* Accepts and dials the TCP connections of a cluster, and limits the unauthenticated ones. */
#include "backend/uv/tcp_network.h"
#include "backend/uv/tls_socket.h"
#include "base/address.h"
#include "cluster/node.h"

#include <stdio.h>

enum { MAX_UNAUTHENTICATED_SOCKETS = 128, BACKLOG = 1024 };
constexpr int64_t HANDSHAKE_TIMEOUT = 5 * MS_SECOND;

void ms__network_release(ms__tcp_network *network) {
    if (--network->handle_count) return;
    ms__psk_close(&network->psk);
    free(network);
}

void ms__forget_unauthenticated(ms__tls_socket *socket) {
    ms__tls_socket **link = &socket->network->unauthenticated;
    while (*link && *link != socket) link = &(*link)->next_unauthenticated;
    if (!*link) return;
    *link = socket->next_unauthenticated;
    socket->network->unauthenticated_count--;
}

/* At the limit, closes the oldest unauthenticated socket, so that idle connections cannot block a
 * node. */
static void on_connection(uv_stream_t *listener, int status) {
    ms__tcp_network *network = listener->data;
    if (status) return;
    if (network->unauthenticated_count == MAX_UNAUTHENTICATED_SOCKETS)
        ms__tls_socket_close(network->unauthenticated);
    ms__tls_socket *socket;
    while (!(socket = ms__tls_socket_create(network, false)))
        /* Waits for memory: an unaccepted connection would stop the listener. */
        free(ms__calloc_or_abort(sizeof *socket));
    ms__tls_socket **link = &network->unauthenticated;
    while (*link) link = &(*link)->next_unauthenticated;
    *link = socket;
    network->unauthenticated_count++;
    socket->accepted_at = ms__get_monotonic_time();
    if (uv_accept(listener, (uv_stream_t *)&socket->stream.tcp)) {
        ms__tls_socket_close(socket);
        /* Before libuv 1.53, a failed uv_accept leaves the listener stopped. */
        uv_listen(listener, BACKLOG, on_connection);
    } else {
        ms__tls_socket_start(socket);
    }
}

/* A wildcard address cannot be dialed, so this replaces it with the address of an interface. */
static void replace_wildcard(ms__address *address) {
    if (strcmp(address->host, "0.0.0.0") != 0 && strcmp(address->host, "::") != 0) return;
    snprintf(address->host, sizeof address->host, "127.0.0.1");
    uv_interface_address_t *interfaces;
    int count;
    if (uv_interface_addresses(&interfaces, &count)) return;
    for (int i = count; i--;) {
        if (interfaces[i].is_internal || interfaces[i].address.address4.sin_family != AF_INET)
            continue;
        uv_ip4_name(&interfaces[i].address.address4, address->host, sizeof address->host);
    }
    uv_free_interface_addresses(interfaces, count);
}

/* Prefers an IPv4 address, so that "localhost" is also 127.0.0.1. Returns a libuv status. */
static int resolve_listen_host(const char *host, char numeric_host[MS_MAX_ADDRESS]) {
    struct addrinfo *addresses;
    int status = ms__resolve_blocking(host, &addresses);
    if (status) return status;
    const struct addrinfo *selected = addresses;
    MS_ASSERT(selected);
    for (const struct addrinfo *entry = selected; entry && selected->ai_family != AF_INET;
         entry = entry->ai_next) {
        if (entry->ai_family == AF_INET) selected = entry;
    }
    /* Unlike uv_ip_name, this keeps the zone of a link-local address. */
    if (getnameinfo(selected->ai_addr, selected->ai_addrlen, numeric_host, MS_MAX_ADDRESS, nullptr,
                    0, NI_NUMERICHOST)) {
        status = UV_EAI_FAIL;
    }
    uv_freeaddrinfo(addresses);
    return status;
}

bool ms__prepare_tcp_network(ms__network_setup *setup, ms__text *error_text) {
    if (setup->listens)
        setup->lookup_status = resolve_listen_host(setup->listen.host, setup->numeric_listen_host);
    return ms__psk_derive_key(setup->secret, setup->secret_size, setup->key, error_text);
}

static int bind_listener(ms__tcp_network *network, ms__address *address) {
    if (network->lookup_status) return network->lookup_status;
    ms__socket_address numeric;
    if (ms__address_to_socket(network->numeric_listen_host, address->port, &numeric))
        return UV_EINVAL;
    int status = uv_tcp_bind(&network->listener, &numeric.any, 0);
    if (!status) status = uv_listen((uv_stream_t *)&network->listener, BACKLOG, on_connection);
    struct sockaddr_in6 bound; /* Both families have the port at the same offset. */
    if (!status)
        status =
            uv_tcp_getsockname(&network->listener, (struct sockaddr *)&bound, &(int){sizeof bound});
    if (!status) address->port = ntohs(bound.sin6_port);
    return status;
}

static int start_listening(ms__network *base, ms__address *address, ms__text *error_text) {
    int status = bind_listener((ms__tcp_network *)base, address);
    if (!status) {
        replace_wildcard(address);
        return MS_OK;
    }
    char text[MS_MAX_ADDRESS];
    ms__address_format(address, text);
    ms__text_print(error_text, "cannot listen on %s: %s; %s", text, uv_strerror(status),
                   status == UV_EADDRINUSE ? "choose another port, or 0 for any"
                                           : "use an address of this machine");
    return MS_EFAILED;
}

static void connect_next(ms__tls_socket *socket);

static void retry_after_close(uv_handle_t *handle) {
    ms__tls_socket *socket = (ms__tls_socket *)handle;
    if (socket->stream.state == MS__TLS_STOPPED) {
        ms__tls_socket_free(handle);
        return;
    }
    uv_tcp_init(socket->network->loop, &socket->stream.tcp);
    connect_next(socket);
}

static void on_connected(uv_connect_t *request, int status) {
    ms__tls_socket *socket = request->data;
    if (socket->stream.state == MS__TLS_STOPPED) return;
    if (!status) {
        ms__tls_socket_start(socket);
        return;
    }
    socket->was_refused |= status == UV_ECONNREFUSED;
    if (socket->untried_count) {
        uv_close((uv_handle_t *)&socket->stream.tcp, retry_after_close);
    } else {
        ms__tls_socket_fail(socket, socket->was_refused ? MS__ABSENT : MS__SILENT,
                            socket->was_refused ? MS__CONNECTION_REFUSED : uv_strerror(status));
    }
}

static void connect_next(ms__tls_socket *socket) {
    MS_ASSERT(socket->untried_count);
    const struct sockaddr_in6 *address =
        &socket->addresses[socket->next_address_index++ % socket->address_count];
    socket->untried_count--;
    socket->connect_request.data = socket;
    int status = uv_tcp_connect(&socket->connect_request, &socket->stream.tcp,
                                (const struct sockaddr *)address, on_connected);
    if (status) on_connected(&socket->connect_request, status);
}

static bool copy_addresses(ms__tls_socket *socket, const struct addrinfo *addresses) {
    unsigned count = 0;
    for (const struct addrinfo *entry = addresses; entry; entry = entry->ai_next) count++;
    if (!count || !(socket->addresses = calloc(count, sizeof *socket->addresses))) return false;
    for (const struct addrinfo *entry = addresses; entry; entry = entry->ai_next) {
        struct sockaddr_in6 *address = &socket->addresses[socket->address_count++];
        MS_ASSERT(entry->ai_addrlen <= sizeof *address);
        memcpy(address, entry->ai_addr, entry->ai_addrlen);
        address->sin6_port = htons(socket->port); /* Both families have the port at this offset. */
    }
    socket->untried_count = count;
    /* An address that drops packets would consume the whole timeout, so each attempt starts at a
     * random one. */
    socket->next_address_index =
        (unsigned)(ms_random(ms_loop_domain(socket->network->system)) % count);
    return true;
}

static void on_resolved(ms__name_lookup *lookup, int status, const struct addrinfo *addresses) {
    ms__tls_socket *socket = MS__CONTAINER_OF(lookup, ms__tls_socket, lookup);
    if (status == UV_EAI_NONAME) {
        ms__tls_socket_fail(socket, MS__ABSENT, "its host name does not exist");
    } else if (status || !copy_addresses(socket, addresses)) {
        ms__tls_socket_fail(socket, MS__SILENT, "its name cannot be resolved");
    } else {
        connect_next(socket);
    }
}

/* A numeric address needs no look-up thread. */
static bool connect_directly(ms__tls_socket *socket, const ms__address *address) {
    ms__socket_address numeric;
    socket->connect_request.data = socket;
    return !ms__address_to_socket(address->host, address->port, &numeric) &&
           !uv_tcp_connect(&socket->connect_request, &socket->stream.tcp, &numeric.any,
                           on_connected);
}

static ms__network_socket *dial_address(ms__network *base, const char *text,
                                        ms__connection *owner) {
    ms__tcp_network *network = (ms__tcp_network *)base;
    ms__address address;
    ms__tls_socket *socket =
        ms__address_parse(text, &address) ? ms__tls_socket_create(network, true) : nullptr;
    if (!socket) return nullptr;
    socket->owner = owner;
    socket->port = (uint16_t)address.port;
    if (connect_directly(socket, &address) ||
        !ms__name_lookup_start(network->system, &socket->lookup, address.host, on_resolved)) {
        return (ms__network_socket *)socket;
    }
    ms__tls_socket_close(socket);
    return nullptr;
}

static void on_timer(uv_timer_t *timer) {
    ms__tcp_network *network = timer->data;
    while (network->unauthenticated &&
           ms__get_monotonic_time() - network->unauthenticated->accepted_at > HANDSHAKE_TIMEOUT) {
        ms__tls_socket_close(network->unauthenticated);
    }
    ms__cluster_tick(network->cluster);
}

static void set_timer(ms__network *base, int64_t time) {
    ms__tcp_network *network = (ms__tcp_network *)base;
    uv_update_time(network->loop);
    uv_timer_start(&network->timer, on_timer,
                   (uint64_t)(ms__max(time - ms__get_monotonic_time() - 1, 0) / MS_MILLISECOND + 1),
                   0);
}

static void on_handle_closed(uv_handle_t *handle) { ms__network_release(handle->data); }

static void write_socket(ms__network_socket *socket, const void *data, size_t size) {
    ms__tls_stream_write(&((ms__tls_socket *)socket)->stream, data, size);
}

static void close_socket(ms__network_socket *socket) {
    ms__tls_socket_close((ms__tls_socket *)socket);
}

static void destroy_network(ms__network *base) {
    ms__tcp_network *network = (ms__tcp_network *)base;
    while (network->unauthenticated) ms__tls_socket_close(network->unauthenticated);
    uv_close((uv_handle_t *)&network->listener, on_handle_closed);
    uv_close((uv_handle_t *)&network->timer, on_handle_closed);
}

ms__network *ms__open_tcp_network(ms__platform *platform, ms__cluster *cluster,
                                  const ms__network_setup *setup, ms__text *error_text) {
    ms__tcp_network *network = calloc(1, sizeof *network);
    if (!network) ms__text_print(error_text, "there is not enough memory");
    if (!network || !ms__psk_open(&network->psk, setup->key, error_text)) {
        free(network);
        return nullptr;
    }
    network->network = (ms__network){start_listening, dial_address, write_socket,
                                     close_socket,    set_timer,    destroy_network};
    network->cluster = cluster;
    network->lookup_status = setup->lookup_status;
    memcpy(network->numeric_listen_host, setup->numeric_listen_host, MS_MAX_ADDRESS);
    network->system = ((ms__uv_platform *)platform)->system;
    network->loop = ms_loop_handle(network->system);
    uv_timer_init(network->loop, &network->timer);
    uv_tcp_init(network->loop, &network->listener);
    network->timer.data = network->listener.data = network;
    network->handle_count = 2;
    return &network->network;
}
