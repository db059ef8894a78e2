/* Sends messages to a peer. Senders append frames to the peer's stream, the loop transmits up to a
 * window of it, and the bytes are kept until they are acknowledged. */
#include "cluster/transport/outbound.h"
#include "cluster/transport/congestion.h"
#include "cluster/transport/connection.h"
#include "cluster/transport/fault_injection.h"
#include "cluster/transport/frame.h"
#include "cluster/transport/inbound.h"
#include "cluster/transport/peer.h"
#include "cluster/transport/remote_monitors.h"
#include "runtime/domain.h"
#include "runtime/event_loop.h"
#include "runtime/observe/event_stream.h"

enum {
    CHUNK_BYTES = 64 * 1024,
    FLUSH_INTERVAL_BYTES = 32 * 1024,
    WINDOW_BYTES = 4 << 20,
    UNREACHABLE_WINDOW_BYTES = 16 << 20
};
constexpr int64_t MAX_RECEIVER_WAIT = MS_SECOND;
constexpr int64_t MAX_LINK_STALL = 10 * MS_SECOND;

static uint64_t get_backlog(const ms__peer *peer) {
    uint64_t acknowledged = MS_LOAD_RELAXED(peer->acknowledged),
             written = MS_LOAD_RELAXED(peer->written);
    return written > acknowledged ? written - acknowledged : 0;
}

static MS_NOINLINE ms__send_chunk *add_chunk(ms__peer *peer, size_t size, bool must_succeed) {
    size_t capacity = size > CHUNK_BYTES ? size : CHUNK_BYTES;
    ms__send_chunk *chunk = must_succeed ? ms__realloc_or_abort(nullptr, sizeof *chunk + capacity)
                                         : malloc(sizeof *chunk + capacity);
    if (!chunk) return nullptr;
    *chunk = (ms__send_chunk){.offset = MS_LOAD_RELAXED(peer->written), .capacity = capacity};
    *(peer->oldest ? &peer->newest->next : &peer->oldest) = chunk;
    return peer->newest = chunk;
}

/* The caller of this and the next three functions holds the peer's lock. A frame never spans
 * chunks. */
static MS_INLINE bool append_frame(ms__peer *peer, ms__data_header header, const void *body,
                                   size_t size) {
    size_t header_size = ms__get_header_size(header.kind);
    header.size = (uint32_t)(header_size + size);
    ms__send_chunk *chunk = peer->oldest ? peer->newest : nullptr;
    if (MS_UNLIKELY(!chunk || chunk->capacity - chunk->size < header.size) &&
        !(chunk = add_chunk(peer, header.size, header.kind > MS__ASK))) {
        return false;
    }
    if (header.kind == MS__TELL) {
        memcpy(chunk->frames + chunk->size, &header, ms__get_header_size(MS__TELL));
    } else {
        memcpy(chunk->frames + chunk->size, &header, sizeof header);
    }
    memcpy(chunk->frames + chunk->size + header_size, body, size);
    chunk->size += header.size;
    MS_ADD_SINGLE_WRITER(peer->written, header.size);
    return true;
}

typedef struct {
    ms__cluster *cluster;
    ms__peer *peer;
} key_destination;

static void send_code(void *context, uint64_t key) {
    const key_destination *to = context;
    const ms_code_cache *code_cache = &to->cluster->config.code_cache;
    size_t size = 0;
    if (!code_cache->find || ms__map_find(&to->peer->sent_code_keys, &key, sizeof key)) return;
    const void *data = code_cache->find(code_cache->context, key, &size);
    if (data && append_frame(to->peer, (ms__data_header){.kind = MS__KEY_FRAME, .token = key}, data,
                             size)) {
        ms__map_put(&to->peer->sent_code_keys, &key, sizeof key);
    }
}

static MS_INLINE bool append_message(ms__cluster *cluster, ms__peer *peer, ms_msg *msg) {
    uint64_t mask = MS_LOAD_RELAXED(cluster->mask);
    ms__data_header header = {.kind = msg->kind,
                              .flags =
                                  msg->flags & (MS__NOTIFICATION | MS__OWNER_RESOLVED | MS__DIRECT),
                              .status = msg->status,
                              .to = ms_id_on_node(msg->to)};
    if (msg->kind != MS__TELL) {
        header.from_node = ms_id_node(cluster->system, msg->from) ^ mask;
        header.from = ms_id_on_node(msg->from);
        header.token = msg->token;
        ms__remote_monitors_record(peer, msg);
    }
    ms__translate_refs(msg->data, msg->size, mask, send_code, &(key_destination){cluster, peer});
    peer->sent_count++;
    return append_frame(peer, header, msg->data, msg->size);
}

/* Returns true if the loop must be woken. */
static MS_INLINE bool mark_dirty(ms__cluster *cluster, ms__peer *peer) {
    if (MS_LIKELY(peer->is_dirty)) return false;
    peer->is_dirty = true;
    peer->next_dirty = MS_LOAD_RELAXED(cluster->peers.first_dirty);
    /* The loop takes the whole stack at once, so a reused address is harmless. */
    while (!atomic_compare_exchange_weak(&cluster->peers.first_dirty, &peer->next_dirty, peer))
        continue;
    return true;
}

static bool is_link_full(const ms_system *system, const ms__peer *peer) {
    return get_backlog(peer) > WINDOW_BYTES + system->config.max_mailbox_bytes;
}

/* Returns MS_OK or MS_SLOW if the message is to be appended, and otherwise the error. */
static MS_NOINLINE int check_slow_path(ms_domain *domain, ms__peer *peer, ms_msg *msg) {
    ms__peer_state state = MS_LOAD_RELAXED(peer->state);
    if (state == MS__REMOVED) return MS_EUNREACHABLE;
    if (msg->kind > MS__ASK) return MS_OK;
    if (state == MS__UNREACHABLE && msg->kind == MS__ASK) return MS_EUNREACHABLE;
    uint32_t flow = ms__get_flow(msg->flags, ms_msg_reader(msg));
    ms__congestion congestion = ms__congestion_find(peer, msg->to, flow);
    /* The receiving node rejects an ask itself, from more recent information. */
    bool is_tell = msg->kind == MS__TELL;
    if (is_link_full(domain->system, peer) || (is_tell && congestion == MS__RECEIVER_FULL))
        return ms__handle_overflow(domain, msg->to, flow);
    if (is_tell && congestion == MS__SUBSCRIBER_FULL) {
        msg->status = MS_EFULL;
        append_message(ms__get_cluster(domain->system), peer, msg);
        return MS_EFULL;
    }
    uint64_t window = state == MS__UNREACHABLE ? UNREACHABLE_WINDOW_BYTES : WINDOW_BYTES;
    if (get_backlog(peer) + msg->size <= window && (!congestion || state == MS__UNREACHABLE))
        return MS_OK;
    domain->backpressure.target = msg->to;
    domain->backpressure.flow = flow;
    domain->backpressure.must_wait = false;
    return MS_SLOW;
}

static MS_INLINE int send_message(ms_domain *domain, ms_id to, ms_msg *msg, bool may_reject) {
    ms__cluster *cluster = ms__get_cluster(domain->system);
    ms__peer *peer = ms__get_peer(domain->system, to);
    msg->to = to;
    uv_mutex_lock(&peer->lock);
    uint64_t initial_offset = MS_LOAD_RELAXED(peer->written);
    bool is_fast_path = MS_LOAD_RELAXED(peer->state) == MS__REACHABLE &&
                        get_backlog(peer) + msg->size <= WINDOW_BYTES && !peer->congested.count;
    int status = MS_LIKELY(is_fast_path) ? MS_OK : check_slow_path(domain, peer, msg);
    if (status >= MS_OK && MS_UNLIKELY(!append_message(cluster, peer, msg))) status = MS_ENOMEM;
    bool must_wake = MS_LOAD_RELAXED(peer->written) != initial_offset && mark_dirty(cluster, peer);
    bool must_flush = (initial_offset ^ MS_LOAD_RELAXED(peer->written)) >= FLUSH_INTERVAL_BYTES;
    uv_mutex_unlock(&peer->lock);
    /* During a long burst, the peer handles the first messages while the rest are being sent. */
    if (MS_UNLIKELY(must_flush)) ms__loop_try_flush(domain->system);
    if (must_wake || must_flush) domain->system->platform->wake_loop(domain->system->platform);
    if (MS_LIKELY(status >= MS_OK)) {
        ms__msg_free(&domain->pool, msg);
    } else if (status == MS_EUNREACHABLE || !may_reject) {
        msg->flags &= MS__NOTIFICATION;
        /* The domain reports the dead letter later, when no lock is held. */
        ms__domain_post(domain, domain, msg);
        return MS_OK;
    }
    return status;
}

int ms__remote_try_submit(ms_domain *domain, ms_id to, ms_msg *msg) {
    if (MS_UNLIKELY(msg->size > MS_MAX_REMOTE_MESSAGE)) return MS_EOVERSIZE;
    if (msg->kind == MS__ASK) ms__remote_monitors_follow_ask(domain, to, msg);
    return send_message(domain, to, msg, true);
}

void ms__remote_deliver(ms_domain *domain, ms_id to, ms_msg *msg) {
    if (MS_UNLIKELY(msg->kind == MS__REPLY && msg->size > MS_MAX_REMOTE_MESSAGE)) {
        ms_reply_later(domain, (ms_reply_to){to, msg->token}, MS_EFULL,
                       ms_error_new(domain, MS_EFULL,
                                    "the reply is larger than the %d MB that may cross a link",
                                    MS_MAX_REMOTE_MESSAGE >> 20));
        ms__msg_free(&domain->pool, msg);
        return;
    }
    send_message(domain, to, msg, false);
}

static ms__congestion get_reported_congestion(ms__peer *peer, ms_id to, uint32_t flow) {
    uv_mutex_lock(&peer->lock);
    ms__congestion congestion = ms__congestion_find(peer, to, flow);
    uv_mutex_unlock(&peer->lock);
    return congestion;
}

/* A link drains, or its peer is removed, regardless of the actors, so waiting for it cannot
 * deadlock. A congested receiver may be waiting for the sender, so that wait is short. */
bool ms__remote_is_congested(ms_system *system, ms_id to, uint32_t flow, int64_t waited) {
    ms__peer *peer = ms__get_peer(system, to);
    int64_t stall_duration =
        ms__min(waited, ms__get_lease_time(system) - MS_LOAD_RELAXED(peer->progress_at));
    bool is_reachable = ms__is_reachable(system, to);
    uint64_t threshold = is_reachable ? WINDOW_BYTES / 2 : UNREACHABLE_WINDOW_BYTES;
    if (get_backlog(peer) > threshold && stall_duration < MAX_LINK_STALL) return true;
    return is_reachable && waited < MAX_RECEIVER_WAIT && get_reported_congestion(peer, to, flow);
}

ms__congestion ms__remote_get_congestion(ms_system *system, ms_id to, uint32_t flow) {
    ms__peer *peer = ms__get_peer(system, to);
    if (is_link_full(system, peer) || get_reported_congestion(peer, to, flow) >= MS__RECEIVER_FULL)
        return MS__RECEIVER_FULL;
    return ms__remote_is_congested(system, to, flow, 0) ? MS__RECEIVER_SLOW : MS__UNCONGESTED;
}

void ms__send_marker(ms__cluster *cluster, ms__peer *peer, uint8_t kind, ms_reader body) {
    uv_mutex_lock(&peer->lock);
    append_frame(peer,
                 (ms__data_header){.kind = kind,
                                   .from = cluster->handover.digest,
                                   .token = cluster->handover.epoch},
                 body.at ? body.at : &kind, body.at ? (size_t)(body.end - body.at) : 0);
    mark_dirty(cluster, peer);
    uv_mutex_unlock(&peer->lock);
}

static void dial_peer(ms__cluster *cluster, ms__peer *peer) {
    int64_t now = ms__get_lease_time(cluster->system);
    if (!*peer->address || now < peer->dial_at) return;
    peer->dial_at = now + cluster->timing.tick / 2;
    ms__connection_dial(cluster, peer->address, nullptr, peer, true);
}

void ms__outbound_transmit(ms__cluster *cluster, ms__peer *peer) {
    MS_ASSERT(MS_LOAD_RELAXED(peer->acknowledged) <= peer->transmitted);
    MS_ASSERT(peer->transmitted <= MS_LOAD_RELAXED(peer->written));
    if (!get_backlog(peer)) return;
    if (!peer->outbound) dial_peer(cluster, peer);
    uint64_t limit = MS_LOAD_RELAXED(peer->acknowledged) + WINDOW_BYTES;
    /* Only the loop frees chunks, and senders only add, so the bytes need no lock. */
    for (ms__send_chunk *chunk = nullptr;
         peer->outbound && peer->outbound->is_handshake_done && peer->transmitted < limit;) {
        uv_mutex_lock(&peer->lock);
        if (!chunk) chunk = peer->oldest;
        while (chunk && chunk->offset + chunk->size <= peer->transmitted) chunk = chunk->next;
        uint64_t end = chunk ? chunk->offset + chunk->size : 0;
        uv_mutex_unlock(&peer->lock);
        if (!chunk) return;
        if (end > limit) end = limit;
        const uint8_t *from = chunk->frames + (peer->transmitted - chunk->offset);
        size_t size = end - peer->transmitted;
        peer->transmitted = end;
        ms__connection_write(peer->outbound, from, size);
        if (end == MS_LOAD_RELAXED(peer->written)) return;
    }
}

void ms__cluster_flush(ms_system *system) {
    ms__cluster *cluster = ms__get_cluster(system);
    if (!cluster || !MS_LOAD_RELAXED(cluster->peers.first_dirty)) return;
    for (ms__peer *peer = atomic_exchange(&cluster->peers.first_dirty, nullptr), *next; peer;
         peer = next) {
        uv_mutex_lock(&peer->lock);
        next = peer->next_dirty;
        peer->is_dirty = false;
        uv_mutex_unlock(&peer->lock);
        ms__outbound_transmit(cluster, peer);
    }
}

bool ms__outbound_acknowledge(ms__cluster *cluster, ms__peer *peer, uint64_t offset) {
    if (offset < MS_LOAD_RELAXED(peer->acknowledged) || offset > peer->transmitted) return false;
    if (offset > MS_LOAD_RELAXED(peer->acknowledged))
        MS_STORE_RELAXED(peer->progress_at, cluster->now);
    MS_STORE_RELAXED(peer->acknowledged, offset);
    uv_mutex_lock(&peer->lock);
    for (ms__send_chunk *chunk; (chunk = peer->oldest) && chunk->offset + chunk->size <= offset;
         free(chunk)) {
        peer->oldest = chunk->next;
    }
    uv_mutex_unlock(&peer->lock);
    if (ms__is_leaving(cluster)) ms__cluster_request_tick(cluster);
    return true;
}

static void discard_chunk(ms__cluster *cluster, ms__peer *peer, const ms__send_chunk *chunk,
                          uint64_t acknowledged) {
    ms_reader frames = {chunk->frames, chunk->frames + chunk->size}, frame;
    while (frames.at < frames.end &&
           ms__read_frame(&(ms__buffer){}, &frames, UINT32_MAX, &frame) == MS_OK) {
        ms__data_header header;
        if (chunk->offset + (uint64_t)(frame.end - chunk->frames) <= acknowledged ||
            !ms__read_header(frame, &header) || header.kind > MS__ASK) {
            continue;
        }
        ms_msg *msg = ms__frame_to_message(cluster, frame, &header);
        if (msg)
            ms__report_dead_letter(cluster->domain, ms__make_remote_id(peer, header.to), msg,
                                   MS_EUNREACHABLE);
    }
}

void ms__outbound_discard(ms__cluster *cluster, ms__peer *peer) {
    uv_mutex_lock(&peer->lock);
    ms__send_chunk *chunk = peer->oldest;
    uint64_t acknowledged = MS_LOAD_RELAXED(peer->acknowledged);
    peer->oldest = nullptr;
    peer->transmitted = peer->sent_count = 0;
    MS_STORE_RELAXED(peer->written, 0);
    MS_STORE_RELAXED(peer->acknowledged, 0);
    ms__map_clear(&peer->sent_code_keys);
    ms__map_clear(&peer->congested);
    uv_mutex_unlock(&peer->lock);
    for (ms__send_chunk *next; chunk; chunk = next) {
        next = chunk->next;
        discard_chunk(cluster, peer, chunk, acknowledged);
        free(chunk);
    }
}
