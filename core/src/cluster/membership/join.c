/* Sends and handles JOIN frames. */
#include "cluster/membership/join.h"
#include "cluster/membership/gossip.h"
#include "cluster/transport/connection.h"
#include "cluster/transport/endpoint.h"

#include <stdio.h>

void ms__describe_self(const ms__cluster *cluster, ms__member *member) {
    member->uid = cluster->uid;
    memcpy(member->name, cluster->config.name, sizeof member->name);
    memcpy(member->address, cluster->config.address, sizeof member->address);
}

void ms__request_join(ms__cluster *cluster, ms__endpoint *endpoint) {
    if (!cluster->discovery.join_requested_at) cluster->discovery.join_requested_at = cluster->now;
    ms__member self = {.roles = cluster->config.roles};
    ms__describe_self(cluster, &self);
    ms_writer writer;
    ms__frame_begin(cluster, &writer, MS__JOIN);
    ms__write_number(&writer, (uint64_t)(cluster->now - cluster->discovery.join_requested_at));
    ms_write_text(&writer, cluster->config.name);
    ms__member_write(&writer, &self);
    ms__frame_send(endpoint->connection, &writer);
}

void ms__join_received(ms__connection *connection, ms__parser *body) {
    ms__cluster *cluster = connection->cluster;
    ms__view *view = &cluster->view;
    char name[MS_MAX_NODE_NAME], reason[MS__MAX_REASON_BYTES];
    int64_t join_duration = (int64_t)ms__parse_count(body, INT64_MAX);
    ms__parse_text(body, name, sizeof name);
    if (body->has_error || !cluster->self || ms__has_sent_leave(cluster)) return;
    for (size_t i = 0; i < view->count; i++) {
        const ms__member *member = view->members[i];
        bool same_address = !strcmp(member->address, connection->advertised);
        if (member->uid == connection->uid || (!same_address && strcmp(member->name, name) != 0))
            continue;
        /* The member may be the joiner's previous incarnation, unless it has answered a ping sent
         * after the joiner started. The pong's arrival time is no evidence, as this node may have
         * been paused. */
        int64_t pinged_at = member->received_grant_end - cluster->timing.lease;
        int64_t silence = member == cluster->self ? 0 : cluster->now - pinged_at;
        if (join_duration - silence > 2 * cluster->timing.heartbeat &&
            member->status != MS__LEAVING) {
            snprintf(reason, sizeof reason,
                     "the %s is taken by %.64s at %.64s; this node needs a different one",
                     same_address ? "address" : "name", member->name, member->address);
            ms__connection_reject(connection, reason);
        }
        return;
    }
    if (view->count == MS_MAX_MEMBERS) {
        ms__connection_reject(connection, "the cluster has reached its limit of members");
        return;
    }
    if (ms__member_merge(view, body)) ms__apply_view(cluster);
    ms__view_send(connection);
}
