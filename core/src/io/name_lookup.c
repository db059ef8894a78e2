/* The per-loop resolver: one query for each host name, with a limit on the running queries. */
#include "io/name_lookup.h"

#include "io/blocking_task.h"

enum { MAX_RUNNING_QUERIES = 128 };

/* One per loop, in its `data` field. */
typedef struct {
    uv_loop_t *loop;
    ms__map queries_by_host;
    ms__link queued_queries;
    unsigned running_count;
} name_resolver;

/* A queued query has a look-up. A running one may have none, as getaddrinfo cannot be cancelled. */
typedef struct ms__name_query {
    name_resolver *resolver;
    ms__link lookups, in_queue;
    struct query_task *task; /* nullptr unless it is running. */
    bool is_completing;
    char host[];
} name_query;

typedef struct query_task {
    ms__blocking_task base;
    name_query *query;
    struct addrinfo *addresses;
    int status;
    char host[];
} query_task;

/* The synchronous form of uv_getaddrinfo encodes international names and translates the errors.
 * It uses its loop only to count the request, and must not touch the real one without the lock. */
int ms__resolve_blocking(const char *host, struct addrinfo **addresses) {
    uv_loop_t unused_loop = {};
    uv_getaddrinfo_t request = {};
    int status = uv_getaddrinfo(&unused_loop, &request, nullptr, host, nullptr,
                                &(struct addrinfo){.ai_socktype = SOCK_STREAM});
    *addresses = request.addrinfo;
    return status;
}

static void run_query(ms__blocking_task *base) {
    query_task *task = (query_task *)base;
    task->status = ms__resolve_blocking(task->host, &task->addresses);
}

static void destroy_task(ms__blocking_task *base) {
    uv_freeaddrinfo(((query_task *)base)->addresses);
    free(base);
}

static void unregister_query(name_query *query) {
    ms__link_remove(&query->in_queue);
    ms__map_remove(&query->resolver->queries_by_host, query->host, strlen(query->host));
}

static ms__name_lookup *detach_first_lookup(name_query *query) {
    if (ms__link_is_unlinked(&query->lookups)) return nullptr;
    ms__name_lookup *lookup =
        MS__CONTAINER_OF(ms__link_pop_front(&query->lookups), ms__name_lookup, in_query);
    lookup->query = nullptr;
    return lookup;
}

/* A callback may start and cancel other look-ups. */
static void complete_query(name_query *query, int status, const struct addrinfo *addresses) {
    unregister_query(query);
    query->is_completing = true;
    for (ms__name_lookup *lookup; (lookup = detach_first_lookup(query));) {
        lookup->callback(lookup, status, addresses);
    }
    free(query);
}

static void finish_query(ms__blocking_task *base);

static int start_query(name_query *query) {
    static const ms__blocking_task_class class = {run_query, finish_query, destroy_task};
    size_t host_size = strlen(query->host) + 1;
    query_task *task = ms__calloc_or_abort(sizeof *task + host_size);
    task->query = query;
    memcpy(task->host, query->host, host_size);
    int status = ms__blocking_task_start(query->resolver->loop, &task->base, &class);
    if (status < 0) return status;
    query->task = task;
    query->resolver->running_count++;
    return 0;
}

static void finish_query(ms__blocking_task *base) {
    query_task *task = (query_task *)base;
    name_resolver *resolver = task->query->resolver;
    complete_query(task->query, task->status, task->addresses);
    resolver->running_count--;
    while (resolver->running_count < MAX_RUNNING_QUERIES &&
           !ms__link_is_unlinked(&resolver->queued_queries)) {
        name_query *next =
            MS__CONTAINER_OF(ms__link_pop_front(&resolver->queued_queries), name_query, in_queue);
        int status = start_query(next);
        if (status < 0) complete_query(next, status, nullptr);
    }
}

static void close_resolver(void *context) {
    name_resolver *resolver = context;
    for (ms__entry *entry = nullptr; (entry = ms__map_next(&resolver->queries_by_host, entry));) {
        name_query *query = entry->value.pointer;
        while (detach_first_lookup(query)) {
        }
        if (query->task) ms__blocking_task_abandon(&query->task->base);
        free(query);
    }
    ms__map_clear(&resolver->queries_by_host);
    resolver->loop->data = nullptr;
    free(resolver);
}

static name_resolver *get_resolver(ms_system *system) {
    uv_loop_t *loop = ms_loop_handle(system);
    if (loop->data) return loop->data;
    name_resolver *resolver = loop->data = ms__calloc_or_abort(sizeof *resolver);
    resolver->loop = loop;
    ms__link_init(&resolver->queued_queries);
    ms_loop_on_close(system, close_resolver, resolver);
    return resolver;
}

static int add_query(name_resolver *resolver, const char *host, name_query **added) {
    size_t length = strlen(host);
    name_query *query = ms__calloc_or_abort(sizeof *query + length + 1);
    query->resolver = resolver;
    ms__link_init(&query->lookups);
    ms__link_init(&query->in_queue);
    memcpy(query->host, host, length + 1);
    if (resolver->running_count < MAX_RUNNING_QUERIES) {
        int status = start_query(query);
        if (status < 0) {
            free(query);
            return status;
        }
    } else {
        ms__link_append(&resolver->queued_queries, &query->in_queue);
    }
    ms__map_put_or_abort(&resolver->queries_by_host, host, length)->value.pointer = query;
    *added = query;
    return 0;
}

int ms__name_lookup_start(ms_system *system, ms__name_lookup *lookup, const char *host,
                          ms__name_lookup_callback callback) {
    name_resolver *resolver = get_resolver(system);
    const ms__entry *entry = ms__map_find(&resolver->queries_by_host, host, strlen(host));
    name_query *query = entry ? entry->value.pointer : nullptr;
    int status = query ? 0 : add_query(resolver, host, &query);
    if (status < 0) return status;
    *lookup = (ms__name_lookup){.query = query, .callback = callback};
    ms__link_append(&query->lookups, &lookup->in_query);
    return 0;
}

void ms__name_lookup_cancel(ms__name_lookup *lookup) {
    name_query *query = lookup->query;
    if (!query) return;
    lookup->query = nullptr;
    ms__link_remove(&lookup->in_query);
    if (query->task || query->is_completing || !ms__link_is_unlinked(&query->lookups)) return;
    unregister_query(query);
    free(query);
}
