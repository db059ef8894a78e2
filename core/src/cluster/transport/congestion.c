/* Sends and stores the congestion reports of data connections. */
#include "cluster/transport/congestion.h"
#include "cluster/transport/connection.h"
#include "cluster/transport/outbound.h"

constexpr int64_t REFRESH_INTERVAL = 2 * MS_MILLISECOND;

/* The value of an entry in `reported_congestion`. */
typedef struct {
    uint64_t receiver; /* Its id, with FULL_BIT if it was reported as full. */
    union {
        uint64_t progress; /* Of a local receiver. */
        uint64_t flow;     /* Within a remote receiver. */
    };
} sent_report;

/* The value of an entry in `congested`. */
typedef struct {
    ms__congestion congestion;
    ms_id cause;
} received_report;

constexpr uint64_t FULL_BIT = UINT64_C(1) << 63;
static_assert(MS__ID_BITS + MS__PEER_BITS < 64);

static ms_id get_receiver(const ms__entry *entry) {
    return MS__GET_VALUE(sent_report, entry)->receiver & ~FULL_BIT;
}

static ms__congestion get_reported(const ms__entry *entry) {
    if (!get_receiver(entry)) return MS__UNCONGESTED;
    return MS__GET_VALUE(sent_report, entry)->receiver & FULL_BIT ? MS__RECEIVER_FULL
                                                                  : MS__RECEIVER_SLOW;
}

/* The path lets the peer name the actor behind a router or a topic in its log. */
static void send_report(ms__peer *peer, ms__entry *entry, ms_id receiver,
                        ms__congestion congestion) {
    ms__cluster *cluster = peer->inbound->cluster;
    uint64_t key = ms__entry_get_id(entry);
    if (congestion == get_reported(entry)) return;
    bool is_full = congestion == MS__RECEIVER_FULL;
    MS__GET_VALUE(sent_report, entry)->receiver = receiver | (is_full ? FULL_BIT : 0);
    if (is_full && ms_id_on_node(key) == MS_LOAD_RELAXED(cluster->system->pubsub.relay))
        congestion = MS__SUBSCRIBER_FULL;
    char path[MS__PATH_BYTES] = "";
    ms_id cause = ms__is_remote(receiver) ? ms_id_on_node(key) : receiver;
    if (congestion) ms_path(cluster->system, cause, path, sizeof path);
    ms_writer writer;
    ms__frame_begin(cluster, &writer, MS__CONGESTION);
    ms__write_number(&writer, key);
    ms__write_number(&writer, congestion);
    ms__write_number(&writer, cause);
    ms_write_text(&writer, path);
    ms__frame_send(peer->inbound, &writer);
}

void ms__congestion_report(ms__cluster *cluster, ms__peer *peer, uint64_t key) {
    const ms_domain *domain = cluster->domain;
    ms__entry *entry = ms__map_put_or_abort(&peer->reported_congestion, &key, sizeof key);
    ms__congestion congestion = domain->overflow.target ? MS__RECEIVER_FULL : MS__RECEIVER_SLOW;
    if (get_reported(entry) >= congestion) return;
    ms_id receiver =
        domain->overflow.target ? domain->overflow.target : domain->backpressure.target;
    uint32_t flow = domain->overflow.target ? domain->overflow.flow : domain->backpressure.flow;
    MS_ASSERT(receiver);
    MS__GET_VALUE(sent_report, entry)->flow = ms__is_remote(receiver) ? flow : 0;
    send_report(peer, entry, receiver, congestion);
    ms__cluster_schedule_tick(cluster, cluster->now + REFRESH_INTERVAL);
}

static bool refresh_entry(ms__entry *entry, void *context) {
    ms__peer *peer = context;
    ms_system *system = peer->inbound->cluster->system;
    ms_id receiver = get_receiver(entry);
    ms__congestion congestion =
        ms__is_remote(receiver)
            ? ms__remote_get_congestion(system, receiver,
                                        (uint32_t)MS__GET_VALUE(sent_report, entry)->flow)
            : ms__get_congestion(system, receiver, &MS__GET_VALUE(sent_report, entry)->progress);
    send_report(peer, entry, receiver, congestion);
    return congestion == MS__UNCONGESTED;
}

void ms__congestion_refresh(ms__peer *peer) {
    ms__cluster *cluster = peer->inbound->cluster;
    if (!peer->reported_congestion.count) return;
    ms__map_remove_if(&peer->reported_congestion, refresh_entry, peer);
    if (peer->reported_congestion.count)
        ms__cluster_schedule_tick(cluster, cluster->now + REFRESH_INTERVAL);
}

void ms__congestion_received(ms__cluster *cluster, ms__peer *peer, ms__parser *body) {
    uint64_t key = ms__parse_number(body);
    ms__congestion congestion = (ms__congestion)ms__parse_count(body, MS__SUBSCRIBER_FULL);
    ms_id cause = ms__make_remote_id(peer, ms__parse_count(body, MS__ID_LIMIT - 1));
    ms_reader path = ms__parse_bytes(body);
    if (body->has_error) return;
    if (path.at < path.end)
        ms_remember_path(cluster->domain, cause, (const char *)path.at,
                         (size_t)(path.end - path.at));
    uv_mutex_lock(&peer->lock);
    if (congestion) {
        ms__entry *entry = ms__map_put_or_abort(&peer->congested, &key, sizeof key);
        MS__GET_VALUE(received_report, entry)->congestion = congestion;
        MS__GET_VALUE(received_report, entry)->cause = cause;
    } else {
        ms__map_remove(&peer->congested, &key, sizeof key);
    }
    uv_mutex_unlock(&peer->lock);
}

static const ms__entry *find_entry(const ms__peer *peer, ms_id id, uint32_t flow) {
    return ms__map_find(&peer->congested, &(uint64_t){ms__make_flow_key(id, flow)},
                        sizeof(uint64_t));
}

ms__congestion ms__congestion_find(const ms__peer *peer, ms_id id, uint32_t flow) {
    const ms__entry *entry = find_entry(peer, id, flow);
    return entry ? MS__GET_VALUE(received_report, entry)->congestion : MS__UNCONGESTED;
}

ms_id ms__remote_get_congestion_cause(ms_system *system, ms_id to, uint32_t flow) {
    ms__peer *peer = ms__get_peer(system, to);
    uv_mutex_lock(&peer->lock);
    const ms__entry *entry = find_entry(peer, to, flow);
    ms_id cause = entry ? MS__GET_VALUE(received_report, entry)->cause : 0;
    uv_mutex_unlock(&peer->lock);
    return cause;
}
