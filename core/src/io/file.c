/* Open files. Their system calls block, so they run on libuv's thread pool, one at a time for each
 * file and in the order of the requests. */
#include "io/file.h"
#include "io/io.h"
#include "io/read_buffer.h"
#include "io/request.h"
#include "io/resource.h"
#include "io/socket.h"
#include "runtime/observe/log.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_READ_BYTES = 4 << 20, NEW_FILE_MODE = 0666 };

typedef enum { OPEN, READ, WRITE, SEEK, SYNC, FLUSH, CLOSE } operation_kind;

typedef struct {
    ms__stream stream;
    ms__link operations;
    int fd;
    bool is_busy, is_read_queued, is_closed;
} file;

typedef struct {
    uv_work_t work;
    ms__link in_file;
    file *file;
    ms__io_job job; /* Unused by READ. */
    operation_kind kind;
    int open_flags, whence;
    int64_t offset, result;
    size_t size;
    size_t unread_size; /* Buffered input to seek back over first. */
    bool is_pipe;
    char data[];
} operation;

static int64_t translate_result(int64_t result) {
    return result < 0 ? uv_translate_sys_error(errno) : result;
}

/* Without O_NONBLOCK, opening a FIFO would block the thread until its other end is opened. */
static int64_t open_file(operation *self) {
    int fd = open(self->file->stream.resource.name,
                  self->open_flags | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, NEW_FILE_MODE);
    struct stat info;
    if (fd < 0 || fstat(self->file->fd = fd, &info)) return translate_result(-1);
    self->is_pipe = S_ISFIFO(info.st_mode) || isatty(fd);
    return S_ISDIR(info.st_mode) ? UV_EISDIR : 0;
}

static int64_t write_all(int fd, const char *data, size_t size) {
    while (size) {
        int64_t written = translate_result(write(fd, data, size));
        if (written == UV_EINTR) continue;
        if (written < 0) return written;
        data += written;
        size -= (size_t)written;
    }
    return 0;
}

/* Network file systems write cached data, and report its errors, when any descriptor is closed. */
static int64_t close_descriptor(int fd) {
    return close(fd) && errno != EINTR ? translate_result(-1) : 0;
}

static int64_t flush_file(int fd) {
    int duplicate = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return duplicate < 0 ? 0 : close_descriptor(duplicate); /* The final close reports the error. */
}

static int64_t run_system_call(operation *self) {
    int fd = self->file->fd;
    if (self->unread_size && lseek(fd, -(off_t)self->unread_size, SEEK_CUR) < 0)
        return translate_result(-1);
    switch (self->kind) {
    case OPEN: return open_file(self);
    case READ: return translate_result(read(fd, self->data, self->size));
    case WRITE: return write_all(fd, self->data, self->size);
    case SEEK: return translate_result(lseek(fd, self->offset, self->whence));
    case FLUSH: return flush_file(fd);
    case CLOSE: return close_descriptor(fd);
    default: return translate_result(fsync(fd));
    }
}

static void run_operation(uv_work_t *work) {
    operation *self = (operation *)work;
    do self->result = run_system_call(self);
    while (self->result == UV_EINTR && self->kind == READ);
    if (self->result == UV_EAGAIN) self->result = UV_ENOTSUP; /* A device that would block. */
}

static void finish_operation(uv_work_t *work, int status);

static void start_next_operation(file *self) {
    if (self->is_busy || ms__link_is_unlinked(&self->operations)) return;
    operation *next = MS__CONTAINER_OF(ms__link_pop_front(&self->operations), operation, in_file);
    /* The descriptor's position is after the buffered input, but the caller's is before it. */
    if (next->kind == WRITE || next->kind == SEEK) {
        next->unread_size = ms__stream_get_size(&self->stream);
        ms__stream_clear(&self->stream);
        self->stream.end_status = 0;
    }
    self->is_busy = true;
    ms__io_offload(self->stream.resource.io, &next->work, run_operation, finish_operation);
}

static void finish_close(uv_work_t *work, int) {
    operation *finished = (operation *)work;
    ms__stream *stream = &finished->file->stream;
    if (finished->result < 0) {
        ms__logf(ms_loop_domain(stream->resource.io->system), MS_LOG_ERROR, 0,
                 "cannot close %s: %s; data written to it may be lost", stream->resource.name,
                 ms_io_describe_error((int)-finished->result).description);
    }
    free(finished);
    ms__stream_free(stream);
}

static void free_file(file *self) {
    for (ms__link *link = self->operations.next, *next; link != &self->operations; link = next) {
        operation *dropped = MS__CONTAINER_OF(link, operation, in_file);
        next = link->next;
        if (dropped->job.io)
            ms__job_end(dropped->job, UV_ECANCELED, self->stream.resource.name, nullptr);
        free(dropped);
    }
    if (self->fd < 0) {
        ms__stream_free(&self->stream);
        return;
    }
    operation *closing = ms__calloc_or_abort(sizeof *closing);
    *closing = (operation){.file = self, .kind = CLOSE};
    ms__io_offload(self->stream.resource.io, &closing->work, run_operation, finish_close);
}

static void close_file(ms__io_resource *resource) {
    file *self = (file *)resource;
    self->is_closed = true;
    if (!self->is_busy) free_file(self);
}

static void finish_open(file *self, const operation *finished) {
    ms__io_resource *resource = &self->stream.resource;
    ms_handle handle = resource->handle;
    bool is_replaced =
        !finished->result && finished->is_pipe && resource->io->loop && !self->is_closed;
    if (is_replaced) {
        handle = ms__io_socket_create_pipe(resource->io, resource->owner, resource->name, self->fd)
                     ->stream.resource.handle;
        self->fd = -1;
    }
    ms_writer writer;
    ms_writer_init(&writer, resource->io->acting_domain);
    ms_write_integer(&writer, (int64_t)handle);
    ms__job_end(finished->job, (int)finished->result, resource->name, &writer);
    if ((finished->result || is_replaced) && !self->is_closed) ms__io_resource_close(resource);
}

static void finish_operation(uv_work_t *work, int) {
    operation *finished = (operation *)work;
    file *self = finished->file;
    ms__io_resource *resource = &self->stream.resource;
    if (finished->kind == OPEN) {
        finish_open(self, finished);
    } else if (finished->kind != READ) {
        ms_writer writer;
        ms_writer_init(&writer, resource->io->acting_domain);
        if (finished->kind == SEEK) ms_write_integer(&writer, finished->result);
        if (finished->kind == SEEK && finished->result >= 0)
            self->stream.is_past_start = finished->result > 0;
        if (finished->kind == WRITE && finished->size) self->stream.is_past_start = true;
        ms__job_end(finished->job, (int)ms__min(finished->result, 0), resource->name, &writer);
    } else if (!self->is_closed) {
        self->is_read_queued = false;
        ms__stream_add_input(&self->stream, finished->data,
                             finished->result ? finished->result : UV_EOF);
    }
    free(finished);
    self->is_busy = false;
    (self->is_closed ? free_file : start_next_operation)(self);
}

/* `data` may be nullptr. In a simulation, an operation that closes the file has freed it when this
 * returns. */
static bool queue_operation(file *self, const operation *prototype, const char *data) {
    operation *added = malloc(sizeof *added + prototype->size);
    if (!added) {
        if (prototype->job.io)
            ms__job_end(prototype->job, UV_ENOMEM, self->stream.resource.name, nullptr);
        return false;
    }
    *added = *prototype;
    added->file = self;
    if (data) memcpy(added->data, data, prototype->size);
    ms__link_append(&self->operations, &added->in_file);
    start_next_operation(self);
    return true;
}

static void set_demand(ms__io_resource *resource, bool has_pending_read) {
    file *self = (file *)resource;
    if (self->is_read_queued || !ms__stream_has_capacity(&self->stream, has_pending_read)) return;
    self->is_read_queued = true;
    int64_t size =
        ms__min(MS__IO_CHUNK_BYTES + (int64_t)ms__stream_get_size(&self->stream), MAX_READ_BYTES);
    if (queue_operation(self, &(operation){.kind = READ, .size = (size_t)size}, nullptr)) return;
    self->is_read_queued = false;
    ms__stream_add_input(&self->stream, nullptr, UV_ENOMEM);
}

static void write_file(ms__io_resource *resource, ms__io_job job, const char *data, size_t size) {
    queue_operation((file *)resource, &(operation){.job = job, .kind = WRITE, .size = size}, data);
}

static void close_write(ms__io_resource *resource, ms__io_job job) {
    queue_operation((file *)resource, &(operation){.job = job, .kind = FLUSH}, nullptr);
}

static const ms__io_resource_class FILE_CLASS = {.read = ms__stream_read,
                                                 .set_demand = set_demand,
                                                 .write = write_file,
                                                 .close_write = close_write,
                                                 .close = close_file,
                                                 .read_verb = "read from"};

ms__io_resource *ms__file_create(ms__io *io, const char *name, int fd) {
    file *self = ms__io_resource_new(io, sizeof *self, &FILE_CLASS, nullptr, name);
    ms__link_init(&self->operations);
    self->fd = fd;
    self->stream.can_resume = true;
    self->stream.resource.wait_kind = MS_FOR_WORK;
    return &self->stream.resource;
}

int ms__file_detach_descriptor(ms__io_resource *resource) {
    file *self = (file *)resource;
    if (resource->class != &FILE_CLASS || self->is_busy) return -1;
    int fd = self->fd;
    self->fd = -1;
    return fd;
}

int ms_io_open(ms_domain *domain, const char *path, int flags, ms_token *request) {
    ms__io_call call;
    if (!ms__call_begin(&call, domain, "open", request)) return call.status;
    ms__io_resource *resource = ms__file_create(call.io, path, -1);
    ms__io_resource_set_owner(resource, call.client);
    ms__call_close_on_timeout(&call, resource);
    if (!queue_operation((file *)resource, &(operation){.job = call.job, .open_flags = flags},
                         nullptr)) {
        ms__io_resource_close(resource);
    }
    return ms__call_leave(&call);
}

static int request_operation(ms_domain *domain, ms_handle handle, const char *verb,
                             operation *prototype, ms_token *request) {
    ms__io_call call;
    if (!ms__call_begin_on_handle(&call, domain, handle, verb, request)) return call.status;
    prototype->job = call.job;
    if (call.resource->class == &FILE_CLASS) {
        queue_operation((file *)call.resource, prototype, nullptr);
    } else {
        ms__job_end(call.job, UV_ESPIPE, call.resource->name, nullptr);
    }
    return ms__call_leave(&call);
}

int ms_io_seek(ms_domain *domain, ms_handle handle, int whence, int64_t offset, ms_token *request) {
    return request_operation(domain, handle, "seek in",
                             &(operation){.kind = SEEK, .whence = whence, .offset = offset},
                             request);
}

int ms_io_sync(ms_domain *domain, ms_handle handle, ms_token *request) {
    return request_operation(domain, handle, "sync", &(operation){.kind = SYNC}, request);
}
