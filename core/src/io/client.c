/* The I/O state of a system and of its actors, the transfer of ownership, and closing. */
#include "io/client.h"
#include "io/active_reader.h"
#include "io/file.h"
#include "io/io.h"
#include "io/linger.h"
#include "io/process.h"
#include "io/resource.h"
#include "io/socket.h"
#include "runtime/event_loop.h"

#include <errno.h>
#include <sys/resource.h>
#include <unistd.h>

enum { HANDLE_BASE_BITS = 52, MIN_DESCRIPTOR_LIMIT = 1 << 17 };

/* The default soft limit of 1024 only protects programs that use select(2). */
static void raise_descriptor_limit() {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) || limit.rlim_cur >= MIN_DESCRIPTOR_LIMIT) return;
    limit.rlim_cur = limit.rlim_max < MIN_DESCRIPTOR_LIMIT ? limit.rlim_max : MIN_DESCRIPTOR_LIMIT;
    setrlimit(RLIMIT_NOFILE, &limit);
}

void ms__io_release(ms__io *io) {
    if (!--io->reference_count) free(io);
}

static void close_io(void *context) {
    ms__io *io = context;
    io->is_closed = io->system->loop.io_closed = true;
    io->system->loop.io = nullptr;
    ms__active_readers_free(io);
    ms__linger_prepare_exit(io);
    while (!ms__link_is_unlinked(&io->resources)) {
        ms__io_resource_close(MS__CONTAINER_OF(io->resources.next, ms__io_resource, in_io));
    }
    for (ms__entry *entry = nullptr; (entry = ms__map_next(&io->clients, entry));) {
        free(entry->value.pointer);
    }
    ms__map_clear(&io->clients);
    ms__map_clear(&io->by_handle);
    /* The system's threads have stopped, so no other thread needs the loop. */
    if (io->has_spawned) ms__process_wait_for_terminations();
    ms__io_release(io);
}

static MS_NOINLINE ms__io *create_io(ms_system *system) {
    ms__io *io = system->loop.io_closed ? nullptr : calloc(1, sizeof *io);
    if (!io) return nullptr;
    io->system = system;
    io->loop = ms_loop_handle(system);
    io->reference_count = 1;
    if (io->loop) raise_descriptor_limit();
    /* Starts at a hash of the node id, so that a handle from another system identifies nothing
     * here. */
    io->last_handle = ms__hash(&system->node, sizeof system->node) >> (64 - HANDLE_BASE_BITS);
    ms__link_init(&io->resources);
    ms__link_init(&io->active_readers);
    ms__link_init(&io->lingering);
    ms__link_init(&io->running_children);
    ms_loop_on_close(system, close_io, io);
    return system->loop.io = io;
}

ms__io *ms__io_enter(ms_domain *domain) {
    if (!ms_loop_enter(domain)) return nullptr;
    ms__io *io = domain->system->loop.io;
    if (MS_UNLIKELY(!io) && !(io = create_io(domain->system))) {
        ms_loop_leave(domain);
        errno = ENOMEM;
        return nullptr;
    }
    io->acting_domain = domain;
    return io;
}

void ms__io_leave(ms__io *io, ms_domain *domain) {
    io->acting_domain = ms_loop_domain(io->system);
    ms_loop_leave(domain);
}

static void release_client(ms_domain *domain, void *context) {
    ms__io *io = ms__io_enter(domain);
    if (!io) return;
    ms__io_client *client = context;
    ms__link_remove(&client->in_wait_queue);
    ms__io_resource *awaited = ms__io_resource_find(io, client->target_handle);
    if (awaited && awaited->owner != client && awaited->has_demand) ms__io_resource_serve(awaited);
    while (!ms__link_is_unlinked(&client->owned)) {
        ms__io_resource_orphan(MS__CONTAINER_OF(client->owned.next, ms__io_resource, in_owner));
    }
    ms__map_remove(&io->clients, &client->actor, sizeof client->actor);
    free(client);
    ms__io_leave(io, domain);
}

ms__io_client *ms__get_io_client(ms__io *io, ms_domain *domain) {
    ms_id actor = ms_self(domain);
    ms__entry *entry = ms__map_find(&io->clients, &actor, sizeof actor);
    if (MS_LIKELY(entry)) return entry->value.pointer;
    ms__io_client *client = ms__calloc_or_abort(sizeof *client);
    if (ms_add_cleanup_handler(domain, release_client, client, &(ms_token){}) != MS_OK) {
        free(client);
        return nullptr;
    }
    client->actor = actor;
    ms__link_init(&client->owned);
    ms__link_init(&client->in_wait_queue);
    ms__map_put_or_abort(&io->clients, &actor, sizeof actor)->value.pointer = client;
    return client;
}

void ms_io_offer(ms_domain *domain, ms_handle handle) {
    ms__io *io = ms__io_enter(domain);
    if (!io) return;
    ms__io_resource *resource = ms__io_resource_find(io, handle);
    if (resource && resource->owner && resource->owner->actor == ms_self(domain)) {
        resource->is_offered = !resource->is_pinned;
    }
    ms__io_leave(io, domain);
}

void ms_io_keep(ms_domain *domain) {
    ms__io *io = ms__io_enter(domain);
    if (!io) return;
    ms__io_client *client = ms__get_io_client(io, domain);
    for (ms__link *link = client ? client->owned.next : nullptr; link && link != &client->owned;
         link = link->next) {
        MS__CONTAINER_OF(link, ms__io_resource, in_owner)->is_pinned = true;
    }
    ms__io_leave(io, domain);
}

bool ms_io_claim(ms_domain *domain, ms_handle handle, bool is_forced) {
    ms__io *io = ms_self(domain) ? ms__io_enter(domain) : nullptr;
    if (!io) return false;
    ms__io_resource *resource = ms__io_resource_find(io, handle);
    ms__io_client *client =
        resource && (resource->is_offered || is_forced) ? ms__get_io_client(io, domain) : nullptr;
    if (client) ms__io_resource_set_owner(resource, client);
    ms__io_leave(io, domain);
    return client != nullptr;
}

static int close_handle(ms_domain *domain, ms_handle handle, bool resets_on_close) {
    ms__io *io = ms__io_enter(domain);
    if (!io) return 0;
    ms__io_resource *resource = ms__io_resource_find(io, handle);
    int fd = resource ? ms__file_detach_descriptor(resource) : -1;
    if (resource) {
        resource->resets_on_close = resets_on_close;
        ms__io_resource_close(resource);
    }
    ms__io_leave(io, domain);
    /* Closing a file can block, so it is done without the lock. EINTR also means closed. */
    return fd >= 0 && close(fd) && errno != EINTR ? errno : 0;
}

int ms_io_close(ms_domain *domain, ms_handle handle) { return close_handle(domain, handle, false); }
void ms_io_reset(ms_domain *domain, ms_handle handle) { close_handle(domain, handle, true); }

/* Returns true while any connection lingers. The caller has no domain, so it acts as the loop. */
static bool close_connections(ms_system *system) {
    uv_mutex_lock(&system->loop.lock);
    ms__io *io = system->loop.io;
    if (!io || !io->loop) {
        uv_mutex_unlock(&system->loop.lock);
        return false;
    }
    ms__holds_loop = true;
    io->acting_domain = ms_loop_domain(system);
    if (!io->is_exiting) {
        ms__linger_prepare_exit(io);
        for (ms__link *link = io->resources.next, *next; link != &io->resources; link = next) {
            ms__io_resource *resource = MS__CONTAINER_OF(link, ms__io_resource, in_io);
            next = link->next;
            if (ms__is_tcp_connection(resource)) ms__io_resource_close(resource);
        }
    }
    bool is_lingering = !ms__link_is_unlinked(&io->lingering);
    ms__io_leave(io, io->acting_domain);
    return is_lingering;
}

void ms_io_close_connections(ms_system *system) {
    while (close_connections(system)) uv_sleep(1);
}
