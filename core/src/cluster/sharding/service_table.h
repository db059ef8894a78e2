/* Maps the node-independent id of each singleton or sharded service to this node's router for it.
 * A ref to a service holds MS_SERVICE_NODE and that id, so it names no particular node. */
#ifndef MS_CLUSTER_SHARDING_SERVICE_TABLE_H
#define MS_CLUSTER_SHARDING_SERVICE_TABLE_H

#include "runtime/system.h"

typedef struct {
    ms_id service, router;
    char *declaration; /* nullptr for a proxy. */
} ms__service_binding;

/* Guarded by the cluster's `peers.lock`. Bindings outlive their routers, so that the "terminated"
 * notification of a router still decodes to the service's ref. */
typedef struct {
    ms__service_binding *bindings;
    size_t count;
} ms__service_table;

/* Any thread that owns `domain`. The live local router of `service`, or 0. */
ms_id ms__service_resolve(ms_domain *domain, ms_id service);
/* The same without a domain's cache. */
ms_id ms__service_find_router(ms_system *system, ms_id service);
void ms__service_table_free(ms__service_table *table);

#endif
