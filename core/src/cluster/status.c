/* Serializes the node's status, members, links and services as tables. */
#include "cluster/status.h"
#include "cluster/membership/wait_reason.h"
#include "cluster/node.h"
#include "cluster/sharding/handover.h"
#include "cluster/sharding/shard_region.h"
#include "cluster/transport/endpoint.h"
#include "cluster/transport/peer.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct {
    ms_writer *writer;
    size_t offset;
    uint32_t item_count, pair_count;
} table_writer;

static table_writer open_table(ms_writer *writer) {
    table_writer table = {writer, ms_writer_offset(writer), 0, 0};
    ms_write_table(writer, 0, 0);
    return table;
}

static void close_table(const table_writer *table) {
    ms_write_counts(table->writer, table->offset, table->item_count, table->pair_count);
}

/* Each returns the writer for the value. */
static ms_writer *add_item(table_writer *table) {
    table->item_count++;
    return table->writer;
}

static ms_writer *add_field(table_writer *table, const char *name) {
    table->pair_count++;
    ms_write_text(table->writer, name);
    return table->writer;
}

static void write_uid(ms_writer *writer, uint64_t uid) {
    char text[sizeof "0123456789abcdef"];
    snprintf(text, sizeof text, "%016" PRIx64, uid);
    ms_write_text(writer, text);
}

static void write_roles(ms_writer *writer, const ms__buffer *roles) {
    table_writer table = open_table(writer);
    ms_reader reader = ms__buffer_reader(roles);
    for (ms_value role; ms_read(&reader, &role);)
        ms_write_string(add_item(&table), role.as.string.data, role.as.string.size);
    close_table(&table);
}

void ms__write_member(ms_writer *writer, const ms__member *member, bool is_removed) {
    static const char *const statuses[] = {"joining", "joining", "up", "leaving"};
    table_writer table = open_table(writer);
    ms_write_text(add_field(&table, "name"), member->name);
    ms_write_text(add_field(&table, "address"), member->address);
    ms_write_text(add_field(&table, "status"), is_removed               ? "removed"
                                               : member->is_quarantined ? "down"
                                                                        : statuses[member->status]);
    ms_write_boolean(add_field(&table, "reachable"), !ms__is_unreachable(member));
    write_uid(add_field(&table, "uid"), member->uid);
    write_roles(add_field(&table, "roles"), &member->roles);
    close_table(&table);
}

static void write_status(ms__cluster *cluster, table_writer *table) {
    static const char *const states[] = {"off", "seeking", "joining", "up", "leaving"};
    ms_node_state state = cluster ? MS_LOAD_RELAXED(cluster->lifecycle.state) : MS_NODE_OFF;
    ms_write_text(add_field(table, "state"), states[state]);
    if (cluster && state == MS_NODE_OFF && *cluster->lifecycle.error_message)
        ms_write_text(add_field(table, "problem"), cluster->lifecycle.error_message);
    if (!cluster || state == MS_NODE_OFF) return;
    ms_write_text(add_field(table, "name"), cluster->config.name);
    ms_write_text(add_field(table, "address"), cluster->config.address);
    ms_write_text(add_field(table, "listen"), cluster->config.bound_address);
    write_roles(add_field(table, "roles"), &cluster->config.roles);
    ms_write_boolean(add_field(table, "working"),
                     MS_LOAD_RELAXED(cluster->system->lease_until) > cluster->now);
    ms_write_boolean(add_field(table, "observer"), cluster->config.is_observer);
    write_uid(add_field(table, "uid"), cluster->uid);
    if (cluster->view.id) write_uid(add_field(table, "cluster"), cluster->view.id);
    if (state >= MS_NODE_UP && !*cluster->coordinator.error_message) return;
    char buffer[MS__MAX_ERROR_BYTES];
    ms__text text = ms__text_init(buffer, sizeof buffer);
    ms__explain_wait(cluster, &text);
    ms_write_text(add_field(table, "problem"), buffer);
}

static void write_members(ms__cluster *cluster, table_writer *table) {
    for (size_t i = 0; cluster && i < cluster->view.count; i++)
        ms__write_member(add_item(table), cluster->view.members[i], false);
}

static void write_link(ms__cluster *cluster, const ms__member *member, ms_writer *writer) {
    ms__peer *peer = member->peer;
    uv_mutex_lock(&peer->lock);
    uint64_t sent = peer->sent_count, written = MS_LOAD_RELAXED(peer->written);
    uv_mutex_unlock(&peer->lock);
    table_writer table = open_table(writer);
    ms_write_text(add_field(&table, "name"), member->name);
    ms_write_text(add_field(&table, "address"), member->address);
    ms_write_boolean(add_field(&table, "connected"),
                     member->endpoint->dial_result == MS__ANSWERING);
    ms_write_float(add_field(&table, "round_trip"), (double)member->round_trip / MS_SECOND);
    ms_write_float(add_field(&table, "phi"), ms__detector_get_phi(&member->detector, cluster->now));
    ms__write_number(add_field(&table, "sent"), sent);
    ms__write_number(add_field(&table, "received"), peer->received_count);
    ms__write_number(add_field(&table, "sent_bytes"), written);
    ms__write_number(add_field(&table, "received_bytes"), peer->received);
    ms__write_number(add_field(&table, "backlog"), written - MS_LOAD_RELAXED(peer->acknowledged));
    close_table(&table);
}

static void write_links(ms__cluster *cluster, table_writer *table) {
    for (size_t i = 0; cluster && i < cluster->view.count; i++) {
        if (cluster->view.members[i]->peer)
            write_link(cluster, cluster->view.members[i], add_item(table));
    }
}

static void write_owners(const ms__cluster *cluster, const ms__shard_region *service,
                         ms_writer *writer) {
    table_writer table = open_table(writer);
    for (size_t i = 0; i < cluster->view.count; i++) {
        const ms__member *member = cluster->view.members[i];
        uint64_t number = member->peer ? member->peer->number : 0, shards = 0;
        for (size_t shard = 0; (number || member == cluster->self) && shard < service->shard_count;
             shard++) {
            ms_id owner = service->shards[shard].owner;
            shards += owner && owner >> MS__ID_BITS == number;
        }
        if (shards) ms__write_number(add_field(&table, member->name), shards);
    }
    close_table(&table);
}

static void write_services(ms__cluster *cluster, table_writer *list) {
    for (ms__shard_region *service = cluster ? cluster->services : nullptr; service;
         service = service->next) {
        if (service->is_proxy) continue;
        table_writer table = open_table(add_item(list));
        ms_write_text(add_field(&table, "name"), service->name);
        ms_write_text(add_field(&table, "kind"), service->is_singleton ? "singleton" : "sharded");
        ms_write_boolean(add_field(&table, "settled"),
                         cluster->membership.has_lease && ms__handover_is_done(cluster));
        ms__write_number(add_field(&table, "entities"),
                         ms__shard_region_count_entities(cluster->domain, service));
        write_owners(cluster, service, add_field(&table, "owners"));
        close_table(&table);
    }
}

static ms_msg *build_report(ms_domain *domain, void (*write)(ms__cluster *, table_writer *)) {
    ms_writer writer;
    ms_writer_init(&writer, domain);
    table_writer table = open_table(&writer);
    ms__cluster *cluster = ms__cluster_enter(domain, false);
    write(cluster, &table);
    if (cluster) ms_loop_leave(domain);
    close_table(&table);
    return ms_writer_finish(&writer);
}

ms_msg *ms_cluster_status(ms_domain *domain) { return build_report(domain, write_status); }

ms_msg *ms_cluster_members(ms_domain *domain) { return build_report(domain, write_members); }

ms_msg *ms_cluster_links(ms_domain *domain) { return build_report(domain, write_links); }

ms_msg *ms_cluster_services(ms_domain *domain) { return build_report(domain, write_services); }
