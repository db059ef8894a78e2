/* The lock, the domain and the close handlers of the I/O loop. The platform runs the loop. */
#include "runtime/event_loop.h"
#include "runtime/domain.h"
#include "runtime/outbox.h"

#include <errno.h>

thread_local bool ms__holds_loop;

static bool start_loop(ms_system *system) {
    ms__loop *loop = &system->loop;
    uv_mutex_lock(&system->lock);
    ms_domain *domain = ms__domain_add(system, nullptr, MS__DEFAULT_DISPATCHER);
    int cause = ENOMEM;
    if (domain && system->platform->start_loop(system->platform, &loop->handle) != MS_OK) {
        cause = errno;
        domain->is_unused = true;
        ms__domain_detach(domain);
        domain = nullptr;
    }
    uv_mutex_unlock(&system->lock);
    if (domain) domain->is_loop = true;
    loop->domain = domain;
    if (!domain) errno = cause;
    return domain != nullptr;
}

bool ms_loop_enter(ms_domain *domain) {
    ms_system *system = domain->system;
    ms__outbox_flush_if_pending(domain);
    uv_mutex_lock(&system->loop.lock);
    if (MS_UNLIKELY(!system->loop.domain) && !start_loop(system)) {
        uv_mutex_unlock(&system->loop.lock);
        return false;
    }
    system->loop.domain->worker = domain->worker;
    ms__holds_loop = true;
    return true;
}

void ms_loop_leave(ms_domain *domain) {
    ms_system *system = domain->system;
    ms__loop_run_pending(system);
    system->loop.domain->worker = nullptr;
    ms__holds_loop = false;
    uv_mutex_unlock(&system->loop.lock);
    system->platform->wake_loop(system->platform);
}

void *ms_loop_handle(ms_system *system) { return system->loop.handle; }

ms_domain *ms_loop_domain(ms_system *system) { return system->loop.domain; }

void ms_loop_on_close(ms_system *system, void (*close)(void *context), void *context) {
    ms__close_handler *handler = ms__calloc_or_abort(sizeof *handler);
    *handler = (ms__close_handler){system->loop.close_handlers, close, context};
    system->loop.close_handlers = handler;
}

void ms_loop_expect(ms_system *system, int change) {
    atomic_fetch_add(&system->loop.external_source_count, change);
}

void ms__loop_run_pending(ms_system *system) {
    ms__outbox_flush_if_pending(system->loop.domain);
    /* A message for an id with no record comes back through its sender's inbox. */
    while (MS_UNLIKELY(MS_LOAD_RELAXED(system->loop.domain->inbox)))
        ms__domain_poll(system->loop.domain);
    system->remote.flush(system);
}

void ms__loop_try_flush(ms_system *system) {
    if (uv_mutex_trylock(&system->loop.lock)) return;
    ms__holds_loop = true;
    system->remote.flush(system);
    ms__holds_loop = false;
    uv_mutex_unlock(&system->loop.lock);
}

void ms__loop_close(ms_system *system) {
    ms__loop *loop = &system->loop;
    ms__holds_loop = true;
    for (ms__close_handler *handler; (handler = loop->close_handlers); free(handler)) {
        loop->close_handlers = handler->next;
        handler->close(handler->context);
    }
    if (loop->handle) {
        uv_run(loop->handle, UV_RUN_DEFAULT);
        uv_loop_close(loop->handle);
    }
    ms__loop_run_pending(system);
    ms__holds_loop = false;
}
