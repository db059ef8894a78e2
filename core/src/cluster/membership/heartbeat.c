/* Pings and pongs. A ping reports the sender's state. A pong proves that the link works in both
 * directions, and may contain a *grant*: a commitment not to vote for the removal of the ping's
 * sender for `timing.grant`. That sender counts the shorter `timing.lease` from when it sent the
 * ping, so its lease ends before any vote can be cast. */
#include "cluster/membership/heartbeat.h"
#include "cluster/membership/gossip.h"
#include "cluster/membership/node_summary.h"
#include "cluster/node.h"
#include "cluster/transport/connection.h"
#include "cluster/transport/endpoint.h"
#include "cluster/transport/peer.h"

typedef enum { NOT_A_MEMBER, NOT_GRANTED, GRANTED, REMOVED } ping_result;

static void write_members(ms_writer *writer, const ms__view *view, bool only_quarantined) {
    uint64_t uids[MS_MAX_MEMBERS];
    size_t count = 0;
    for (size_t i = 0; i < view->count; i++) {
        const ms__member *member = view->members[i];
        if (only_quarantined ? member->is_quarantined : ms__is_unreachable(member))
            uids[count++] = member->uid;
    }
    ms__write_number(writer, count);
    for (size_t i = 0; i < count; i++) ms__write_number(writer, uids[i]);
}

static void write_report(ms_writer *writer, const ms__cluster *cluster) {
    bool has_all_grants = ms__has_recorded_joiners(cluster), are_grants_expired = true;
    for (size_t i = 0; i < cluster->view.count; i++) {
        const ms__member *member = cluster->view.members[i];
        if (member == cluster->self) continue;
        has_all_grants &= !ms__is_unreachable(member) && member->received_grant_end > cluster->now;
        are_grants_expired &= !member->is_quarantined || member->sent_grant_end <= cluster->now;
    }
    ms__node_summary_write(writer, cluster);
    ms__write_number(writer, cluster->view.digest);
    ms__write_number(writer, has_all_grants);
    ms__write_number(writer, are_grants_expired);
    write_members(writer, &cluster->view, false);
    write_members(writer, &cluster->view, true);
}

static void send_ping_with_report(ms__connection *connection, const ms_writer *report) {
    ms_writer writer;
    ms__frame_begin(connection->cluster, &writer, MS__PING);
    ms__write_number(&writer, (uint64_t)connection->cluster->now);
    ms_write_encoded(&writer, report->base, ms_writer_offset(report));
    ms__frame_send(connection, &writer);
}

void ms__send_ping(ms__cluster *cluster, ms__connection *connection) {
    ms_writer report;
    ms_writer_init(&report, cluster->domain);
    write_report(&report, cluster);
    send_ping_with_report(connection, &report);
    ms_writer_discard(&report);
}

void ms__heartbeats_send(ms__cluster *cluster) {
    ms_writer report;
    ms_writer_init(&report, cluster->domain);
    write_report(&report, cluster);
    uint64_t hash = ms__hash(report.base, ms_writer_offset(&report));
    int64_t interval = cluster->view.id ? cluster->timing.heartbeat : cluster->timing.tick;
    ms__entry *cursor = nullptr;
    for (ms__endpoint *endpoint; (endpoint = ms__endpoint_get_next(cluster, &cursor));) {
        if (!endpoint->connection || !endpoint->connection->is_handshake_done || endpoint->is_self)
            continue;
        bool is_due = cluster->now + cluster->timing.tick / 2 >= endpoint->ping_at;
        if (!is_due && !endpoint->needs_ping && hash == cluster->membership.sent_report_hash)
            continue;
        endpoint->needs_ping = false;
        endpoint->ping_at = cluster->now + interval;
        send_ping_with_report(endpoint->connection, &report);
    }
    cluster->membership.sent_report_hash = hash;
    ms_writer_discard(&report);
}

static void store_report(ms__cluster *cluster, ms__member *member, ms__parser *body) {
    ms__heartbeat_report *report = &member->report;
    uint64_t digest = ms__parse_number(body);
    bool has_all_grants = ms__parse_number(body), are_grants_expired = ms__parse_number(body);
    size_t quarantined_count = report->quarantined.count, suspect_count = report->suspects.count;
    ms__uid_list_parse(&report->suspects, body);
    if (suspect_count != report->suspects.count)
        cluster->membership.suspicions_changed_at = cluster->now;
    ms__uid_list_parse(&report->quarantined, body);
    if (digest != report->digest || has_all_grants != report->has_all_grants ||
        are_grants_expired != report->are_grants_expired ||
        quarantined_count != report->quarantined.count) {
        ms__cluster_request_tick(cluster);
    }
    *report = (ms__heartbeat_report){cluster->now,       digest,           has_all_grants,
                                     are_grants_expired, report->suspects, report->quarantined};
    bool suspects_self = ms__uid_list_contains(&report->suspects, cluster->uid);
    if (!suspects_self || !member->suspects_self_since)
        member->suspects_self_since = suspects_self ? cluster->now : 0;
    /* The member has only now learnt of this node, so earlier pings returned no grant. */
    if (!member->received_grant_end && member->endpoint && !member->endpoint->needs_ping) {
        member->endpoint->needs_ping = true;
        ms__cluster_request_tick(cluster);
    }
}

static ping_result handle_member_ping(ms__cluster *cluster, const ms__connection *connection,
                                      ms__parser *body) {
    ms__member *member = ms__view_find(&cluster->view, connection->uid);
    if (!member || member->is_quarantined || member == cluster->self) return NOT_A_MEMBER;
    store_report(cluster, member, body);
    if (member->is_suspected) return NOT_GRANTED;
    MS_ASSERT(cluster->timing.lease < cluster->timing.grant);
    member->sent_grant_end = cluster->now + cluster->timing.grant;
    return GRANTED;
}

static ping_result handle_observer_ping(ms__cluster *cluster, ms__connection *connection,
                                        ms__parser *body) {
    ms__peer *peer = ms__peer_register(cluster, connection->uid);
    if (!peer) return REMOVED;
    peer->is_observer = true;
    peer->last_received_at = cluster->now;
    if (ms__parse_number(body) != cluster->view.digest) ms__view_send(connection);
    return NOT_GRANTED;
}

void ms__ping_received(ms__connection *connection, ms__parser *body) {
    ms__cluster *cluster = connection->cluster;
    uint64_t sent_at = ms__parse_number(body);
    ms__node_summary summary = ms__node_summary_parse(body);
    if (body->has_error) return;
    ping_result result = NOT_A_MEMBER;
    if (ms__view_has_tombstone(&cluster->view, connection->uid)) {
        result = REMOVED;
    } else if (connection->is_from_observer) {
        if (cluster->self) result = handle_observer_ping(cluster, connection, body);
    } else if (summary.cluster_id && summary.cluster_id == cluster->view.id) {
        result = handle_member_ping(cluster, connection, body);
    }
    if (result != REMOVED && !connection->is_from_observer)
        ms__node_summary_received(cluster, connection, &summary);
    ms_writer writer;
    ms__frame_begin(cluster, &writer, MS__PONG);
    ms__write_number(&writer, sent_at);
    ms__write_number(&writer, result);
    ms__write_number(&writer, (uint64_t)cluster->timing.lease);
    ms__node_summary_write(&writer, cluster);
    ms__frame_send(connection, &writer);
}

void ms__pong_received(ms__connection *connection, ms__parser *body) {
    ms__cluster *cluster = connection->cluster;
    ms__endpoint *endpoint = connection->endpoint;
    int64_t sent_at = (int64_t)ms__parse_count(body, (size_t)cluster->now);
    ping_result result = (ping_result)ms__parse_count(body, REMOVED);
    /* The other node's failure timeout may be shorter than this node's. */
    int64_t lease = ms__min((int64_t)ms__parse_count(body, INT64_MAX), cluster->timing.lease);
    ms__node_summary summary = ms__node_summary_parse(body);
    body->has_error |= !endpoint;
    if (!endpoint || body->has_error) return;
    bool has_changed = endpoint->dial_result != MS__ANSWERING ||
                       summary.cluster_id != endpoint->summary.cluster_id ||
                       summary.voted_for != endpoint->summary.voted_for ||
                       summary.has_silent_member != endpoint->summary.has_silent_member;
    if (has_changed) ms__cluster_request_tick(cluster);
    endpoint->dial_result = MS__ANSWERING;
    endpoint->summary = summary;
    endpoint->last_received_at = cluster->now;
    if (result == REMOVED) {
        ms__cluster_down(cluster, "the others have removed this node");
        return;
    }
    ms__node_summary_received(cluster, connection, &summary);
    ms__member *member = ms__view_find(&cluster->view, connection->uid);
    if (!member || member->is_quarantined || result == NOT_A_MEMBER) return;
    if (member->is_suspected || (result == GRANTED && member->received_grant_end < cluster->now))
        ms__cluster_request_tick(cluster);
    if (result == GRANTED)
        member->received_grant_end = ms__max(member->received_grant_end, sent_at + lease);
    MS_ASSERT(member->received_grant_end <= cluster->now + cluster->timing.lease);
    member->round_trip = cluster->now - sent_at;
    ms__detector_record_heartbeat(&member->detector, cluster->now);
}
