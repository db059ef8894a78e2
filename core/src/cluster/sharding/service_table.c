/* The bindings of service ids to local routers, and each domain's cache of them. */
#include "cluster/sharding/service_table.h"

#include "cluster/node.h"

/* Above this count, the bindings of terminated routers are removed. */
enum { MAX_BINDINGS = 4 * MS_MAX_SERVICES };

ms_id ms_service_get_id(const char *name, size_t name_size, bool singleton) {
    uint64_t hash = ms__hash(name, name_size) % MS__ID_LIMIT;
    return (hash & ~UINT64_C(3)) | 2 | singleton;
}

/* The caller holds `peers.lock`. */
static ms__service_binding *find_live_binding(const ms__cluster *cluster, ms_id service) {
    for (size_t i = cluster->service_table.count; i--;) {
        ms__service_binding *binding = &cluster->service_table.bindings[i];
        if (binding->service == service && ms__find_actor(cluster->system, binding->router))
            return binding;
    }
    return nullptr;
}

/* The caller holds `peers.lock`. */
static ms__service_binding *find_router_binding(const ms__service_table *table, ms_id router) {
    for (size_t i = table->count; i--;) {
        if (table->bindings[i].router == router) return &table->bindings[i];
    }
    return nullptr;
}

/* The caller holds `peers.lock`. */
static void remove_terminated(ms__cluster *cluster) {
    ms__service_table *table = &cluster->service_table;
    size_t kept_count = 0;
    for (size_t i = 0; i < table->count; i++) {
        if (ms__find_actor(cluster->system, table->bindings[i].router)) {
            table->bindings[kept_count++] = table->bindings[i];
        } else {
            free(table->bindings[i].declaration);
        }
    }
    table->count = kept_count;
}

void ms_service_bind(ms_system *system, ms_id service, ms_id router, const char *declaration) {
    ms__cluster *cluster = ms__get_cluster(system);
    if (!cluster) return;
    ms__service_table *table = &cluster->service_table;
    uv_mutex_lock(&cluster->peers.lock);
    ms__service_binding *binding = find_router_binding(table, router);
    if (!binding) {
        if (table->count >= MAX_BINDINGS) remove_terminated(cluster);
        table->bindings =
            ms__realloc_or_abort(table->bindings, (table->count + 1) * sizeof *binding);
        binding = &table->bindings[table->count++];
        *binding = (ms__service_binding){service, router, nullptr};
    }
    MS_ASSERT(binding->service == service);
    if (declaration && !binding->declaration) {
        size_t size = strlen(declaration) + 1;
        binding->declaration = memcpy(ms__calloc_or_abort(size), declaration, size);
    }
    uv_mutex_unlock(&cluster->peers.lock);
}

size_t ms_service_get_declaration(ms_system *system, ms_id service, char *buffer, size_t capacity) {
    ms__cluster *cluster = ms__get_cluster(system);
    if (!cluster) return 0;
    uv_mutex_lock(&cluster->peers.lock);
    const ms__service_binding *binding = find_live_binding(cluster, service);
    size_t size = binding && binding->declaration ? strlen(binding->declaration) : 0;
    if (size && size <= capacity) memcpy(buffer, binding->declaration, size);
    uv_mutex_unlock(&cluster->peers.lock);
    return size;
}

ms_id ms_router_get_service(ms_system *system, ms_id router) {
    ms__cluster *cluster = router & MS__HAS_SEND_POLICY ? ms__get_cluster(system) : nullptr;
    if (!cluster) return 0;
    uv_mutex_lock(&cluster->peers.lock);
    const ms__service_binding *binding = find_router_binding(&cluster->service_table, router);
    ms_id service = binding ? binding->service : 0;
    uv_mutex_unlock(&cluster->peers.lock);
    return service;
}

MS_NOINLINE ms_id ms__service_find_router(ms_system *system, ms_id service) {
    ms__cluster *cluster = ms__get_cluster(system);
    if (!cluster) return 0;
    uv_mutex_lock(&cluster->peers.lock);
    const ms__service_binding *binding = find_live_binding(cluster, service);
    ms_id router = binding ? binding->router : 0;
    uv_mutex_unlock(&cluster->peers.lock);
    return router;
}

ms_id ms__service_resolve(ms_domain *domain, ms_id service) {
    ms__cached_service *cached = &domain->service_cache[(service >> 2) % MS__CACHED_SERVICES];
    if (MS_UNLIKELY(cached->service != service || !ms__find_actor(domain->system, cached->router)))
        *cached = (ms__cached_service){service, ms__service_find_router(domain->system, service)};
    return cached->router;
}

void ms__service_table_free(ms__service_table *table) {
    for (size_t i = 0; i < table->count; i++) free(table->bindings[i].declaration);
    free(table->bindings);
}
