/* The data structures of sockets, files and child processes. The loop's lock guards all of them.
 *
 * A *resource* is the object that a handle identifies. Actors wait for its input in a queue, or one
 * actor has an *active reader*, which delivers the input as messages. Every other asynchronous call
 * is a *job*. A resource is *offered* when its handle has been sent in a message, and the receiver
 * *claims* it to become its owner.
 *
 * Status codes are libuv's. UV_EAGAIN means that no input is available yet, UV_ECANCELED that the
 * resource was closed, and UV_EMSGSIZE that the input exceeds a size limit. */
#ifndef MS_IO_IO_H
#define MS_IO_IO_H

#include "base/buffer.h"
#include "base/list.h"
#include "moonstage/io_engine.h"
#include "runtime/system.h"

enum { MS__IO_CHUNK_BYTES = 64 * 1024, MS__ADDRESS_BYTES = 64 };

typedef struct ms__io ms__io;
typedef struct ms__io_resource ms__io_resource;
typedef struct ms__active_reader ms__active_reader;

/* The I/O state of an actor, from its first call until it restarts or stops. */
typedef struct {
    ms_id actor;
    ms__link owned; /* The resources that it owns. */
    /* The actor's latest call. */
    ms_reply_to reply_to;
    const char *verb; /* Completes "cannot ..." in the call's error. */
    ms_handle target_handle;
    bool closes_on_timeout; /* A timeout closes `target_handle`. */
    ms_io_want read_mode;
    ms__link in_wait_queue;
} ms__io_client;

typedef struct {
    ms__io *io;
    ms_reply_to reply_to;
    const char *verb;
} ms__io_job;

typedef struct {
    /* Writes the next input item for `client`. Returns 0, UV_EAGAIN, UV_EOF or an error. */
    int (*read)(ms__io_resource *, ms_io_want read_mode, ms__io_client *client, ms_writer *writer);
    /* Optional. Called after each change, with whether a reader is still waiting for input. */
    void (*set_demand)(ms__io_resource *, bool has_pending_read);
    /* Optional. Each ends `job`, immediately or later. `write` copies the data that it queues, and
     * may release the loop's lock. */
    void (*write)(ms__io_resource *, ms__io_job job, const char *data, size_t size);
    void (*close_write)(ms__io_resource *, ms__io_job job);
    /* Ends the pending jobs, and calls ms__io_resource_free once libuv no longer uses the
     * resource. */
    void (*close)(ms__io_resource *);
    const char *read_verb; /* Completes "cannot ..." in the error of a read. */
    bool has_single_item;  /* Its only input is one result, such as an exit code. */
    bool is_internal;      /* It represents a pending call, and its handle is never exposed. */
} ms__io_resource_class;

struct ms__io_resource {
    const ms__io_resource_class *class;
    ms__io *io;
    ms_handle handle;
    char *name;
    ms__io_client *owner;
    ms__link in_io, in_owner, wait_queue;
    ms__active_reader *active_reader;
    uv_timer_t *transfer_timer; /* Runs while the resource is offered and has no owner. */
    ms_wait_kind wait_kind;
    bool is_offered;                /* The next ms_io_claim transfers its ownership. */
    bool is_pinned;                 /* ms_io_offer ignores it. */
    bool has_demand;                /* A reader is waiting for input. */
    bool is_serving, needs_serving; /* For reentrant calls of ms__io_resource_serve. */
    bool resets_on_close;
};

struct ms__io {
    ms_system *system;
    uv_loop_t *loop;          /* nullptr in a simulation. */
    ms_domain *acting_domain; /* Sends replies: the caller's during a call, else the loop's. */
    ms__map by_handle, clients;
    ms__link resources, active_readers, lingering;
    ms__link running_children;
    uv_signal_t *child_watcher; /* nullptr while no child runs or is being started. */
    size_t starting_child_count;
    ms_handle last_handle, standard_input;
    size_t reference_count; /* One for the system, and one for each resource and job. */
    bool is_closed, is_exiting, has_spawned;
    char read_scratch[MS__IO_CHUNK_BYTES];
};

typedef struct {
    ms_domain *domain;
    ms__io *io;
    ms__io_client *client;
    ms__io_resource *resource;
    ms__io_job job; /* The function that receives it must end it. */
    int status;
} ms__io_call;

typedef struct {
    ms__io_resource resource;
    ms__buffer buffer;  /* Freed when empty, so that an idle connection holds no memory. */
    size_t start;       /* The offset of the first unread byte. */
    size_t scanned;     /* This many bytes from `start` contain no line feed. */
    size_t read_ahead;  /* The number of bytes to buffer while no read is pending. */
    int end_status;     /* 0; or UV_EOF or an error, to be reported after the data. */
    bool is_past_start; /* The read position is not 0. */
    bool can_resume;    /* More input may follow UV_EOF, as in a growing file. */
} ms__stream;

static inline size_t ms__stream_get_size(const ms__stream *stream) {
    return stream->buffer.size - stream->start;
}

static inline bool ms__stream_has_capacity(const ms__stream *stream, bool has_pending_read) {
    return !stream->end_status &&
           (has_pending_read || ms__stream_get_size(stream) < stream->read_ahead);
}

/* A TCP connection or a pipe. */
typedef struct {
    ms__stream stream;
    union {
        uv_handle_t any;
        uv_stream_t stream;
        uv_tcp_t tcp;
        uv_pipe_t pipe;
    } uv;
    ms__link deferred_writes; /* Writes requested while `is_sending`. */
    struct ms__linger *linger;
    bool is_reading, is_sending, is_closed, is_descriptor_closed, has_written;
    /* Input that exceeds `read_ahead` is an error, as no reader may be waiting. */
    bool is_collecting;
} ms__io_socket;

/* The TCP implementation of a simulated platform. Each function ends the call's job. */
typedef struct ms__simulated_tcp {
    void (*listen)(ms__io_call *call, const char *host, uint16_t port);
    void (*connect)(ms__io_call *call, const char *host, uint16_t port);
} ms__simulated_tcp;

#endif
