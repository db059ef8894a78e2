/* Watches. Each side keeps a set of the other's ids. A notification is delivered only if its
 * subject is still in the watcher's set when it is dequeued, so there is exactly one under every
 * race. */
#include "runtime/actor/watch.h"
#include "runtime/actor/lifecycle.h"
#include "runtime/actor/send.h"
#include "runtime/stop_order.h"
#include "runtime/system.h"

int ms_watch(ms_domain *domain, ms_id id) {
    ms__map *watching = &ms__get_extra(ms__get_current_actor(domain))->watching;
    if (ms__map_find(watching, &id, sizeof id)) return MS_OK;
    if (!ms__map_put(watching, &id, sizeof id)) return MS_ENOMEM;
    ms__send_signal(domain, id, MS__WATCH, 0);
    return MS_OK;
}

void ms_unwatch(ms_domain *domain, ms_id id) {
    ms__extra *extra = ms__get_current_actor(domain)->extra;
    if (extra && ms__map_remove(&extra->watching, &id, sizeof id)) {
        ms__send_signal(domain, id, MS__UNWATCH, 0);
    }
}

static void notify_watcher(ms_domain *domain, ms_id watcher, ms_id terminated, const ms_msg *reason,
                           ms__kind kind) {
    ms_msg *notification = ms__create_notification(domain, "terminated", terminated, reason);
    notification->kind = (uint8_t)kind;
    notification->from = terminated;
    ms__deliver(domain, watcher, notification);
}

static ms_msg *copy_terminated_reason(ms_domain *domain, const ms__actor *record, ms_id id) {
    uv_mutex_lock(&domain->lock);
    ms_msg *reason =
        record && ms__get_actor_id(record) == id ? ms__copy_exit_reason(domain, record) : nullptr;
    uv_mutex_unlock(&domain->lock);
    if (reason) return reason;
    ms_writer writer;
    ms_writer_init(&writer, domain);
    ms_write_text(&writer, ms_status_name(ms__is_remote(id) ? MS_EUNREACHABLE : MS_EDEAD));
    return ms_writer_finish(&writer);
}

void ms__handle_watch_signal(ms_domain *domain, ms__actor *record, ms_msg *signal) {
    ms_id watcher = signal->from;
    if (!record || !ms__has_id(record, signal->to)) {
        ms_msg *reason = copy_terminated_reason(domain, record, signal->to);
        notify_watcher(domain, watcher, signal->to, reason, MS__TERMINATED);
        ms__msg_free(&domain->pool, reason);
    } else if (signal->kind == MS__UNWATCH) {
        if (record->extra) ms__map_remove(&record->extra->watchers, &watcher, sizeof watcher);
    } else {
        ms__map_put_or_abort(&ms__get_extra(record)->watchers, &watcher, sizeof watcher);
    }
    ms__msg_free(&domain->pool, signal);
}

void ms__unwatch_all(ms_domain *domain, ms__actor *actor) {
    ms__map *watching = &actor->extra->watching;
    for (ms__entry *entry = nullptr; (entry = ms__map_next(watching, entry));) {
        ms__send_signal(domain, ms__entry_get_id(entry), MS__UNWATCH, 0);
    }
    ms__map_clear(watching);
}

void ms__watch_defer_parent_notification(ms_domain *domain, ms__actor *actor) {
    ms_id parent = actor->parent;
    /* A pool is notified at once, so that it stops routing to the worker. */
    bool is_pool_worker =
        MS_LOAD_RELAXED(actor->start_rank) & MS__IS_ADDED_LATER && !(actor->flags & MS__MANAGED);
    if (parent == domain->system->user || is_pool_worker ||
        !ms__map_remove(&actor->extra->watchers, &parent, sizeof parent))
        return;
    ms_msg *reason = ms__copy_exit_reason(domain, actor);
    notify_watcher(domain, parent, ms__get_actor_id(actor), reason, MS__DEFERRED_NOTIFICATION);
    ms__msg_free(&domain->pool, reason);
}

void ms__watch_notify(ms_domain *domain, ms__actor *actor) {
    ms__map *watchers = &actor->extra->watchers;
    ms_msg *reason = watchers->count ? ms__copy_exit_reason(domain, actor) : nullptr;
    for (ms__entry *entry = nullptr; (entry = ms__map_next(watchers, entry));) {
        notify_watcher(domain, ms__entry_get_id(entry), ms__get_actor_id(actor), reason,
                       MS__TERMINATED);
    }
    ms__msg_free(&domain->pool, reason);
    ms__map_clear(watchers);
}
