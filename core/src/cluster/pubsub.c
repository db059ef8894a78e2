/* Topics that span a cluster. The publisher sends one copy to the relay of each node that has
 * subscribers, and the relay forwards it without decoding. The topic coordinator finds those nodes.
 *
 * All topics share the relay, which keeps a publisher's messages in order. It therefore does not
 * wait for a slow subscriber. It records that subscriber, and the link applies backpressure to the
 * topic's publishers instead. */
#include "cluster/pubsub.h"
#include "routing/router.h"
#include "routing/send_policy.h"
#include "runtime/actor/backpressure.h"
#include "runtime/actor/send.h"
#include "runtime/observe/topics.h"

/* Each message in transit is copied for each subscriber. Once messages use this fraction of
 * max_node_bytes, the relay does wait. */
constexpr int64_t NODE_BYTES_DIVISOR = 8;

int ms_topic_subscribe(ms_domain *domain, const char *topic, size_t size) {
    return ms__topic_subscribe(domain, &domain->system->pubsub.subscribers, topic, size);
}

void ms_topic_unsubscribe(ms_domain *domain, const char *topic, size_t size) {
    ms__topic_unsubscribe(domain, &domain->system->pubsub.subscribers, topic, size);
}

int ms_topic_publish(ms_domain *domain, ms_msg *msg) {
    if (!msg) return MS_ENOMEM;
    msg->flags |= MS__OWNER_RESOLVED; /* Each topic is a separate flow of the link. */
    int remote_status = ms__topic_send(domain, &domain->system->pubsub.relays, msg);
    msg->flags &= (uint8_t)~MS__OWNER_RESOLVED;
    int local_status = ms__topic_send(domain, &domain->system->pubsub.subscribers, msg);
    ms__msg_free(&domain->pool, msg);
    return local_status == MS_OK || remote_status < MS_OK ? remote_status : local_status;
}

static _Atomic ms_id *get_slow_subscriber(ms_system *system, ms_reader message) {
    constexpr size_t count =
        sizeof system->pubsub.slow_subscribers / sizeof *system->pubsub.slow_subscribers;
    return &system->pubsub.slow_subscribers[ms__hash_key(message) % count];
}

int ms__relay_submit(ms_domain *domain, ms_msg *msg) {
    ms_id slow_subscriber =
        MS_LOAD_RELAXED(*get_slow_subscriber(domain->system, ms_msg_reader(msg)));
    msg->flags &= (uint8_t)~MS__OWNER_RESOLVED;
    int status = ms__submit(domain, msg->to, msg, false);
    if (status < MS_OK || !slow_subscriber || domain->overflow.target) return status;
    ms__congestion congestion = ms__get_congestion(domain->system, slow_subscriber, &(uint64_t){0});
    if (congestion != MS__RECEIVER_FULL && status != MS_OK) return status;
    domain->backpressure.target = slow_subscriber;
    if (congestion == MS__RECEIVER_FULL) domain->overflow.target = slow_subscriber;
    return MS_SLOW;
}

static bool return_true(void *) { return true; }

/* A full MS_WAIT mailbox takes the message too, as it does a tell from another node. */
static int send_to_subscribers(ms_domain *domain, const ms_msg *msg) {
    ms_system *system = domain->system;
    ms_set_wait_check(domain, return_true, nullptr);
    /* The status is MS_EFULL if the publisher was told that a subscriber is full. */
    ms__force_delivery(domain, ms_get_event_msg(domain)->status == MS_OK);
    domain->overflow.target = 0;
    int status = ms__topic_send(domain, &system->pubsub.subscribers, msg);
    ms__force_delivery(domain, false);
    ms_set_wait_check(domain, nullptr, nullptr);
    _Atomic ms_id *slow_subscriber = get_slow_subscriber(system, ms_msg_reader(msg));
    ms_id slowest = domain->overflow.target ? domain->overflow.target : domain->backpressure.target;
    if (status != MS_EFULL && MS_LOAD_RELAXED(*slow_subscriber) != slowest)
        MS_STORE_RELAXED(*slow_subscriber, slowest);
    /* The publishers of a full subscriber are rejected, so the relay need not wait for it. */
    if (domain->backpressure.target == domain->overflow.target) domain->backpressure.target = 0;
    if (domain->backpressure.target && MS_LOAD_RELAXED(system->free_list.bytes_in_use) <
                                           system->free_list.limit / NODE_BYTES_DIVISOR) {
        domain->backpressure.target = 0;
    }
    return status;
}

static int relay_message(ms_domain *domain, void *, ms_reader message) {
    ms_writer writer;
    ms_writer_init(&writer, domain);
    ms_write_encoded(&writer, message.at, (size_t)(message.end - message.at));
    ms_msg *msg = ms_writer_finish(&writer);
    int status = msg ? send_to_subscribers(domain, msg) : MS_ENOMEM;
    ms__msg_free(&domain->pool, msg);
    return status == MS_EINVAL ? MS_EUNHANDLED : MS_OK;
}

int ms_topics_set_coordinator(ms_domain *domain, ms_id *relay) {
    static const ms_behaviour behaviour = {.receive = relay_message};
    ms_spawn_options options = {.name = "relay", .name_size = strlen("relay")};
    int status = ms_spawn_native(domain, &behaviour, nullptr, &options, relay);
    if (status != MS_OK) return status;
    MS_STORE_RELAXED(domain->system->pubsub.relay, *relay);
    ms__topics *table = &domain->system->pubsub.subscribers;
    uv_mutex_lock(&domain->system->topics_lock);
    table->coordinator = ms_self(domain);
    for (ms__entry *topic = nullptr; (topic = ms__map_next(&table->by_name, topic));) {
        ms__topic_announce(domain, topic);
    }
    uv_mutex_unlock(&domain->system->topics_lock);
    return MS_OK;
}

int ms_topic_route(ms_domain *domain, const char *topic, size_t size, ms_id relay,
                   bool is_subscribed) {
    ms__topics *table = &domain->system->pubsub.relays;
    uv_mutex_lock(&domain->system->topics_lock);
    ms__entry *entry = is_subscribed ? ms__topic_add(domain, table, topic, size, relay)
                                     : ms__map_find(&table->by_name, topic, size);
    int status = is_subscribed && !entry ? MS_ENOMEM : MS_OK;
    if (entry && !is_subscribed) ms__topic_remove(domain, entry, relay);
    uv_mutex_unlock(&domain->system->topics_lock);
    return status;
}

void ms_topics_set_routed(ms_system *system) { atomic_store(&system->pubsub.routed, true); }

bool ms_topics_are_routed(ms_system *system) { return atomic_load(&system->pubsub.routed); }
