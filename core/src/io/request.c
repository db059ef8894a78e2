/* The start of an I/O call, its reply, its timeout and its error messages. */
#include "io/request.h"
#include "io/client.h"
#include "io/io.h"
#include "io/resource.h"

enum { MAX_MESSAGE_BYTES = 1024 };

void ms__io_add_pending_work(ms__io *io, int change) {
    /* A simulation has no external events, so a wait that no actor can end is a deadlock. */
    if (io->loop) ms_loop_expect(io->system, change);
}

static bool begin_call(ms__io_call *call, ms_domain *domain, ms_handle handle, const char *verb,
                       ms_token *request) {
    ms__io *io = ms__io_enter(domain);
    *call = (ms__io_call){.domain = domain, .io = io, .status = MS_ELIMIT};
    if (MS_UNLIKELY(!io)) {
        if (MS_LOAD_RELAXED(domain->system->sealed)) call->status = MS_ECLOSED;
        return false;
    }
    ms__io_client *client = call->client = ms__get_io_client(io, domain);
    ms__io_resource *resource = call->resource =
        handle ? ms__io_resource_find(io, handle) : nullptr;
    ms_wait_kind kind = resource && !verb ? resource->wait_kind : MS_FOR_WORK;
    if (MS_UNLIKELY(!client || ms_request_open(domain, kind, &client->reply_to) != MS_OK)) {
        ms__io_leave(io, domain);
        return false;
    }
    ms__link_remove(&client->in_wait_queue); /* Its previous wait may have been interrupted. */
    client->verb = verb ? verb : resource ? resource->class->read_verb : "use";
    client->target_handle = handle;
    client->closes_on_timeout = false;
    *request = client->reply_to.token;
    call->job = (ms__io_job){io, client->reply_to, client->verb};
    call->status = MS_OK;
    return true;
}

static void start_job(ms__io *io) {
    io->reference_count++;
    ms__io_add_pending_work(io, 1);
}

bool ms__call_begin(ms__io_call *call, ms_domain *domain, const char *verb, ms_token *request) {
    if (!begin_call(call, domain, 0, verb, request)) return false;
    start_job(call->io);
    return true;
}

bool ms__call_begin_on_handle(ms__io_call *call, ms_domain *domain, ms_handle handle,
                              const char *verb, ms_token *request) {
    if (!begin_call(call, domain, handle, verb, request)) return false;
    if (MS_UNLIKELY(!call->resource)) {
        ms__io_send_reply(call->job, UV_ECANCELED, nullptr, nullptr);
        ms__call_leave(call);
        return false;
    }
    if (verb) start_job(call->io);
    return true;
}

int ms__call_leave(ms__io_call *call) {
    ms__io_leave(call->io, call->domain);
    return MS_OK;
}

void ms__call_close_on_timeout(ms__io_call *call, ms__io_resource *resource) {
    call->client->target_handle = resource->handle;
    call->client->closes_on_timeout = true;
}

static void write_error(ms_writer *writer, const char *code, const char *errno_name,
                        const char *verb, const char *name, const char *reason) {
    char buffer[MAX_MESSAGE_BYTES];
    /* The other half is reserved for `reason`. */
    ms__text text = ms__text_init(buffer, sizeof buffer / 2);
    ms__text_print(&text, "cannot %s ", verb);
    if (!name) name = "this handle";
    ms__text_escape(&text, name, strlen(name), "\\n");
    snprintf(buffer + text.size, sizeof buffer - text.size, ": %s", reason);
    ms_write_error(writer);
    ms_write_table(writer, 0, errno_name ? 3 : 2);
    ms_write_text(writer, "code");
    ms_write_text(writer, code);
    ms_write_text(writer, "message");
    ms_write_text(writer, buffer);
    if (!errno_name) return;
    ms_write_text(writer, "errno");
    ms_write_text(writer, errno_name);
}

ms_io_error_text ms_io_describe_error(int error) {
    /* Network file systems report these, and libuv has no names for them. */
    if (error == EDQUOT) return (ms_io_error_text){"EDQUOT", "disk quota exceeded"};
    if (error == ESTALE) return (ms_io_error_text){"ESTALE", "stale file handle"};
    ms_io_error_text text;
    uv_err_name_r(uv_translate_sys_error(error), text.name, sizeof text.name);
    uv_strerror_r(uv_translate_sys_error(error), text.description, sizeof text.description);
    return text;
}

void ms__write_io_error(ms_writer *writer, int status, const char *verb, const char *name) {
    if (status == UV_ECANCELED && !name) {
        write_error(
            writer, "closed", nullptr, verb, nullptr,
            "it is closed, or belongs to another node. A handle closes when its owner stops, and "
            "sending it makes the receiver the owner, unless you send handle:share()");
    } else if (status == UV_ECANCELED) {
        write_error(writer, "closed", nullptr, verb, name, "it was closed, or its owner stopped");
    } else if (status == UV_EMSGSIZE) {
        write_error(writer, "limit", nullptr, verb, name, "the input is longer than the limit");
    } else {
        ms_io_error_text text = ms_io_describe_error(-status);
        write_error(writer, "io", text.name, verb, name,
                    status == UV_EALREADY ? "it delivers its input as messages already"
                                          : text.description);
    }
}

void ms__io_send_reply(ms__io_job job, int status, const char *name, ms_writer *values) {
    ms_domain *domain = job.io->acting_domain;
    ms_msg *reply = nullptr;
    if (MS_UNLIKELY(status < 0 || job.io->is_closed)) {
        if (values) ms_writer_discard(values);
        if (job.io->is_closed) return;
    } else if (!(reply =
                     values ? ms_writer_finish(values) : ms__msg_new_or_abort(&domain->pool, 0))) {
        status = values && values->status == MS_EFULL ? UV_EMSGSIZE : UV_ENOMEM;
    }
    if (MS_UNLIKELY(!reply)) {
        ms_writer error;
        ms_writer_init(&error, domain);
        ms__write_io_error(&error, status, job.verb, name);
        reply = ms_writer_finish(&error);
    }
    ms_reply_later(domain, job.reply_to, status < 0 ? MS_EFAILED : MS_OK, reply);
}

void ms__job_end(ms__io_job job, int status, const char *name, ms_writer *values) {
    ms__io_send_reply(job, status, name, values);
    ms__io_add_pending_work(job.io, -1);
    ms__io_release(job.io);
}

void ms__io_offload(ms__io *io, uv_work_t *work, uv_work_cb perform, uv_after_work_cb finish) {
    if (io->loop) {
        uv_queue_work(io->loop, work, perform, finish);
    } else {
        perform(work);
        finish(work, 0);
    }
}

static void reply_with_timeout(ms__io *io, ms__io_client *client, int64_t waited) {
    ms__io_resource *resource = ms__io_resource_find(io, client->target_handle);
    char reason[96];
    snprintf(reason, sizeof reason, "timed out after %g s%s", (double)waited / MS_SECOND,
             client->closes_on_timeout && !(resource && resource->class->is_internal)
                 ? ", so it is closed"
                 : "");
    ms_writer error;
    ms_writer_init(&error, io->acting_domain);
    write_error(&error, "timeout", nullptr, client->verb, resource ? resource->name : nullptr,
                reason);
    ms_reply_later(io->acting_domain, client->reply_to, MS_ETIMEOUT, ms_writer_finish(&error));
    if (resource)
        (client->closes_on_timeout ? ms__io_resource_close : ms__io_resource_serve)(resource);
}

void ms_io_settle(ms_domain *domain, ms_token request, int64_t waited) {
    const ms_msg *reply;
    ms__io *io =
        ms_request_peek(domain, request, &reply) == MS_PENDING ? ms__io_enter(domain) : nullptr;
    if (MS_LIKELY(!io)) return;
    /* Once the client has left the wait queue, its reply has either been sent or will never be. The
     * second ms_request_peek also dequeues other messages, so it must run without the lock. */
    ms__io_client *client = ms__get_io_client(io, domain);
    bool is_latest = client && client->reply_to.token == request;
    if (is_latest) ms__link_remove(&client->in_wait_queue);
    ms__io_leave(io, domain);
    if (!is_latest || ms_request_peek(domain, request, &reply) != MS_PENDING) return;
    if (!(io = ms__io_enter(domain))) return;
    reply_with_timeout(io, client, waited);
    ms__io_leave(io, domain);
}

int ms_io_take(ms_domain *domain, ms_handle handle, ms_io_want read_mode, ms_token *request) {
    ms__io_call call;
    if (!ms__call_begin_on_handle(&call, domain, handle, nullptr, request)) return call.status;
    ms__io_resource *resource = call.resource;
    if (MS_UNLIKELY(resource->active_reader) && !resource->class->has_single_item) {
        ms__io_send_reply(call.job, UV_EALREADY, resource->name, nullptr);
    } else {
        call.client->read_mode = read_mode;
        ms__link_append(&resource->wait_queue, &call.client->in_wait_queue);
        ms__io_resource_serve(resource);
    }
    return ms__call_leave(&call);
}

int ms_io_write(ms_domain *domain, ms_handle handle, const char *data, size_t size,
                ms_token *request) {
    ms__io_call call;
    if (!ms__call_begin_on_handle(&call, domain, handle, "write to", request)) return call.status;
    ms__call_close_on_timeout(&call, call.resource);
    if (MS_LIKELY(call.resource->class->write)) {
        call.resource->class->write(call.resource, call.job, data, size);
    } else {
        ms__job_end(call.job, UV_EBADF, call.resource->name, nullptr);
    }
    return ms__call_leave(&call);
}

int ms_io_close_write(ms_domain *domain, ms_handle handle, ms_token *request) {
    ms__io_call call;
    if (!ms__call_begin_on_handle(&call, domain, handle, "finish writing to", request))
        return call.status;
    if (call.resource->class->close_write) {
        call.resource->class->close_write(call.resource, call.job);
    } else {
        ms__job_end(call.job, 0, nullptr, nullptr);
    }
    return ms__call_leave(&call);
}
