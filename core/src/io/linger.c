/* Polls a closing connection's unacknowledged output until it is delivered or a limit expires. */
#include "io/linger.h"
#include "io/resource.h"
#include "io/socket.h"

#include <sys/ioctl.h>

enum { MIN_CHECK_INTERVAL_MS = 2, MAX_CHECK_INTERVAL_MS = 500, EXIT_CHECK_INTERVAL_MS = 16 };

typedef struct {
    uint64_t stall_ms;     /* Maximum time without an acknowledgement while output remains. */
    uint64_t delivered_ms; /* Time to wait after delivery, for a peer that is still sending. */
    uint64_t total_ms;
} linger_limits;

static const linger_limits DEFAULT_LIMITS = {30'000, 2'000, 300'000};
static const linger_limits EXIT_LIMITS = {5'000, 0, 30'000};

typedef struct ms__linger {
    uv_timer_t timer; /* First, so that the handle's address is the allocation's. */
    ms__link in_io;
    ms__io_socket *socket;
    uv_close_cb on_closed;
    uv_os_fd_t fd;
    int unacknowledged_size;
    uint64_t start_ms, progress_ms, interval_ms;
} linger;

static int get_unacknowledged_size(uv_os_fd_t fd) {
    int size = 0;
    ioctl(fd, TIOCOUTQ, &size);
    return size > 0 ? size - 1 : 0; /* The FIN counts as one byte. */
}

static void end_linger(linger *self) {
    ms__link_remove(&self->in_io);
    uv_close(&self->socket->uv.any, self->on_closed);
    uv_close((uv_handle_t *)&self->timer, ms__free_handle);
}

static void check_progress(uv_timer_t *timer) {
    linger *self = (linger *)timer;
    bool is_exiting = self->socket->stream.resource.io->is_exiting;
    const linger_limits *limits = is_exiting ? &EXIT_LIMITS : &DEFAULT_LIMITS;
    uint64_t now_ms = uv_now(timer->loop);
    int size = get_unacknowledged_size(self->fd);
    if (size < self->unacknowledged_size) self->progress_ms = now_ms;
    self->unacknowledged_size = size;
    if (now_ms - self->progress_ms >= (size ? limits->stall_ms : limits->delivered_ms) ||
        now_ms - self->start_ms >= limits->total_ms) {
        end_linger(self);
        return;
    }
    self->interval_ms =
        is_exiting ? (uint64_t)ms__min(2 * (int64_t)self->interval_ms, EXIT_CHECK_INTERVAL_MS)
                   : MAX_CHECK_INTERVAL_MS;
    uv_timer_start(timer, check_progress, self->interval_ms, 0);
}

static void restart_linger(linger *self) {
    uv_update_time(self->timer.loop);
    self->start_ms = self->progress_ms = uv_now(self->timer.loop);
    self->interval_ms = MIN_CHECK_INTERVAL_MS;
    check_progress(&self->timer);
}

/* After the end of the input, closing cannot cause a reset. */
static void discard_input(uv_stream_t *handle, ssize_t result, const uv_buf_t *) {
    if (result < 0) end_linger(((ms__io_socket *)handle->data)->linger);
}

void ms__linger_start(ms__io_socket *socket, uv_close_cb on_closed) {
    ms__io *io = socket->stream.resource.io;
    linger *self = socket->linger = ms__calloc_or_abort(sizeof *self);
    self->socket = socket;
    self->on_closed = on_closed;
    uv_fileno(&socket->uv.any, &self->fd);
    uv_timer_init(io->loop, &self->timer);
    ms__link_append(&io->lingering, &self->in_io);
    shutdown(self->fd, SHUT_WR);
    uv_read_stop(&socket->uv.stream);
    if (uv_read_start(&socket->uv.stream, ms__io_socket_get_read_buffer, discard_input) < 0) {
        end_linger(self);
    } else {
        restart_linger(self);
    }
}

void ms__linger_prepare_exit(ms__io *io) {
    io->is_exiting = true;
    for (ms__link *link = io->lingering.next, *next; link != &io->lingering; link = next) {
        next = link->next;
        restart_linger(MS__CONTAINER_OF(link, linger, in_io));
    }
}
