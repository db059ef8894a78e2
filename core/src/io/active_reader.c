/* Delivers input as messages. Each message is a tick that carries the token of a cleanup handler.
 * The reader is therefore notified when the actor dequeues a message, and a close or a restart
 * discards the queued ones. The cleanup handler owns the reader. */
#include "io/active_reader.h"
#include "io/client.h"
#include "io/io.h"
#include "io/request.h"
#include "io/resource.h"
#include "runtime/actor/send.h"

struct ms__active_reader {
    ms__link in_io;
    ms__io_resource *resource; /* nullptr once the resource is closed. */
    ms__io_client *client;
    ms_id actor;
    ms_token cleanup_token;
    ms_io_want read_mode;
    unsigned window, queued_count;
    bool has_ended;
    size_t context_size;
    const char *tag, *end_tag;
    uint8_t context[]; /* Followed by the two tags. */
};

static void free_reader(ms__active_reader *reader) {
    if (reader->resource) reader->resource->active_reader = nullptr;
    ms__link_remove(&reader->in_io);
    free(reader);
}

void ms__active_readers_free(ms__io *io) {
    for (ms__link *link = io->active_readers.next, *next; link != &io->active_readers;
         link = next) {
        next = link->next;
        free_reader(MS__CONTAINER_OF(link, ms__active_reader, in_io));
    }
}

/* Uses the loop's domain, because the actor's domain may be dequeuing a message. */
static void begin_message(const ms__active_reader *reader, ms_writer *writer, const char *tag) {
    ms_writer_init(writer, ms_loop_domain(reader->resource->io->system));
    ms_write_text(writer, tag);
}

static int send_message(ms__active_reader *reader, ms_writer *writer) {
    ms_write_encoded(writer, reader->context, reader->context_size);
    ms_msg *msg = ms_writer_finish(writer);
    if (!msg) return writer->status == MS_EFULL ? UV_EMSGSIZE : UV_ENOMEM;
    msg->kind = MS__TICK;
    msg->token = reader->cleanup_token;
    reader->queued_count++;
    ms__deliver(ms__get_writer_domain(writer), reader->actor, msg);
    return 0;
}

static void send_end(ms__active_reader *reader, int status) {
    const ms__io_resource *resource = reader->resource;
    ms_writer writer;
    begin_message(reader, &writer, reader->end_tag);
    if (status == UV_EOF) {
        ms_write_nil(&writer);
    } else {
        ms__write_io_error(&writer, status, resource->class->read_verb, resource->name);
    }
    send_message(reader, &writer);
    reader->has_ended = true;
}

bool ms__active_reader_deliver_input(ms__active_reader *reader) {
    ms__io_resource *resource = reader->resource;
    while (!reader->has_ended && reader->queued_count < reader->window) {
        ms_writer writer;
        begin_message(reader, &writer, reader->tag);
        int status = resource->class->read(resource, reader->read_mode, reader->client, &writer);
        if (status < 0) ms_writer_discard(&writer);
        if (status == UV_EAGAIN) return true;
        if (status == 0) status = send_message(reader, &writer);
        if (status < 0) send_end(reader, status);
        if (resource->class->has_single_item) reader->has_ended = true;
    }
    return false;
}

void ms__active_reader_stop(ms__active_reader *reader) {
    ms_domain *acting_domain = reader->resource->io->acting_domain;
    if (ms_self(acting_domain) == reader->actor) {
        ms_cancel(acting_domain, reader->cleanup_token);
        free_reader(reader);
        return;
    }
    if (!reader->has_ended) send_end(reader, UV_ECANCELED);
    reader->resource->active_reader = nullptr;
    reader->resource = nullptr;
}

static void on_delivery(ms_domain *domain, void *context) {
    ms__io *io = ms__io_enter(domain);
    if (!io) return;
    ms__active_reader *reader = context;
    reader->queued_count--;
    if (reader->has_ended && !reader->queued_count) {
        ms_cancel(domain, reader->cleanup_token);
        free_reader(reader);
    } else if (!reader->has_ended && reader->queued_count <= reader->window / 2) {
        io->acting_domain = ms_loop_domain(io->system);
        ms__io_resource_serve(reader->resource);
    }
    ms__io_leave(io, domain);
}

static void release_reader(ms_domain *domain, void *context) {
    ms__io *io = ms__io_enter(domain);
    if (!io) return;
    ms__io_resource *resource = ((ms__active_reader *)context)->resource;
    free_reader(context);
    if (resource) ms__io_resource_serve(resource);
    ms__io_leave(io, domain);
}

static int attach_reader(ms__io_call *call, const ms_io_delivery *delivery, const ms_msg *context) {
    if (call->resource->active_reader) return UV_EALREADY;
    if (!delivery->window) return UV_EINVAL;
    size_t tag_size = strlen(delivery->tag) + 1, end_size = strlen(delivery->end_tag) + 1;
    ms__active_reader *reader = malloc(sizeof *reader + context->size + tag_size + end_size);
    if (!reader) return UV_ENOMEM;
    *reader = (ms__active_reader){.resource = call->resource,
                                  .client = call->client,
                                  .actor = call->client->actor,
                                  .read_mode = delivery->want,
                                  .window = delivery->window,
                                  .context_size = context->size};
    memcpy(reader->context, context->data, context->size);
    reader->tag = memcpy(reader->context + context->size, delivery->tag, tag_size);
    reader->end_tag =
        memcpy(reader->context + context->size + tag_size, delivery->end_tag, end_size);
    /* Cleanup handlers run newest first, so the reader is released before the client. */
    if (ms_add_cleanup_handler(call->domain, release_reader, reader, &reader->cleanup_token) !=
        MS_OK) {
        free(reader);
        return UV_ENOMEM;
    }
    ms__resource_find(call->domain, reader->cleanup_token)->on_tick = on_delivery;
    ms__link_append(&call->io->active_readers, &reader->in_io);
    call->resource->active_reader = reader;
    ms__io_resource_serve(call->resource);
    return 0;
}

int ms_io_deliver(ms_domain *domain, ms_handle handle, const ms_io_delivery *delivery,
                  ms_msg *context, ms_token *request) {
    if (!context) return MS_ENOMEM;
    ms__io_call call;
    if (ms__call_begin_on_handle(&call, domain, handle, "deliver from", request)) {
        ms__job_end(call.job, attach_reader(&call, delivery, context), call.resource->name,
                    nullptr);
        ms__call_leave(&call);
    }
    ms_msg_free(domain, context);
    return call.status;
}
