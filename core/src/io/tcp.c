/* TCP servers and outgoing connections. */
#include "base/address.h"
#include "io/io.h"
#include "io/request.h"
#include "io/resource.h"
#include "io/socket.h"
enum { BACKLOG = 16384 }; /* The kernel caps it at net.core.somaxconn. */

bool ms_io_is_numeric(const char *host) {
    return !ms__address_to_socket(host, 0, &(ms__socket_address){});
}

bool ms_io_split_address(const char *text, size_t size, ms_address_parts *parts) {
    return ms__address_split(text, size, parts);
}

typedef int (*address_getter)(const uv_tcp_t *, struct sockaddr *, int *);

/* Writes "?:0" if the peer has already disconnected. */
static void format_socket_address(char text[MS__ADDRESS_BYTES], const uv_tcp_t *tcp,
                                  address_getter get) {
    struct sockaddr_storage address = {};
    char host[INET6_ADDRSTRLEN] = "?";
    if (!get(tcp, (struct sockaddr *)&address, &(int){sizeof address})) {
        uv_ip_name((struct sockaddr *)&address, host, sizeof host);
    }
    /* Both address families have the port at the same offset. */
    ms__format_host_port(text, MS__ADDRESS_BYTES, host,
                         ntohs(((struct sockaddr_in *)&address)->sin_port));
}

static void write_connection(ms_writer *writer, const ms__io_socket *socket) {
    char address[MS__ADDRESS_BYTES];
    format_socket_address(address, &socket->uv.tcp, uv_tcp_getsockname);
    ms_write_integer(writer, (int64_t)socket->stream.resource.handle);
    ms_write_text(writer, socket->stream.resource.name);
    ms_write_text(writer, address);
}

typedef struct {
    ms__io_resource resource;
    uv_tcp_t tcp;
    /* Until it is accepted, libuv leaves later connections in the kernel's backlog. */
    bool has_pending_connection;
} server;

/* Reserves space in a resource's name for an address that is known only later. */
static const char *get_placeholder_name(char name[MS__ADDRESS_BYTES]) {
    memset(name, ' ', MS__ADDRESS_BYTES - 1);
    name[MS__ADDRESS_BYTES - 1] = '\0';
    return name;
}

static void on_connection(uv_stream_t *handle, int status);

static int accept_connection(ms__io_resource *resource, ms_io_want, ms__io_client *client,
                             ms_writer *writer) {
    server *self = (server *)resource;
    if (!self->has_pending_connection) return UV_EAGAIN;
    self->has_pending_connection = false;
    ms__io_socket *socket = ms__io_socket_create_tcp(
        resource->io, client, get_placeholder_name((char[MS__ADDRESS_BYTES]){}));
    if (uv_accept((uv_stream_t *)&self->tcp, &socket->uv.stream)) {
        ms__io_resource_close(&socket->stream.resource);
        /* Before libuv 1.53, a failed uv_accept leaves the listener stopped. */
        uv_listen((uv_stream_t *)&self->tcp, BACKLOG, on_connection);
        return UV_EAGAIN; /* The failure of one connection is not an error of the server. */
    }
    format_socket_address(socket->stream.resource.name, &socket->uv.tcp, uv_tcp_getpeername);
    write_connection(writer, socket);
    return 0;
}

static void on_connection(uv_stream_t *handle, int status) {
    server *self = handle->data;
    if (status < 0) return; /* Out of descriptors: libuv closes the pending connections. */
    self->has_pending_connection = true;
    ms__io_resource_serve(&self->resource);
}

static void on_server_closed(uv_handle_t *handle) { ms__io_resource_free(handle->data); }

static void close_server(ms__io_resource *resource) {
    uv_close((uv_handle_t *)&((server *)resource)->tcp, on_server_closed);
}

static void start_server(ms__io_call *call, const struct sockaddr *address,
                         const char *address_text) {
    static const ms__io_resource_class class = {
        .read = accept_connection, .close = close_server, .read_verb = "accept on"};
    server *self = ms__io_resource_new(call->io, sizeof *self, &class, call->client,
                                       get_placeholder_name((char[MS__ADDRESS_BYTES]){}));
    uv_tcp_init(call->io->loop, &self->tcp);
    self->tcp.data = self;
    int status = uv_tcp_bind(&self->tcp, address, 0);
    if (!status) status = uv_listen((uv_stream_t *)&self->tcp, BACKLOG, on_connection);
    format_socket_address(self->resource.name, &self->tcp, uv_tcp_getsockname);
    ms_writer writer;
    ms_writer_init(&writer, call->domain);
    ms_write_integer(&writer, (int64_t)self->resource.handle);
    ms_write_text(&writer, self->resource.name);
    ms__job_end(call->job, status, address_text, &writer);
    if (status < 0) ms__io_resource_close(&self->resource);
}

typedef struct {
    uv_connect_t uv;
    ms__io_job job;
} connect_request;

static void finish_connect(connect_request *self, ms__io_socket *socket, int status) {
    ms_writer writer;
    ms_writer_init(&writer, self->job.io->acting_domain);
    if (!status) write_connection(&writer, socket);
    ms__job_end(self->job, status, socket->stream.resource.name, &writer);
    if (status < 0 && !socket->is_closed) ms__io_resource_close(&socket->stream.resource);
    free(self);
}

static void on_connected(uv_connect_t *uv, int status) {
    finish_connect((connect_request *)uv, uv->handle->data, status);
}

static void start_connect(ms__io_call *call, const struct sockaddr *address,
                          const char *address_text) {
    ms__io_socket *socket = ms__io_socket_create_tcp(call->io, call->client, address_text);
    connect_request *self = ms__calloc_or_abort(sizeof *self);
    self->job = call->job;
    ms__call_close_on_timeout(call, &socket->stream.resource);
    int status = uv_tcp_connect(&self->uv, &socket->uv.tcp, address, on_connected);
    if (status < 0) finish_connect(self, socket, status);
}

static int open_socket(ms_domain *domain, bool is_listening, const char *host, uint16_t port,
                       ms_token *request) {
    ms__io_call call;
    if (!ms__call_begin(&call, domain, is_listening ? "listen on" : "connect to", request))
        return call.status;
    ms__socket_address address;
    char address_text[MS__ADDRESS_BYTES];
    ms__format_host_port(address_text, MS__ADDRESS_BYTES, host, port);
    int status = ms__address_to_socket(host, port, &address);
    if (status < 0) {
        ms__job_end(call.job, status, address_text, nullptr);
    } else if (call.io->loop) {
        (is_listening ? start_server : start_connect)(&call, &address.any, address_text);
    } else {
        const ms__simulated_tcp *tcp = domain->system->platform->simulated_tcp;
        (is_listening ? tcp->listen : tcp->connect)(&call, host, port);
    }
    return ms__call_leave(&call);
}

int ms_io_listen(ms_domain *domain, const char *host, uint16_t port, ms_token *request) {
    return open_socket(domain, true, host, port, request);
}

int ms_io_connect(ms_domain *domain, const char *host, uint16_t port, ms_token *request) {
    return open_socket(domain, false, host, port, request);
}
