/* The cluster functions that only a language binding needs. */
#ifndef MOONSTAGE_CLUSTER_ENGINE_H
#define MOONSTAGE_CLUSTER_ENGINE_H

#include "../moonstage_cluster.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Makes an actor on another node a child of the current one, under `name` unless that is NULL. */
MS_API int ms_adopt(ms_domain *domain, ms_id remote, const char *name, size_t name_size);
/* Makes ms_path return the node's name followed by `path` for the actor `remote`. */
MS_API void ms_remember_path(ms_domain *domain, ms_id remote, const char *path, size_t size);

/* A node XORs the node id of every ref with a mask that changes when it rejoins, so that refs from
 * its previous incarnation stay dead. This converts `values` between the local form and the wire
 * form, in either direction, and calls `visit`, unless it is NULL, for each MS_KEY. Returns false
 * if the values are malformed. */
MS_API bool ms_cluster_translate(ms_system *system, uint8_t *values, size_t size,
                                 void (*visit)(void *context, uint64_t key), void *context);

/* ---- Singletons and shards ---- */

#define MS_MAX_SERVICES 256
#define MS_MAX_SERVICE_NAME 128

typedef struct {
    const char *name;
    const char *role;     /* A node without it only sends to the service. NULL is any node. */
    bool singleton;       /* One eagerly started entity, whose messages have no id. */
    ms_msg *stop_message; /* Replaces the stop at a handover, or NULL. The call frees it. */
    bool is_proxy; /* Only sends to the service, until it is declared again without this flag. */
} ms_service;

/* Shards the current actor's entities across the cluster. The actor must have been spawned with
 * MS_ROUTE_ENTITY, and call this before ms_router_start_entities. */
MS_API int ms_router_declare_service(ms_domain *domain, const ms_service *service);

typedef struct {
    char name[MS_MAX_SERVICE_NAME];
    bool singleton;
    ms_id router; /* That of the oldest member that declares it, preferring reachable ones. */
} ms_service_info;

/* The id that, together with MS_SERVICE_NODE, forms the ref of a service on every node. */
MS_API ms_id ms_service_get_id(const char *name, size_t name_size, bool singleton);
/* Makes ms_resolve return the local `router` for `service`. `declaration` may be NULL; the first
 * one is copied and kept with the router. Any thread may call this and the next two. */
MS_API void ms_service_bind(ms_system *system, ms_id service, ms_id router,
                            const char *declaration);
/* Returns the size of the declaration, or 0. Copies it, unterminated, if `capacity` suffices. */
MS_API size_t ms_service_get_declaration(ms_system *system, ms_id service, char *buffer,
                                         size_t capacity);
/* The service that the local `router` is or was bound to, or 0. */
MS_API ms_id ms_router_get_service(ms_system *system, ms_id router);
/* Searches the other members' declarations. False if none of them declares `service`. */
MS_API bool ms_service_find(ms_domain *domain, ms_id service, ms_service_info *info);

/* ---- Faults, for labs ---- */

/* The faults applied to the bytes that this node sends to one address. All zero is a healthy
 * link. */
typedef struct {
    bool cut;
    int64_t delay, jitter;
    double loss; /* The probability that a packet must be retransmitted. */
} ms_link_fault;
/* May be called before ms_cluster_join. */
MS_API int ms_cluster_fault(ms_domain *domain, const char *address, const ms_link_fault *fault);

#ifdef __cplusplus
}
#endif
#endif
