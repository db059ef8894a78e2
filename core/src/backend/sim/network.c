/* The cluster's network in a simulation: lossless, with a constant latency. The cluster injects
 * faults itself, as it does on real sockets. */
#include "backend/sim/network.h"
#include "backend/sim/simulator.h"
#include "base/address.h"
#include "cluster/node.h"
#include "cluster/transport/connection.h"
#include "runtime/event_loop.h"

constexpr int64_t LATENCY = MS_MILLISECOND / 2;
enum { FIRST_EPHEMERAL_PORT = 40000, EPHEMERAL_PORT_COUNT = 20000 };

/* One end of a connection. Both ends are allocated together, and freed when neither has an owner or
 * a packet addressed to it. */
typedef struct sim_socket {
    ms__sim_node *node;
    ms__connection *owner;
    struct sim_socket *peer;
    unsigned reference_count;
} sim_socket;

typedef enum { CONNECT, ACCEPT, DATA, CLOSE, NO_LISTENER, WRONG_SECRET } packet_kind;

struct ms__packet {
    ms__packet *next;
    int64_t due;
    sim_socket *to;
    packet_kind kind;
    uint64_t secret_hash;
    size_t size;
    uint8_t data[];
};

static ms__sim_node *get_node(ms__network *network) {
    return (ms__sim_node *)((char *)network - offsetof(ms__sim_node, network));
}

static void release_socket(sim_socket *socket) {
    if (--socket->reference_count || socket->peer->reference_count) return;
    free(socket < socket->peer ? socket : socket->peer);
}

static void push_packet(ms__packet_queue *packets, ms__packet *packet) {
    packet->next = nullptr;
    *(packets->first ? &packets->last->next : &packets->first) = packet;
    packets->last = packet;
}

static ms__packet *pop_packet(ms__packet_queue *packets) {
    ms__packet *packet = packets->first;
    if (packet) packets->first = packet->next;
    return packet;
}

static ms__packet *send_packet(ms_sim *sim, sim_socket *to, packet_kind kind, const void *data,
                               size_t size) {
    ms__packet *packet = ms__realloc_or_abort(nullptr, sizeof *packet + size);
    *packet = (ms__packet){.due = sim->now + LATENCY, .to = to, .kind = kind, .size = size};
    memcpy(packet->data, data, size);
    to->reference_count++;
    push_packet(&sim->in_flight, packet);
    ms__sim_add_deadline(sim, packet->due);
    return packet;
}

static void free_packet(ms__packet *packet) {
    release_socket(packet->to); // NOLINT(clang-analyzer-unix.Malloc): the packet holds a reference.
    free(packet);
}

void ms__sim_drop_packets(ms__packet_queue *packets) {
    while (packets->first) free_packet(pop_packet(packets));
}

static int start_listening(ms__network *network, ms__address *address, ms__text *error_text) {
    ms__sim_node *node = get_node(network);
    char text[MS_MAX_ADDRESS];
    if (!address->port)
        address->port =
            FIRST_EPHEMERAL_PORT + node->sim->allocated_port_count++ % EPHEMERAL_PORT_COUNT;
    ms__address_format(address, text);
    ms__entry *entry = ms__map_put_or_abort(&node->sim->listeners, text, strlen(text));
    if (entry->value.pointer) {
        ms__text_print(error_text, "cannot listen on %s: address already in use", text);
        return MS_EFAILED;
    }
    entry->value.pointer = node;
    memcpy(node->address, text, strlen(text) + 1);
    return MS_OK;
}

static ms__network_socket *dial_address(ms__network *network, const char *address,
                                        ms__connection *owner) {
    ms__sim_node *node = get_node(network);
    sim_socket *ends = ms__calloc_or_abort(2 * sizeof *ends);
    ends[0] = (sim_socket){node, owner, &ends[1], 1};
    ends[1].peer = &ends[0];
    send_packet(node->sim, &ends[1], CONNECT, address, strlen(address))->secret_hash =
        node->secret_hash;
    return (ms__network_socket *)&ends[0];
}

static void write_socket(ms__network_socket *base, const void *data, size_t size) {
    sim_socket *socket = (sim_socket *)base;
    send_packet(socket->node->sim, socket->peer, DATA, data, size);
}

static void detach_socket(sim_socket *socket) {
    socket->owner = nullptr;
    socket->node = nullptr;
    release_socket(socket);
}

static void close_socket(ms__network_socket *base) {
    sim_socket *socket = (sim_socket *)base;
    send_packet(socket->node->sim, socket->peer, CLOSE, "", 0);
    detach_socket(socket);
}

static void set_timer(ms__network *network, int64_t time) {
    get_node(network)->tick_at = time;
    ms__sim_add_deadline(get_node(network)->sim, time);
}

static void destroy_network(ms__network *network) {
    ms__sim_node *node = get_node(network);
    ms__map_remove(&node->sim->listeners, node->address, strlen(node->address));
    *node->address = '\0';
    node->cluster = nullptr;
    node->tick_at = MS_FOREVER;
    for (ms__packet *packet; (packet = pop_packet(&node->unread_packets)); free_packet(packet)) {
        if (packet->kind != ACCEPT) continue;
        packet->to->node = nullptr;
        send_packet(node->sim, packet->to->peer, CLOSE, "", 0);
    }
}

ms__network *ms__sim_open_network(ms__platform *platform, ms__cluster *cluster,
                                  const ms__network_setup *setup, ms__text *) {
    ms__sim_node *node = (ms__sim_node *)platform;
    node->network = (ms__network){start_listening, dial_address, write_socket,
                                  close_socket,    set_timer,    destroy_network};
    node->cluster = cluster;
    node->secret_hash = setup->secret ? ms__hash(setup->secret, setup->secret_size) : 0;
    return &node->network;
}

static void receive_packet(ms__sim_node *node, const ms__packet *packet) {
    sim_socket *socket = packet->to;
    ms__connection *owner = socket->owner;
    if (packet->kind == ACCEPT) {
        socket->reference_count++;
        ms__network_socket *base = (ms__network_socket *)socket;
        if (!(socket->owner = ms__connection_accepted(node->cluster, base))) close_socket(base);
    } else if (owner && packet->kind == DATA) {
        ms__connection_received(owner, packet->data, packet->size);
    } else if (owner) {
        detach_socket(socket);
        ms__connection_lost(owner,
                            packet->kind == NO_LISTENER    ? MS__ABSENT
                            : packet->kind == WRONG_SECRET ? MS__FOREIGN
                                                           : MS__SILENT,
                            packet->kind == NO_LISTENER    ? MS__CONNECTION_REFUSED
                            : packet->kind == WRONG_SECRET ? MS__WRONG_SECRET
                                                           : "it closed the connection");
    }
}

/* The kernel accepts or refuses a connection even while the process is paused. */
static void resolve_connect(ms_sim *sim, ms__packet *packet) {
    ms__entry *entry = ms__map_find(&sim->listeners, packet->data, packet->size);
    ms__sim_node *node = entry ? entry->value.pointer : nullptr;
    if (!node || node->secret_hash != packet->secret_hash) {
        send_packet(sim, packet->to->peer, node ? WRONG_SECRET : NO_LISTENER, "", 0);
        return;
    }
    packet->kind = ACCEPT;
    packet->to->node = node;
}

void ms__sim_deliver_packets(ms_sim *sim) {
    for (ms__packet *packet; (packet = sim->in_flight.first) && packet->due <= sim->now;) {
        pop_packet(&sim->in_flight);
        if (packet->kind == CONNECT) resolve_connect(sim, packet);
        if (packet->to->node) { // NOLINT(clang-analyzer-unix.Malloc): as in free_packet.
            push_packet(&packet->to->node->unread_packets, packet);
        } else {
            free_packet(packet);
        }
    }
    if (sim->in_flight.first) ms__sim_add_deadline(sim, sim->in_flight.first->due);
}

void ms__sim_run_loop(ms__sim_node *node) {
    ms_sim *sim = node->sim;
    if (node->is_paused || node->is_stopped) return;
    if (node->is_loop_woken || node->unread_packets.first || node->tick_at <= sim->now) {
        uv_mutex_lock(&node->system->loop.lock);
        node->is_loop_woken = false;
        if (node->tick_at <= sim->now) {
            node->tick_at = MS_FOREVER;
            ms__cluster_tick(node->cluster);
        }
        for (ms__packet *packet; (packet = pop_packet(&node->unread_packets)); free_packet(packet))
            receive_packet(node, packet);
        ms__loop_run_pending(node->system);
        uv_mutex_unlock(&node->system->loop.lock);
    }
    ms__sim_add_deadline(sim, node->tick_at);
}
