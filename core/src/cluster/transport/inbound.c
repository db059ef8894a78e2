/* Delivers the messages that a peer sends. They are always read; congestion.h describes the
 * backpressure. */
#include "cluster/transport/inbound.h"
#include "cluster/pubsub.h"
#include "cluster/sharding/handover.h"
#include "cluster/transport/congestion.h"
#include "cluster/transport/connection.h"
#include "cluster/transport/frame.h"
#include "cluster/transport/remote_monitors.h"
#include "message/reader.h"
#include "routing/entity_ask.h"
#include "runtime/actor/send.h"
#include "runtime/observe/event_stream.h"

enum { ACK_INTERVAL_BYTES = 256 * 1024, PATH_BYTES = 4096 };

MS_INLINE bool ms__read_header(ms_reader frame, ms__data_header *header) {
    unsigned kind = frame.at[offsetof(ms__data_header, kind)];
    if ((size_t)(frame.end - frame.at) < ms__get_header_size(kind)) return false;
    *header = (ms__data_header){};
    if (kind == MS__TELL) {
        memcpy(header, frame.at, ms__get_header_size(MS__TELL));
    } else {
        memcpy(header, frame.at, sizeof *header);
    }
    return header->to < MS__ID_LIMIT && header->status <= 0;
}

MS_INLINE ms_msg *ms__frame_to_message(ms__cluster *cluster, ms_reader frame,
                                       const ms__data_header *header) {
    ms_domain *domain = cluster->domain;
    uint64_t mask = MS_LOAD_RELAXED(cluster->mask);
    frame.at += ms__get_header_size(header->kind);
    size_t size = (size_t)(frame.end - frame.at);
    ms_msg *msg = header->kind > MS__ASK ? ms__msg_new_or_abort(&domain->pool, size)
                                         : ms__msg_new(&domain->pool, size);
    if (!msg) return nullptr;
    memcpy(msg->data, frame.at, size);
    if (!ms__translate_refs(msg->data, size, mask, nullptr, nullptr)) {
        ms__msg_free(&domain->pool, msg);
        return nullptr;
    }
    msg->kind = header->kind;
    msg->flags = header->flags & (MS__NOTIFICATION | MS__OWNER_RESOLVED);
    msg->status = header->status;
    msg->to = header->to;
    msg->from = header->from ? ms_resolve(domain, header->from_node ^ mask, header->from) : 0;
    msg->token = header->token;
    return msg;
}

static MS_NOINLINE void handle_node_service_request(ms_domain *domain, ms_msg *msg) {
    ms_system *system = domain->system;
    ms_reader values = ms_msg_reader(msg);
    ms_writer reply;
    ms_writer_init(&reply, domain);
    const char *text;
    size_t size;
    ms_id id = 0;
    if (ms_read_tag(&values, "lookup") && ms__read_string(values, &text, &size)) {
        if ((id = ms_lookup(system, system->user, text, size))) ms_write_ref(&reply, id);
    } else if (ms_read_tag(&values, "path")) {
        ms_read_actor(domain, &values, &id);
    }
    if (id && !ms__is_remote(id)) {
        char path[PATH_BYTES];
        ms_path(system, id, path, sizeof path);
        ms_write_text(&reply, path);
    }
    ms_reply_later(domain, (ms_reply_to){msg->from, msg->token}, MS_OK, ms_writer_finish(&reply));
    ms__msg_free(&domain->pool, msg);
}

static MS_NOINLINE void handle_send_status(ms__cluster *cluster, ms__peer *peer, ms_reader frame,
                                           const ms__data_header *header, int status) {
    ms_domain *domain = cluster->domain;
    /* A rejected ask has received an error reply. A tell becomes a dead letter. */
    if (status < 0) {
        ms_msg *copy =
            header->kind == MS__TELL ? ms__frame_to_message(cluster, frame, header) : nullptr;
        if (copy)
            ms__report_dead_letter(domain, header->to, copy,
                                   status == MS_ECLOSED ? MS_EDEAD : MS_EFULL);
        return;
    }
    frame.at += ms__get_header_size(header->kind);
    ms__congestion_report(cluster, peer,
                          ms__make_flow_key(header->to, ms__get_flow(header->flags, frame)));
}

static MS_NOINLINE void handle_signal(ms__cluster *cluster, ms__peer *peer, ms_msg *signal) {
    if (signal->kind == MS__WAIT_PROBE && signal->to == MS__NODE_SERVICE) {
        ms__entity_ask_handle_probe(cluster->domain, nullptr, signal);
        return;
    }
    bool is_monitor_signal =
        signal->kind == MS__WATCH || signal->kind == MS__UNWATCH || signal->kind == MS__TERMINATED;
    if (is_monitor_signal && signal->from >> MS__ID_BITS != peer->number) {
        /* It responds to a watch of an id that identifies no actor on that node. */
        ms__msg_free(&cluster->domain->pool, signal);
        return;
    }
    if (is_monitor_signal) {
        uv_mutex_lock(&peer->lock);
        ms__remote_monitors_record(peer, signal);
        uv_mutex_unlock(&peer->lock);
    }
    if (signal->kind == MS__TERMINATED)
        ms__remote_monitors_child_ended(cluster, peer, signal->from);
    ms__deliver(cluster->domain, signal->to, signal);
}

static bool is_valid_remote_kind(const ms__data_header *header) {
    const unsigned kinds = 1 << MS__TELL | 1 << MS__ASK | 1 << MS__REPLY | 1 << MS__TERMINATED |
                           1 << MS__STOP | 1 << MS__KILL | 1 << MS__WATCH | 1 << MS__UNWATCH |
                           1 << MS__COMMAND | 1 << MS__ESCALATE | 1 << MS__RETARGET |
                           1 << MS__PROGRESS_MARKER | 1 << MS__WAIT_PROBE;
    return header->kind < MS__NODE_LOST && kinds >> header->kind & 1 &&
           (header->kind != MS__STOP || header->token <= INT64_MAX);
}

static MS_INLINE bool handle_frame(ms__cluster *cluster, ms__peer *peer, ms_reader frame) {
    ms__data_header header;
    if (!ms__read_header(frame, &header)) return false;
    if (MS_UNLIKELY(header.kind >= MS__KEY_FRAME)) {
        const ms_code_cache *code_cache = &cluster->config.code_cache;
        if (header.kind != MS__KEY_FRAME)
            ms__marker_received(cluster, peer, &header,
                                (ms_reader){frame.at + sizeof header, frame.end});
        if (header.kind == MS__KEY_FRAME && code_cache->keep) {
            code_cache->keep(code_cache->context, header.token, frame.at + sizeof header,
                             header.size - sizeof header);
        }
        return true;
    }
    ms_msg *msg =
        is_valid_remote_kind(&header) ? ms__frame_to_message(cluster, frame, &header) : nullptr;
    if (!msg) return false;
    peer->received_count++;
    if (header.kind == MS__REPLY) {
        ms__deliver(cluster->domain, header.to, msg);
    } else if (MS_UNLIKELY(header.kind > MS__ASK)) {
        handle_signal(cluster, peer, msg);
    } else if (MS_UNLIKELY(header.to == MS__NODE_SERVICE)) {
        handle_node_service_request(cluster->domain, msg);
    } else {
        ms_domain *domain = cluster->domain;
        /* A tell has succeeded at its sender, unless its status says otherwise. */
        domain->forces_delivery =
            header.status == (header.kind == MS__TELL ? MS_OK : MS__IS_ACCEPTED_ASK);
        domain->overflow.target = 0;
        int status = header.to == MS_LOAD_RELAXED(cluster->system->pubsub.relay)
                         ? ms__relay_submit(domain, msg)
                         : ms__submit(domain, header.to, msg, header.flags & MS__DIRECT);
        domain->forces_delivery = false;
        if (MS_UNLIKELY(status != MS_OK || domain->overflow.target))
            handle_send_status(cluster, peer, frame, &header, status);
    }
    return true;
}

static void send_ack(ms__cluster *cluster, ms__peer *peer) {
    ms_writer writer;
    ms__frame_begin(cluster, &writer, MS__ACK);
    ms__write_number(&writer, peer->last_sent_ack = peer->received);
    ms__frame_send(peer->inbound, &writer);
}

void ms__inbound_received(ms__cluster *cluster, ms__peer *peer, ms_reader input) {
    peer->received += (uint64_t)(input.end - input.at);
    ms_reader frame;
    int status;
    while ((status = ms__read_frame(&peer->partial_frame, &input, INT32_MAX, &frame)) == MS_OK) {
        if (MS_LIKELY(handle_frame(cluster, peer, frame))) continue;
        MS_ADD_SINGLE_WRITER(cluster->domain->dead_letter_count, 1);
        ms__cluster_log(cluster, MS_LOG_ERROR,
                        "a message from %s is malformed, or too large for the memory left",
                        peer->name);
    }
    if (status < 0) {
        /* The frame boundary is lost, so the stream can no longer guarantee delivery and order. */
        ms__cluster_down(cluster, status == MS_ENOMEM ? "it has no memory for a message"
                                                      : "a peer sent a malformed frame");
    } else if (peer->received - peer->last_sent_ack >= ACK_INTERVAL_BYTES) {
        send_ack(cluster, peer);
    }
}

void ms__inbound_send_feedback(ms__cluster *cluster, ms__peer *peer) {
    if (!peer->inbound || !peer->inbound->is_handshake_done) return;
    if (peer->received > peer->last_sent_ack) send_ack(cluster, peer);
    ms__congestion_refresh(peer);
}
