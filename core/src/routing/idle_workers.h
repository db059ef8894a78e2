/* The workers of an elastic pool that have nothing to do, ordered by how long they have been idle.
 * The list is intrusive, so every operation takes constant time. The policy's lock protects it, and
 * a worker leaves the list before it ends. */
#ifndef MS_ROUTING_IDLE_WORKERS_H
#define MS_ROUTING_IDLE_WORKERS_H

#include "runtime/actor/actor.h"

typedef struct {
    ms__actor *oldest, *newest;
} ms__idle_workers;

/* On the worker's thread. A worker that is listed already keeps its position. */
static inline void ms__idle_workers_add(ms__idle_workers *list, ms__actor *worker, int64_t now) {
    ms__idle_link *link = &ms__get_extra(worker)->idle_link;
    if (link->is_listed) return;
    *link = (ms__idle_link){.older = list->newest, .since = now, .is_listed = true};
    *(list->newest ? &list->newest->extra->idle_link.newer : &list->oldest) = worker;
    list->newest = worker;
}

/* Does nothing if `worker` is not listed. */
static inline void ms__idle_workers_remove(ms__idle_workers *list, ms__actor *worker) {
    ms__idle_link *link = worker->extra ? &worker->extra->idle_link : nullptr;
    if (!link || !link->is_listed) return;
    *(link->older ? &link->older->extra->idle_link.newer : &list->oldest) = link->newer;
    *(link->newer ? &link->newer->extra->idle_link.older : &list->newest) = link->older;
    link->is_listed = false;
}

#endif
