/* Disseminates the view. Heartbeats carry its digest, and a node sends the whole view to a few of
 * the members whose digest differs. */
#include "cluster/membership/gossip.h"
#include "cluster/membership/events.h"
#include "cluster/node.h"
#include "cluster/sharding/handover.h"
#include "cluster/transport/connection.h"
#include "cluster/transport/endpoint.h"
#include "cluster/transport/peer.h"

enum { FAN_OUT = 3 };

void ms__view_send(ms__connection *connection) {
    ms__cluster *cluster = connection->cluster;
    ms_writer writer;
    ms__frame_begin(cluster, &writer, MS__VIEW);
    ms__view_write(&writer, &cluster->view, cluster->now);
    ms__frame_send(connection, &writer);
}

void ms__send_gossip(ms__cluster *cluster) {
    const ms__view *view = &cluster->view;
    ms__member *outdated[MS_MAX_MEMBERS];
    size_t count = 0;
    for (size_t i = 0; i < view->count; i++) {
        ms__member *member = view->members[i];
        const ms__connection *connection =
            member->endpoint ? member->endpoint->connection : nullptr;
        if (connection && connection->uid == member->uid && !member->is_quarantined &&
            member->report.digest != view->digest && member->sent_digest != view->digest) {
            outdated[count++] = member;
        }
    }
    for (int sent_count = 0; count && sent_count < FAN_OUT; sent_count++) {
        size_t index = ms_random(cluster->domain) % count;
        outdated[index]->sent_digest = view->digest;
        ms__view_send(outdated[index]->endpoint->connection);
        outdated[index] = outdated[--count];
    }
    if (count) ms__cluster_request_tick(cluster);
}

void ms__apply_view(ms__cluster *cluster) {
    ms__view_reindex(&cluster->view);
    for (size_t i = 0; i < cluster->view.count; i++) {
        ms__member *member = cluster->view.members[i];
        if (member == cluster->self || member->endpoint) continue;
        ms__detector_start(&member->detector, cluster->now, cluster->timing.heartbeat,
                           cluster->timing.acceptable_pause);
        member->endpoint = ms__endpoint_get(cluster, member->address);
        member->endpoint->needs_ping = true;
        member->endpoint->dial_at = 0;
        member->peer = ms__peer_register(cluster, member->uid);
        if (member->peer) ms__peer_set_name(member->peer, member->name, member->address);
    }
    cluster->events.has_changes = true;
    ms__cluster_request_tick(cluster);
}

void ms__remove_member(ms__cluster *cluster, ms__member *member) {
    MS_ASSERT(ms__view_find(&cluster->view, member->uid) == member);
    ms__view_remove(&cluster->view, member);
    if (member == cluster->self) cluster->self = nullptr;
    if (member->peer) ms__peer_remove(cluster, member->peer);
    ms__publish_member_removal(cluster, member);
    ms__member_free(member);
    cluster->events.has_changes = true;
    ms__cluster_request_tick(cluster);
}

void ms__request_member_removal(ms__cluster *cluster, uint64_t uid) {
    if (uid == cluster->uid) {
        ms__cluster_down(cluster, "the others have removed this node");
        return;
    }
    if (!cluster->view.id) return;
    ms__view_add_tombstone(&cluster->view, uid, cluster->now);
    ms__member *member = ms__view_find(&cluster->view, uid);
    if (!member) return;
    ms__cluster_log(cluster,
                    member->status == MS__LEAVING || cluster->config.is_observer ? MS_LOG_DEBUG
                                                                                 : MS_LOG_INFO,
                    "%s (%s) was removed", member->name, member->address);
    ms__remove_member(cluster, member);
}

/* The first view that contains this node makes it a member. Returns false for any other view. */
static bool enter_cluster(ms__cluster *cluster, uint64_t id, int64_t created_at) {
    ms__view *view = &cluster->view;
    cluster->self = ms__view_find(view, cluster->uid);
    if (!cluster->self && !(cluster->config.is_observer && view->count)) {
        while (view->count) ms__remove_member(cluster, view->members[0]);
        return false;
    }
    view->id = id;
    view->created_at = created_at;
    cluster->discovery.voted_for = 0;
    ms__fencing_enter_cluster(cluster);
    ms__handover_announce_services(cluster);
    return true;
}

void ms__view_received(ms__connection *connection, ms__parser *body) {
    ms__cluster *cluster = connection->cluster;
    ms__view *view = &cluster->view;
    uint64_t id = ms__parse_number(body);
    int64_t created_at = (int64_t)ms__parse_number(body);
    if (!id || ms__has_sent_leave(cluster) || connection->is_from_observer) return;
    if (view->id && (id != view->id || ms__view_has_tombstone(view, connection->uid))) return;
    bool has_changed = false;
    for (size_t count = ms__parse_count(body, MS_MAX_MEMBERS); count; count--) {
        has_changed |= ms__member_merge(view, body) != nullptr;
    }
    if (!view->id && !enter_cluster(cluster, id, created_at)) return;
    if (has_changed) ms__apply_view(cluster);
    while (view->id && !body->has_error && body->reader.at < body->reader.end) {
        uint64_t uid = ms__parse_number(body);
        if (!body->has_error) ms__request_member_removal(cluster, uid);
    }
}
