/* Fault injection for labs. Faults apply to the bytes that a node writes, with the effects that TCP
 * would show: bytes are delayed, or withheld until a cut ends, but never reordered. They therefore
 * behave the same in a simulation and on real sockets. */
#include "cluster/transport/fault_injection.h"
#include "base/address.h"
#include "cluster/node.h"
#include "cluster/transport/connection.h"

constexpr int64_t INITIAL_RETRANSMISSION_TIMEOUT = 200 * MS_MILLISECOND;
enum { MAX_RETRANSMISSIONS = 8 };

struct ms__delayed_write {
    ms__delayed_write *next;
    int64_t due;
    size_t size;
    uint8_t data[];
};

static const ms_link_fault *find_fault(const ms__cluster *cluster, const char *address) {
    ms__entry *entry = cluster->transport.faults.count
                           ? ms__map_find(&cluster->transport.faults, address, strlen(address))
                           : nullptr;
    return entry ? entry->value.pointer : nullptr;
}

bool ms__is_link_cut(const ms__cluster *cluster, const char *address) {
    const ms_link_fault *fault = find_fault(cluster, address);
    return fault && fault->cut;
}

static double draw_uniform(ms__cluster *cluster) {
    return (double)(ms_random(cluster->domain) >> 11) * 0x1p-53;
}

static int64_t draw_delay(ms__cluster *cluster, const ms_link_fault *fault) {
    int64_t time = fault->delay + (int64_t)(draw_uniform(cluster) * (double)fault->jitter);
    for (int loss_count = 0;
         loss_count < MAX_RETRANSMISSIONS && draw_uniform(cluster) < fault->loss; loss_count++) {
        time += INITIAL_RETRANSMISSION_TIMEOUT << loss_count;
    }
    return time;
}

void ms__connection_write(ms__connection *connection, const void *data, size_t size) {
    if (!connection->socket) return;
    ms__cluster *cluster = connection->cluster;
    const ms_link_fault *fault = find_fault(cluster, connection->address);
    if (MS_LIKELY(!fault && !connection->first_delayed)) {
        cluster->network->write(connection->socket, data, size);
        return;
    }
    ms__delayed_write *delayed = ms__realloc_or_abort(nullptr, sizeof *delayed + size);
    *delayed = (ms__delayed_write){
        nullptr, ms__get_lease_time(cluster->system) + (fault ? draw_delay(cluster, fault) : 0),
        size};
    memcpy(delayed->data, data, size);
    *(connection->first_delayed ? &connection->last_delayed->next : &connection->first_delayed) =
        delayed;
    connection->last_delayed = delayed;
    ms__connection_write_delayed(connection);
}

void ms__connection_write_delayed(ms__connection *connection) {
    ms__cluster *cluster = connection->cluster;
    const ms_link_fault *fault = find_fault(cluster, connection->address);
    if (fault && fault->cut) return;
    for (ms__delayed_write *first; (first = connection->first_delayed); free(first)) {
        if (fault && first->due > ms__get_lease_time(cluster->system)) {
            ms__cluster_schedule_tick(cluster, first->due);
            return;
        }
        connection->first_delayed = first->next;
        cluster->network->write(connection->socket, first->data, first->size);
    }
}

void ms__connection_drop_delayed(ms__connection *connection) {
    for (ms__delayed_write *first; (first = connection->first_delayed); free(first)) {
        connection->first_delayed = first->next;
    }
}

void ms__faults_clear(ms__cluster *cluster) {
    for (ms__entry *entry = nullptr; (entry = ms__map_next(&cluster->transport.faults, entry));)
        free(entry->value.pointer);
    ms__map_clear(&cluster->transport.faults);
}

int ms_cluster_fault(ms_domain *domain, const char *address, const ms_link_fault *fault) {
    const int64_t max_delay = 3600 * MS_SECOND;
    ms__address parsed;
    char key[MS_MAX_ADDRESS];
    if (!ms__address_parse(address, &parsed) || fault->delay < 0 || fault->delay > max_delay ||
        fault->jitter < 0 || fault->jitter > max_delay || !(fault->loss >= 0 && fault->loss <= 1)) {
        return MS_EINVAL;
    }
    ms__address_format(&parsed, key);
    ms__cluster *cluster = ms__cluster_enter(domain, true);
    if (!cluster) return MS_ELIMIT;
    ms__entry *entry = ms__map_put_or_abort(&cluster->transport.faults, key, strlen(key));
    free(entry->value.pointer);
    if (fault->cut || fault->delay || fault->jitter || fault->loss > 0) {
        entry->value.pointer = memcpy(ms__calloc_or_abort(sizeof *fault), fault, sizeof *fault);
    } else {
        ms__map_remove(&cluster->transport.faults, key, strlen(key));
    }
    ms__cluster_request_tick(cluster);
    ms_loop_leave(domain);
    return MS_OK;
}
