/* Conversions between ids and refs. An id is valid in one system; a ref, as it is stored in a
 * message, is a node and the id that the actor has on that node. */
#include "moonstage/cluster_engine.h"

#include "runtime/system.h"

ms_id ms_resolve(ms_domain *domain, uint64_t node, ms_id id) {
    if (MS_UNLIKELY(!id || id >= MS__ID_LIMIT)) return id ? MS_NO_ACTOR : 0;
    return node == domain->system->node ? id : domain->system->remote.resolve(domain, node, id);
}

uint64_t ms_id_node(const ms_system *system, ms_id id) {
    return ms__is_remote(id) ? system->remote.get_node(system, id) : system->node;
}

ms_id ms_id_on_node(ms_id id) { return id % MS__ID_LIMIT; }

ms_id ms_get_node_service(ms_id actor) {
    return ms__is_remote(actor) ? actor - ms_id_on_node(actor) + MS__NODE_SERVICE : 0;
}

bool ms_read_actor(ms_domain *domain, ms_reader *reader, ms_id *id) {
    ms_reader rest = *reader;
    ms_value value;
    if (!ms_read(&rest, &value) || value.type != MS_REF) return false;
    *id = ms_resolve(domain, value.as.ref.node, value.as.ref.id);
    *reader = rest;
    return true;
}

void ms_write_ref(ms_writer *writer, ms_id id) {
    const ms_domain *domain = ms__get_writer_domain(writer);
    ms_write_node_ref(writer, ms_id_node(domain->system, id), ms_id_on_node(id));
}
