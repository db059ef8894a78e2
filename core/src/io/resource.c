/* The life cycle of an I/O resource, its ownership, and the delivery of its input to readers. */
#include "io/resource.h"
#include "io/active_reader.h"
#include "io/client.h"
#include "io/io.h"
#include "io/request.h"

enum { TRANSFER_TIMEOUT_MS = 60 * 1000 };

void *ms__io_resource_new(ms__io *io, size_t size, const ms__io_resource_class *class,
                          ms__io_client *owner, const char *name) {
    ms__io_resource *resource = ms__calloc_or_abort(size + strlen(name) + 1);
    resource->class = class;
    resource->io = io;
    resource->handle = ++io->last_handle;
    resource->name = memcpy((char *)resource + size, name, strlen(name) + 1);
    resource->wait_kind = MS_FOR_PEER;
    ms__link_init(&resource->in_owner);
    ms__link_init(&resource->wait_queue);
    ms__link_append(&io->resources, &resource->in_io);
    ms__map_put_or_abort(&io->by_handle, &resource->handle, sizeof(ms_handle))->value.pointer =
        resource;
    io->reference_count++;
    ms__io_resource_set_owner(resource, owner);
    return resource;
}

void ms__io_resource_free(ms__io_resource *resource) {
    ms__io *io = resource->io;
    free(resource);
    ms__io_release(io);
}

ms__io_resource *ms__io_resource_find(ms__io *io, ms_handle handle) {
    ms__entry *entry = ms__map_find(&io->by_handle, &handle, sizeof handle);
    return entry ? entry->value.pointer : nullptr;
}

void ms__free_handle(uv_handle_t *handle) { free(handle); }

void ms__io_resource_set_owner(ms__io_resource *resource, ms__io_client *owner) {
    ms__link_remove(&resource->in_owner);
    if (owner) ms__link_append(&owner->owned, &resource->in_owner);
    if (resource->transfer_timer)
        uv_close((uv_handle_t *)resource->transfer_timer, ms__free_handle);
    resource->transfer_timer = nullptr;
    resource->owner = owner;
    resource->is_offered = resource->is_pinned = false;
}

static void on_transfer_timeout(uv_timer_t *timer) { ms__io_resource_close(timer->data); }

void ms__io_resource_orphan(ms__io_resource *resource) {
    if (!resource->is_offered) {
        ms__io_resource_close(resource);
        return;
    }
    /* The message that carries the handle may still be in a mailbox, or may have been lost. */
    ms__io_resource_set_owner(resource, nullptr);
    resource->is_offered = true;
    uv_loop_t *loop = resource->io->loop;
    if (!loop) return;
    resource->transfer_timer = ms__calloc_or_abort(sizeof *resource->transfer_timer);
    uv_timer_init(loop, resource->transfer_timer);
    resource->transfer_timer->data = resource;
    uv_update_time(loop);
    uv_timer_start(resource->transfer_timer, on_transfer_timeout, TRANSFER_TIMEOUT_MS, 0);
}

static ms__io_client *get_first_waiter(const ms__io_resource *resource) {
    return ms__link_is_unlinked(&resource->wait_queue)
               ? nullptr
               : MS__CONTAINER_OF(resource->wait_queue.next, ms__io_client, in_wait_queue);
}

static void reply_to_waiter(ms__io_resource *resource, ms__io_client *client, int status,
                            ms_writer *values) {
    ms__link_remove(&client->in_wait_queue);
    ms__io_send_reply((ms__io_job){resource->io, client->reply_to, client->verb}, status,
                      resource->name, values);
}

/* Returns true if a reader is still waiting. */
static bool serve_wait_queue(ms__io_resource *resource) {
    for (ms__io_client *client; (client = get_first_waiter(resource));) {
        ms_writer writer;
        ms_writer_init(&writer, resource->io->acting_domain);
        int status = resource->class->read(resource, client->read_mode, client, &writer);
        if (status == UV_EAGAIN) return true;
        if (status == UV_EOF) ms_write_nil(&writer);
        reply_to_waiter(resource, client, status == UV_EOF ? 0 : status, &writer);
    }
    return false;
}

static void update_demand(ms__io_resource *resource, bool has_demand) {
    if (has_demand != resource->has_demand)
        ms__io_add_pending_work(resource->io, has_demand ? 1 : -1);
    resource->has_demand = has_demand;
}

void ms__io_resource_serve(ms__io_resource *resource) {
    /* In a simulation, `set_demand` delivers input synchronously, which reenters this function. */
    resource->needs_serving = true;
    if (resource->is_serving) return;
    for (resource->is_serving = true; resource->needs_serving;) {
        resource->needs_serving = false;
        bool has_pending_read = serve_wait_queue(resource);
        if (resource->active_reader && ms__active_reader_deliver_input(resource->active_reader))
            has_pending_read = true;
        update_demand(resource, has_pending_read);
        if (resource->class->set_demand) resource->class->set_demand(resource, has_pending_read);
    }
    resource->is_serving = false;
}

void ms__io_resource_close(ms__io_resource *resource) {
    for (ms__io_client *client; (client = get_first_waiter(resource));) {
        reply_to_waiter(resource, client, UV_ECANCELED, nullptr);
    }
    if (resource->active_reader) ms__active_reader_stop(resource->active_reader);
    update_demand(resource, false);
    ms__io_resource_set_owner(resource, nullptr);
    ms__link_remove(&resource->in_io);
    ms__map_remove(&resource->io->by_handle, &resource->handle, sizeof(ms_handle));
    resource->class->close(resource);
}
