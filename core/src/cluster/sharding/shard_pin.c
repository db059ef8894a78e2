/* Sends and handles the PIN, PINNED and UNPIN markers. */
#include "cluster/sharding/shard_pin.h"

#include "cluster/sharding/shard_region.h"
#include "cluster/transport/outbound.h"
#include "cluster/transport/peer.h"
#include "routing/router.h"
#include "runtime/actor/drain.h"

/* The body of each marker. The routers are ids on their own nodes. */
typedef struct {
    ms_id sender_router, owner_router;
    uint64_t shard_index;
    uint64_t sender_epoch; /* Identifies the sender's hand-over, since a digest can recur. */
} shard_pin;

static void send_marker(ms__cluster *cluster, ms__peer *peer, uint8_t kind, shard_pin pin) {
    ms_writer writer;
    ms_writer_init(&writer, cluster->domain);
    ms__write_number(&writer, pin.sender_router);
    ms__write_number(&writer, pin.owner_router);
    ms__write_number(&writer, pin.shard_index);
    ms__write_number(&writer, pin.sender_epoch);
    ms__send_marker(cluster, peer, kind, (ms_reader){writer.base, writer.at});
    ms_writer_discard(&writer);
}

void ms__shard_pin_request(ms__cluster *cluster, ms_id router, ms_id old_owner,
                           size_t shard_index) {
    send_marker(
        cluster, ms__get_peer(cluster->system, old_owner), MS__PIN,
        (shard_pin){router, ms_id_on_node(old_owner), shard_index, cluster->handover.epoch});
}

static void send_buffered_messages(ms_domain *domain, ms__send_policy *policy,
                                   const ms__shard *shard, ms_id old_owner, ms__queue *rejected) {
    ms__queue buffered = policy->buffered;
    policy->buffered.head = nullptr;
    for (ms_msg *msg; (msg = ms__send_policy_unbuffer(policy, &buffered));) {
        if (msg->flags & MS__OWNER_RESOLVED ||
            ms__get_shard(policy->entities.region, ms_msg_reader(msg)) != shard) {
            ms__send_policy_buffer(policy, &policy->buffered, msg);
            continue;
        }
        msg->flags |= MS__OWNER_RESOLVED;
        ms__retarget_remote_ask(domain, msg, old_owner);
        ms__router_forward_buffered(domain, old_owner, msg, rejected);
    }
}

void ms__shard_pin_handle_marker(ms__cluster *cluster, ms__peer *peer, const ms__marker *marker,
                                 ms_reader body) {
    ms__parser parser = {body, false};
    shard_pin pin;
    pin.sender_router = ms__parse_count(&parser, MS__ID_LIMIT - 1);
    pin.owner_router = ms__parse_count(&parser, MS__ID_LIMIT - 1);
    pin.shard_index = ms__parse_number(&parser);
    pin.sender_epoch = ms__parse_number(&parser);
    bool is_sender = marker->kind == MS__PINNED;
    if (parser.has_error || marker->placement_digest != cluster->handover.digest ||
        (is_sender && pin.sender_epoch != cluster->handover.epoch))
        return;

    ms_id router = is_sender ? pin.sender_router : pin.owner_router;
    ms__send_policy *policy = ms__send_policy_lock(cluster->system, router);
    ms__shard_region *region = policy ? policy->entities.region : nullptr;
    ms__shard *shard = region && pin.shard_index < region->shard_count
                           ? &region->shards[pin.shard_index]
                           : nullptr;
    ms__queue rejected = {};
    bool is_pinned = shard && marker->kind == MS__PIN && !ms__is_stopping_owned(cluster) &&
                     region->is_evicting && shard->owner != router && shard->running_count;
    if (is_pinned) shard->pin_count++;
    if (shard && marker->kind == MS__UNPIN && shard->pin_count) shard->pin_count--;
    if (shard && is_sender)
        send_buffered_messages(cluster->domain, policy, shard,
                               ms__make_remote_id(peer, pin.owner_router), &rejected);
    if (policy) ms__router_unlock(cluster->domain, policy, &rejected);
    if (is_pinned || is_sender) send_marker(cluster, peer, is_sender ? MS__UNPIN : MS__PINNED, pin);
}
