/* TCP connections and pipes. They keep reading while their buffer has capacity, because stopping
 * and starting for each read would cost two system calls. */
#include "io/socket.h"
#include "io/client.h"
#include "io/io.h"
#include "io/linger.h"
#include "io/read_buffer.h"
#include "io/request.h"
#include "io/resource.h"

#include <unistd.h>

typedef struct {
    union {
        uv_write_t write;
        uv_shutdown_t shutdown;
    } uv;
    ms__io_job job;
    ms__link in_deferred_writes;
    size_t size;
    bool is_shutdown;
    char data[];
} write_request;

static void on_closed(uv_handle_t *handle) {
    ms__io_socket *socket = handle->data;
    socket->is_descriptor_closed = true;
    if (socket->is_closed) ms__stream_free(&socket->stream);
}

static uv_os_fd_t get_descriptor(const ms__io_socket *socket) {
    uv_os_fd_t fd = -1;
    uv_fileno(&socket->uv.any, &fd);
    return fd;
}

/* Closes the descriptor. Buffered input remains readable. */
static void close_descriptor(ms__io_socket *socket) {
    bool peer_may_send = !socket->stream.end_status;
    if (peer_may_send) socket->stream.end_status = UV_EOF;
    socket->is_reading = false;
    if (uv_is_closing(&socket->uv.any)) return;
    bool is_tcp = socket->uv.any.type == UV_TCP;
    /* Resets the connection, because after an orderly close the peer would mistake a partial write
     * for the complete output. */
    if (is_tcp && (socket->stream.resource.resets_on_close || socket->uv.stream.write_queue_size)) {
        setsockopt(get_descriptor(socket), SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
                   sizeof(struct linger));
    } else if (is_tcp && socket->has_written && peer_may_send) {
        MS_ASSERT(socket->is_closed);
        ms__stream_clear(&socket->stream);
        ms__linger_start(socket, on_closed);
        return;
    }
    uv_close(&socket->uv.any, on_closed);
}

static void close_socket(ms__io_resource *resource) {
    ms__io_socket *socket = (ms__io_socket *)resource;
    socket->is_closed = true;
    if (socket->is_descriptor_closed) {
        ms__stream_free(&socket->stream);
    } else if (!socket->is_sending) {
        close_descriptor(socket);
    }
}

void ms__io_socket_get_read_buffer(uv_handle_t *handle, size_t, uv_buf_t *buffer) {
    *buffer = uv_buf_init(((ms__io_resource *)handle->data)->io->read_scratch, MS__IO_CHUNK_BYTES);
}

/* libuv reports a reset that arrives together with the last data as UV_EOF. */
static int get_end_status(const ms__io_socket *socket) {
    int error = 0;
    if (socket->uv.any.type == UV_TCP) {
        getsockopt(get_descriptor(socket), SOL_SOCKET, SO_ERROR, &error,
                   &(socklen_t){sizeof error});
    }
    /* EPIPE is a reset that followed the peer's orderly end. */
    return error && error != EPIPE ? uv_translate_sys_error(error) : UV_EOF;
}

static void on_read(uv_stream_t *handle, ssize_t result, const uv_buf_t *buffer) {
    ms__io_socket *socket = handle->data;
    if (result == UV_EOF) result = get_end_status(socket);
    if (result && !socket->is_closed) ms__stream_add_input(&socket->stream, buffer->base, result);
}

static void set_demand(ms__io_resource *resource, bool has_pending_read) {
    ms__io_socket *socket = (ms__io_socket *)resource;
    ms__stream *stream = &socket->stream;
    bool should_read = ms__stream_has_capacity(stream, has_pending_read);
    if (MS_LIKELY(should_read == socket->is_reading)) return;
    socket->is_reading = should_read;
    if (should_read) {
        int status = uv_read_start(&socket->uv.stream, ms__io_socket_get_read_buffer, on_read);
        if (status < 0) ms__stream_add_input(stream, nullptr, status);
    } else if (socket->is_collecting || (stream->end_status && socket->uv.any.type != UV_TCP)) {
        if (!stream->end_status) stream->end_status = UV_EMSGSIZE;
        close_descriptor(socket);
    } else {
        uv_read_stop(&socket->uv.stream);
    }
}

static void finish_write(write_request *request, const ms__io_socket *socket, int status) {
    ms__job_end(request->job, status, socket->stream.resource.name, nullptr);
    free(request);
}

static void on_written(uv_write_t *write, int status) {
    finish_write((write_request *)write, write->handle->data, status);
}

static void on_shut_down(uv_shutdown_t *shutdown, int status) {
    finish_write((write_request *)shutdown, shutdown->handle->data, status);
}

static void start_write(ms__io_socket *socket, write_request *request) {
    uv_stream_t *handle = &socket->uv.stream;
    bool is_open = uv_is_writable(handle) && !uv_is_closing(&socket->uv.any);
    int status = request->is_shutdown ? 0 : UV_EPIPE;
    if (is_open && !request->is_shutdown) {
        uv_buf_t data = {.base = request->data, .len = request->size};
        if (!(status = uv_write(&request->uv.write, handle, &data, 1, on_written))) return;
    } else if (is_open && handle->type == UV_TCP) {
        if (!(status = uv_shutdown(&request->uv.shutdown, handle, on_shut_down))) return;
    } else if (is_open) {
        close_descriptor(socket); /* A pipe has one direction. */
    }
    finish_write(request, socket, status);
}

/* If `data` is nullptr, queues a shutdown of the write side. */
static void queue_write(ms__io_socket *socket, ms__io_job job, const char *data, size_t size) {
    write_request *request = malloc(sizeof *request + size);
    if (!request) {
        ms__job_end(job, UV_ENOMEM, socket->stream.resource.name, nullptr);
        return;
    }
    request->job = job;
    request->size = size;
    request->is_shutdown = !data;
    if (data) memcpy(request->data, data, size);
    if (socket->is_sending) {
        ms__link_append(&socket->deferred_writes, &request->in_deferred_writes);
    } else {
        start_write(socket, request);
    }
}

/* This system call dominates the cost of a round trip, so it runs without the loop's lock. While
 * `is_sending`, other writes are deferred, and a close leaves the descriptor open. */
static ssize_t send_unlocked(ms__io_socket *socket, const char *data, size_t size) {
    ms__io *io = socket->stream.resource.io;
    ms_domain *domain = io->acting_domain;
    uv_os_fd_t fd = get_descriptor(socket);
    socket->is_sending = true;
    ms__io_leave(io, domain);
    ssize_t sent = send(fd, data, size, MSG_NOSIGNAL);
    if (sent < 0) sent = errno == EAGAIN || errno == EINTR ? 0 : uv_translate_sys_error(errno);
    ms__io_enter(domain);
    socket->is_sending = false;
    return sent;
}

static void write_socket(ms__io_resource *resource, ms__io_job job, const char *data, size_t size) {
    ms__io_socket *socket = (ms__io_socket *)resource;
    const uv_stream_t *handle = &socket->uv.stream;
    socket->has_written = true;
    if (handle->type != UV_TCP || socket->is_sending || handle->write_queue_size ||
        !uv_is_writable(handle)) {
        queue_write(socket, job, data, size);
        return;
    }
    ssize_t sent = send_unlocked(socket, data, size);
    if (MS_LIKELY(sent < 0 || (size_t)sent == size)) {
        ms__job_end(job, (int)ms__min(sent, 0), resource->name, nullptr);
    } else {
        queue_write(socket, job, data + sent, size - (size_t)sent);
    }
    while (MS_UNLIKELY(!ms__link_is_unlinked(&socket->deferred_writes))) {
        start_write(socket, MS__CONTAINER_OF(ms__link_pop_front(&socket->deferred_writes),
                                             write_request, in_deferred_writes));
    }
    if (MS_UNLIKELY(socket->is_closed)) close_descriptor(socket);
}

static void close_write(ms__io_resource *resource, ms__io_job job) {
    queue_write((ms__io_socket *)resource, job, nullptr, 0);
}

static const ms__io_resource_class SOCKET_CLASS = {.read = ms__stream_read,
                                                   .set_demand = set_demand,
                                                   .write = write_socket,
                                                   .close_write = close_write,
                                                   .close = close_socket,
                                                   .read_verb = "read from"};

bool ms__is_tcp_connection(const ms__io_resource *resource) {
    return resource->class == &SOCKET_CLASS &&
           ((const ms__io_socket *)resource)->uv.any.type == UV_TCP;
}

static ms__io_socket *create_socket(ms__io *io, ms__io_client *owner, const char *name) {
    ms__io_socket *socket = ms__io_resource_new(io, sizeof *socket, &SOCKET_CLASS, owner, name);
    socket->stream.read_ahead = MS__IO_CHUNK_BYTES;
    socket->uv.any.data = socket;
    ms__link_init(&socket->deferred_writes);
    return socket;
}

ms__io_socket *ms__io_socket_create_tcp(ms__io *io, ms__io_client *owner, const char *name) {
    ms__io_socket *socket = create_socket(io, owner, name);
    uv_tcp_init(io->loop, &socket->uv.tcp);
    /* Each write is a complete message whose sender may be waiting for a response. */
    uv_tcp_nodelay(&socket->uv.tcp, true);
    return socket;
}

ms__io_socket *ms__io_socket_create_pipe(ms__io *io, ms__io_client *owner, const char *name,
                                         int fd) {
    ms__io_socket *socket = create_socket(io, owner, name);
    uv_pipe_init(io->loop, &socket->uv.pipe, false);
    if ((socket->stream.end_status = uv_pipe_open(&socket->uv.pipe, fd))) close(fd);
    return socket;
}
