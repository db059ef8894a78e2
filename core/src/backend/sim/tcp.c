/* TCP for actors in a simulation. All systems share one simulated host, and a connection is a pair
 * of buffers. A simulation has one thread, so each socket accesses its peer's system without taking
 * that system's lock. */
#include "backend/sim/tcp.h"
#include "backend/sim/simulator.h"
#include "base/address.h"
#include "io/io.h"
#include "io/read_buffer.h"
#include "io/request.h"
#include "io/resource.h"

enum { WINDOW_BYTES = 256 * 1024, FIRST_EPHEMERAL_PORT = 32768, EPHEMERAL_PORT_COUNT = 28232 };

typedef struct {
    ms__link in_queue;
    ms__io_job job;
    size_t size, sent;
    bool is_shutdown;
    char data[];
} write_request;

typedef struct sim_tcp_socket {
    ms__stream stream;
    struct sim_tcp_socket *peer; /* nullptr once the peer is closed. */
    ms__link queue;              /* Writes for which the peer has no capacity yet. */
    ms__link in_backlog;
    bool is_transferring, is_write_closed;
    char address[MS__ADDRESS_BYTES];
} sim_tcp_socket;

typedef struct {
    ms__io_resource resource;
    ms__link backlog;
    uint16_t port;
    char host[MS__ADDRESS_BYTES];
} server;

static ms__sim_ports *get_ports(const ms__io *io) {
    return ms__sim_get_ports(io->system->config.simulator);
}

static server *find_server(const ms__sim_ports *ports, uint16_t port) {
    ms__entry *entry = ms__map_find(&ports->servers, &port, sizeof port);
    return entry ? entry->value.pointer : nullptr;
}

/* Returns 0 if no port is free. */
static uint16_t allocate_port(ms__sim_ports *ports) {
    for (int attempt = 0; attempt < EPHEMERAL_PORT_COUNT; attempt++) {
        uint16_t port =
            (uint16_t)(FIRST_EPHEMERAL_PORT + ports->allocated_count++ % EPHEMERAL_PORT_COUNT);
        if (!find_server(ports, port)) return port;
    }
    return 0;
}

static void finish_first_write(sim_tcp_socket *self, int status) {
    write_request *first =
        MS__CONTAINER_OF(ms__link_pop_front(&self->queue), write_request, in_queue);
    ms__job_end(first->job, status, self->stream.resource.name, nullptr);
    free(first);
}

static void transfer_writes(sim_tcp_socket *from) {
    if (from->is_transferring) return;
    from->is_transferring = true;
    while (!ms__link_is_unlinked(&from->queue)) {
        write_request *first = MS__CONTAINER_OF(from->queue.next, write_request, in_queue);
        ms__stream *to = from->peer ? &from->peer->stream : nullptr;
        size_t size = (size_t)ms__min((int64_t)(first->size - first->sent), MS__IO_CHUNK_BYTES);
        if (!to || !size) {
            if (to && first->is_shutdown) ms__stream_add_input(to, nullptr, UV_EOF);
            finish_first_write(from, to || first->is_shutdown ? 0 : UV_EPIPE);
        } else if (ms__stream_has_capacity(to, to->resource.has_demand)) {
            first->sent += size;
            ms__stream_add_input(to, first->data + first->sent - size, (ssize_t)size);
            /* The peer's `set_demand` resumes the transfer. */
            if (to->resource.is_serving && first->sent < first->size) break;
        } else {
            break;
        }
    }
    from->is_transferring = false;
}

static void queue_write(sim_tcp_socket *self, ms__io_job job, const char *data, size_t size,
                        bool is_shutdown) {
    write_request *request = self->is_write_closed ? nullptr : malloc(sizeof *request + size);
    if (!request) {
        int status = !self->is_write_closed ? UV_ENOMEM : is_shutdown ? 0 : UV_EPIPE;
        ms__job_end(job, status, self->stream.resource.name, nullptr);
        return;
    }
    *request = (write_request){.job = job, .size = size, .is_shutdown = is_shutdown};
    memcpy(request->data, data, size);
    ms__link_append(&self->queue, &request->in_queue);
    self->is_write_closed = is_shutdown;
    transfer_writes(self);
}

static void write_socket(ms__io_resource *resource, ms__io_job job, const char *data, size_t size) {
    queue_write((sim_tcp_socket *)resource, job, data, size, false);
}

static void close_write(ms__io_resource *resource, ms__io_job job) {
    queue_write((sim_tcp_socket *)resource, job, "", 0, true);
}

static void set_demand(ms__io_resource *resource, bool) {
    if (((sim_tcp_socket *)resource)->peer) transfer_writes(((sim_tcp_socket *)resource)->peer);
}

static void close_socket(ms__io_resource *resource) {
    sim_tcp_socket *self = (sim_tcp_socket *)resource, *peer = self->peer;
    bool is_reset = !ms__link_is_unlinked(&self->queue) ||
                    (resource->resets_on_close && !self->is_write_closed);
    ms__link_remove(&self->in_backlog);
    while (!ms__link_is_unlinked(&self->queue)) finish_first_write(self, UV_ECANCELED);
    if (peer) {
        peer->peer = nullptr;
        transfer_writes(peer);
        ms__stream_add_input(&peer->stream, nullptr, is_reset ? UV_ECONNRESET : UV_EOF);
    }
    ms__stream_free(&self->stream);
}

static sim_tcp_socket *create_socket(ms__io *io, ms__io_client *owner, const char *address,
                                     const char *peer) {
    static const ms__io_resource_class class = {.read = ms__stream_read,
                                                .set_demand = set_demand,
                                                .write = write_socket,
                                                .close_write = close_write,
                                                .close = close_socket,
                                                .read_verb = "read from"};
    sim_tcp_socket *self = ms__io_resource_new(io, sizeof *self, &class, owner, peer);
    self->stream.read_ahead = WINDOW_BYTES;
    ms__link_init(&self->queue);
    ms__link_init(&self->in_backlog);
    snprintf(self->address, sizeof self->address, "%s", address);
    return self;
}

static void write_connection(ms_writer *writer, const sim_tcp_socket *self) {
    ms_write_integer(writer, (int64_t)self->stream.resource.handle);
    ms_write_text(writer, self->stream.resource.name);
    ms_write_text(writer, self->address);
}

static sim_tcp_socket *get_first_pending(const server *self) {
    return ms__link_is_unlinked(&self->backlog)
               ? nullptr
               : MS__CONTAINER_OF(self->backlog.next, sim_tcp_socket, in_backlog);
}

static int accept_connection(ms__io_resource *resource, ms_io_want, ms__io_client *client,
                             ms_writer *writer) {
    sim_tcp_socket *accepted = get_first_pending((server *)resource);
    if (!accepted) return UV_EAGAIN;
    ms__link_remove(&accepted->in_backlog);
    ms__io_resource_set_owner(&accepted->stream.resource, client);
    write_connection(writer, accepted);
    return 0;
}

static void close_server(ms__io_resource *resource) {
    server *self = (server *)resource;
    for (sim_tcp_socket *pending; (pending = get_first_pending(self));) {
        ms__io_resource_close(&pending->stream.resource);
    }
    ms__map *servers = &get_ports(resource->io)->servers;
    ms__map_remove(servers, &self->port, sizeof self->port);
    if (!servers->count) ms__map_clear(servers);
    ms__io_resource_free(resource);
}

void ms__simulated_listen(ms__io_call *call, const char *host, uint16_t port) {
    static const ms__io_resource_class class = {
        .read = accept_connection, .close = close_server, .read_verb = "accept on"};
    ms__sim_ports *ports = get_ports(call->io);
    if (!port) port = allocate_port(ports);
    char address[MS__ADDRESS_BYTES];
    ms__format_host_port(address, MS__ADDRESS_BYTES, host, port);
    if (!port || find_server(ports, port)) {
        ms__job_end(call->job, UV_EADDRINUSE, address, nullptr);
        return;
    }
    server *self = ms__io_resource_new(call->io, sizeof *self, &class, call->client, address);
    ms__link_init(&self->backlog);
    self->port = port;
    snprintf(self->host, sizeof self->host, "%s", host);
    ms__map_put_or_abort(&ports->servers, &port, sizeof port)->value.pointer = self;
    ms_writer writer;
    ms_writer_init(&writer, call->domain);
    ms_write_integer(&writer, (int64_t)self->resource.handle);
    ms_write_text(&writer, address);
    ms__job_end(call->job, 0, address, &writer);
}

static bool is_wildcard(const char *host) {
    return !strcmp(host, "0.0.0.0") || !strcmp(host, "::");
}

void ms__simulated_connect(ms__io_call *call, const char *host, uint16_t port) {
    ms__sim_ports *ports = get_ports(call->io);
    server *listener = find_server(ports, port);
    char server_address[MS__ADDRESS_BYTES], client_address[MS__ADDRESS_BYTES];
    ms__format_host_port(server_address, MS__ADDRESS_BYTES, host, port);
    if (!listener || !(is_wildcard(listener->host) || !strcmp(listener->host, host))) {
        ms__job_end(call->job, UV_ECONNREFUSED, server_address, nullptr);
        return;
    }
    ms__format_host_port(client_address, MS__ADDRESS_BYTES, strchr(host, ':') ? "::1" : "127.0.0.1",
                         allocate_port(ports));
    sim_tcp_socket *client_socket =
        create_socket(call->io, call->client, client_address, server_address);
    sim_tcp_socket *server_socket =
        create_socket(listener->resource.io, nullptr, server_address, client_address);
    client_socket->peer = server_socket;
    server_socket->peer = client_socket;
    ms__link_append(&listener->backlog, &server_socket->in_backlog);
    ms_writer writer;
    ms_writer_init(&writer, call->domain);
    write_connection(&writer, client_socket);
    ms__job_end(call->job, 0, server_address, &writer);
    ms__io_resource_serve(&listener->resource);
}
