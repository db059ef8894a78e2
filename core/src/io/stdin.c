/* Standard input. Its descriptor is shared with other processes and with the C library, so it stays
 * in blocking mode, and is read only while a reader waits and the loop reports it readable. Another
 * process may consume the input first, so the read can still block and runs on its own thread. */
#include "io/blocking_task.h"
#include "io/file.h"
#include "io/io.h"
#include "io/read_buffer.h"
#include "io/request.h"
#include "io/resource.h"

#include <fcntl.h>
#include <unistd.h>

static const char NAME[] = "standard input";

typedef struct {
    ms__stream stream;
    uv_poll_t *poll;
    struct read_task *pending_read;
    int fd;
} input;

typedef struct read_task {
    ms__blocking_task base;
    input *input;
    int fd;
    bool owns_fd; /* The input was closed during the read. */
    ssize_t result;
    char data[MS__IO_CHUNK_BYTES];
} read_task;

static void run_read(ms__blocking_task *base) {
    read_task *task = (read_task *)base;
    task->result = read(task->fd, task->data, sizeof task->data);
    if (task->result <= 0) task->result = task->result ? uv_translate_sys_error(errno) : UV_EOF;
}

static void finish_read(ms__blocking_task *base) {
    read_task *task = (read_task *)base;
    ms__stream *stream = &task->input->stream;
    task->input->pending_read = nullptr;
    if (task->result == UV_EINTR || task->result == UV_EAGAIN) {
        ms__io_resource_serve(&stream->resource);
    } else {
        ms__stream_add_input(stream, task->data, task->result);
    }
}

static void destroy_read(ms__blocking_task *base) {
    read_task *task = (read_task *)base;
    if (task->owns_fd) close(task->fd);
    free(task);
}

static void on_readable(uv_poll_t *poll, int, int) { /* The read reports any error. */
    static const ms__blocking_task_class class = {run_read, finish_read, destroy_read};
    input *self = poll->data;
    uv_poll_stop(poll);
    read_task *task = malloc(sizeof *task);
    int status = UV_ENOMEM;
    if (task) {
        task->input = self;
        task->fd = self->fd;
        task->owns_fd = false;
        status = ms__blocking_task_start(poll->loop, &task->base, &class);
    }
    if (status < 0) {
        ms__stream_add_input(&self->stream, nullptr, status);
    } else {
        self->pending_read = task;
    }
}

static void set_demand(ms__io_resource *resource, bool has_pending_read) {
    input *self = (input *)resource;
    if (!self->pending_read && ms__stream_has_capacity(&self->stream, has_pending_read)) {
        uv_poll_start(self->poll, UV_READABLE, on_readable);
    } else {
        uv_poll_stop(self->poll);
    }
}

static void close_input(ms__io_resource *resource) {
    input *self = (input *)resource;
    uv_close((uv_handle_t *)self->poll, ms__free_handle);
    if (self->pending_read) {
        self->pending_read->owns_fd = true;
        ms__blocking_task_abandon(&self->pending_read->base);
    } else {
        close(self->fd);
    }
    ms__stream_free(&self->stream);
}

/* Takes ownership of `fd`. */
static ms__io_resource *open_input(ms__io *io, int fd) {
    static const ms__io_resource_class class = {.read = ms__stream_read,
                                                .set_demand = set_demand,
                                                .close = close_input,
                                                .read_verb = "read from"};
    int flags = fcntl(fd, F_GETFL);
    uv_poll_t *poll = ms__calloc_or_abort(sizeof *poll);
    if (!io->loop || uv_guess_handle(fd) == UV_FILE || uv_poll_init(io->loop, poll, fd)) {
        free(poll);
        return ms__file_create(io, NAME, fd);
    }
    fcntl(fd, F_SETFL, flags); /* libuv has made it non-blocking. */
    input *self = poll->data = ms__io_resource_new(io, sizeof *self, &class, nullptr, NAME);
    self->poll = poll;
    self->fd = fd;
    self->stream.can_resume = true; /* A terminal accepts more input after Ctrl-D. */
    return &self->stream.resource;
}

int ms_io_stdin(ms_domain *domain, ms_token *request) {
    ms__io_call call;
    if (!ms__call_begin(&call, domain, "open", request)) return call.status;
    int status = 0;
    if (!ms__io_resource_find(call.io, call.io->standard_input)) {
        int fd = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
        if (fd < 0) status = uv_translate_sys_error(errno);
        if (fd >= 0) call.io->standard_input = open_input(call.io, fd)->handle;
    }
    ms_writer writer;
    ms_writer_init(&writer, domain);
    ms_write_integer(&writer, (int64_t)call.io->standard_input);
    ms__job_end(call.job, status, NAME, &writer);
    return ms__call_leave(&call);
}
