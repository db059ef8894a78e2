/* Maintains a control connection to each member and seed and, during discovery, to each former
 * member. */
#include "cluster/transport/endpoint.h"
#include "cluster/node.h"
#include "cluster/transport/connection.h"

#include <stdio.h>

enum { EAGER_TICKS = 300, SLOW_REDIAL_TICKS = 10, EAGER_MEMBER_COUNT = 3 };

ms__endpoint *ms__endpoint_get(ms__cluster *cluster, const char *address) {
    ms__entry *entry =
        ms__map_put_or_abort(&cluster->transport.endpoints, address, strlen(address));
    if (entry->value.pointer) return entry->value.pointer;
    ms__endpoint *endpoint = entry->value.pointer = ms__calloc_or_abort(sizeof *endpoint);
    snprintf(endpoint->address, sizeof endpoint->address, "%s", address);
    snprintf(endpoint->reason, sizeof endpoint->reason, "it does not answer");
    endpoint->is_self = !strcmp(address, cluster->config.address) ||
                        !strcmp(address, cluster->config.bound_address);
    endpoint->failing_since = cluster->now;
    return endpoint;
}

ms__endpoint *ms__endpoint_get_next(const ms__cluster *cluster, ms__entry **cursor) {
    *cursor = ms__map_next(&cluster->transport.endpoints, *cursor);
    return *cursor ? (*cursor)->value.pointer : nullptr;
}

static bool is_own_advertised(const ms__cluster *cluster, const ms__endpoint *endpoint) {
    return cluster->config.is_advertised && !strcmp(endpoint->address, cluster->config.address);
}

void ms__endpoint_on_handshake(ms__cluster *cluster, ms__endpoint *endpoint, uint64_t uid,
                               bool binds_address) {
    endpoint->uid = uid;
    endpoint->needs_ping = true;
    ms__cluster_request_tick(cluster);
    if (uid == cluster->uid) {
        endpoint->is_self = true;
    } else if (is_own_advertised(cluster, endpoint)) {
        ms__cluster_fail(
            cluster, "this node listens on %s and advertises %s, but another node answers there",
            cluster->config.bound_address, cluster->config.address);
        return;
    }
    for (size_t i = 0; i < cluster->view.count; i++) {
        ms__member *member = cluster->view.members[i];
        if (member->endpoint != endpoint) continue;
        member->sent_digest = 0;
        /* Only one process can bind a port. Behind a forwarded port, the old process may still be
         * running. */
        member->is_superseded |= member->uid != uid && binds_address;
    }
}

/* A seed that restarts must hear of this cluster before it bootstraps another, however long it was
 * down. The oldest members dial it at every tick, so that the rate is independent of the size. */
static bool is_eager_seed_dialer(const ms__cluster *cluster) {
    for (size_t i = 0; i < cluster->view.count && i < EAGER_MEMBER_COUNT; i++) {
        if (cluster->view.members[i] == cluster->self) return true;
    }
    return false;
}

void ms__endpoint_on_disconnect(ms__cluster *cluster, ms__endpoint *endpoint,
                                ms__dial_result dial_result, const char *reason) {
    if (endpoint->dial_result == MS__ANSWERING) endpoint->failing_since = cluster->now;
    bool is_eager = dial_result != MS__FOREIGN &&
                    (cluster->now - endpoint->failing_since < EAGER_TICKS * cluster->timing.tick ||
                     (endpoint->is_seed && is_eager_seed_dialer(cluster)));
    endpoint->has_rejected = false;
    endpoint->connection = nullptr;
    endpoint->dial_result = dial_result;
    endpoint->dial_at =
        cluster->now + cluster->timing.tick * (is_eager ? 1 : SLOW_REDIAL_TICKS) / 2;
    snprintf(endpoint->reason, sizeof endpoint->reason, "%s", reason);
    if (dial_result == MS__FOREIGN) ms__cluster_request_tick(cluster);
}

static bool needs_connection(const ms__cluster *cluster, const ms__endpoint *endpoint) {
    bool is_discovering = !cluster->view.id;
    if (endpoint->is_self)
        return is_discovering && is_own_advertised(cluster, endpoint) &&
               endpoint->uid != cluster->uid;
    if (endpoint->is_member_address) return true;
    if (is_discovering)
        return endpoint->is_seed || endpoint->is_former_member || endpoint->is_recorded ||
               endpoint->is_hint;
    /* A seed that restarts must hear of this cluster before it bootstraps another. */
    return endpoint->is_seed && !cluster->config.is_observer &&
           !ms__view_find(&cluster->view, endpoint->uid);
}

/* Opens or closes the endpoint's connection. Returns true if it has freed the endpoint. */
static bool update_endpoint(ms__entry *entry, void *context) {
    ms__cluster *cluster = context;
    ms__endpoint *endpoint = entry->value.pointer;
    bool is_needed = needs_connection(cluster, endpoint);
    endpoint->is_member_address = false;
    if (is_needed && !endpoint->connection && cluster->now >= endpoint->dial_at) {
        endpoint->connection =
            ms__connection_dial(cluster, endpoint->address, endpoint, nullptr, false);
    }
    /* The result of an earlier attempt is obsolete once this one gets no response. */
    const ms__connection *connection = endpoint->connection;
    if (connection && cluster->now - connection->last_received_at > 2 * cluster->timing.heartbeat) {
        endpoint->dial_result = MS__SILENT;
        snprintf(endpoint->reason, sizeof endpoint->reason, "it does not answer");
    }
    if (is_needed) return false;
    if (endpoint->connection) ms__connection_close(endpoint->connection);
    if (endpoint->is_seed || endpoint->is_former_member || endpoint->is_recorded ||
        endpoint->is_self)
        return false;
    for (size_t i = 0; i < cluster->view.count; i++)
        MS_ASSERT(cluster->view.members[i]->endpoint != endpoint);
    free(endpoint);
    return true;
}

void ms__endpoints_tick(ms__cluster *cluster) {
    for (size_t i = 0; i < cluster->view.count; i++) {
        ms__member *member = cluster->view.members[i];
        if (member->endpoint) member->endpoint->is_member_address = true;
    }
    ms__map_remove_if(&cluster->transport.endpoints, update_endpoint, cluster);
}

void ms__endpoints_clear(ms__cluster *cluster) {
    ms__entry *cursor = nullptr;
    for (ms__endpoint *endpoint; (endpoint = ms__endpoint_get_next(cluster, &cursor));)
        free(endpoint);
    ms__map_clear(&cluster->transport.endpoints);
}
