/* Serializes node summaries, and reacts to those of other clusters. */
#include "cluster/membership/node_summary.h"
#include "cluster/transport/connection.h"
#include "cluster/transport/endpoint.h"

void ms__node_summary_write(ms_writer *writer, const ms__cluster *cluster) {
    ms__entry *cursor = nullptr;
    bool is_seed = !cluster->view.id && !cluster->config.has_seeds;
    for (ms__endpoint *endpoint;
         !cluster->view.id && (endpoint = ms__endpoint_get_next(cluster, &cursor));) {
        is_seed |= endpoint->is_seed && endpoint->is_self;
    }
    ms__write_number(writer, cluster->view.id);
    ms__write_number(writer, cluster->config.seed_hash);
    ms__write_number(writer, cluster->membership.has_lease ? cluster->view.count : 0);
    ms__write_number(writer, (uint64_t)cluster->view.created_at);
    ms__write_number(writer, is_seed);
    ms__write_number(writer, cluster->discovery.voted_for);
    ms__write_number(writer, !cluster->view.id && cluster->discovery.has_silent_member);
    ms__write_number(writer, ms__member_record_get_ended_cluster(cluster));
    ms__write_number(writer, ms__limit_token(cluster->handover.highest_token));
    ms__write_number(writer, ms__limit_token(cluster->fencing.floor));
}

ms__node_summary ms__node_summary_parse(ms__parser *body) {
    ms__node_summary summary;
    summary.cluster_id = ms__parse_number(body);
    summary.seed_hash = ms__parse_number(body);
    summary.size = ms__parse_number(body);
    summary.created_at = (int64_t)ms__parse_number(body);
    summary.is_seed = ms__parse_number(body);
    summary.voted_for = ms__parse_number(body);
    summary.has_silent_member = ms__parse_number(body);
    summary.ended_cluster = ms__parse_number(body);
    summary.highest_token = ms__parse_count(body, MS__MAX_TOKEN);
    summary.token_floor = ms__parse_count(body, MS__MAX_TOKEN);
    return summary;
}

bool ms__node_summary_outranks(const ms__node_summary *a, const ms__node_summary *b) {
    if (a->size != b->size) return a->size > b->size;
    return a->created_at != b->created_at ? a->created_at < b->created_at
                                          : a->cluster_id < b->cluster_id;
}

/* Two clusters have the same seeds only if the seeds lost their record of the first. The
 * lower-ranking cluster goes down, and its nodes join the other. */
static void handle_other_cluster(ms__cluster *cluster, const ms__connection *connection,
                                 const ms__node_summary *other) {
    ms__node_summary own = {.cluster_id = cluster->view.id,
                            .size = cluster->view.count,
                            .created_at = cluster->view.created_at};
    if (own.cluster_id && !ms__node_summary_outranks(other, &own)) {
        ms__fencing_raise_floor(cluster, other->highest_token);
        return;
    }
    if (own.cluster_id) ms__cluster_down(cluster, "a larger cluster has the same seeds");
    ms__endpoint *endpoint = ms__endpoint_get(cluster, connection->advertised);
    endpoint->is_hint = true;
    endpoint->hinted_at = cluster->now;
}

void ms__node_summary_received(ms__cluster *cluster, const ms__connection *connection,
                               const ms__node_summary *summary) {
    if (cluster->config.is_observer) return;
    if (summary->cluster_id && summary->cluster_id == cluster->view.id) {
        ms__fencing_raise_floor(cluster, summary->token_floor);
        return;
    }
    if (summary->seed_hash != cluster->config.seed_hash || !cluster->config.has_seeds ||
        cluster->config.is_coordinated)
        return;
    if (summary->cluster_id) {
        handle_other_cluster(cluster, connection, summary);
    } else if (!cluster->view.id) {
        if (summary->highest_token > cluster->fencing.bootstrap_floor)
            cluster->fencing.bootstrap_floor = summary->highest_token;
        if (summary->ended_cluster && summary->ended_cluster == cluster->record.cluster_id)
            ms__member_record_release_endpoints(cluster);
    }
}
