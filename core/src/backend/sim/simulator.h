/* The state of a simulation: its virtual clock, its systems and the network between them. */
#ifndef MS_BACKEND_SIM_SIMULATOR_H
#define MS_BACKEND_SIM_SIMULATOR_H

#include "platform/network.h"
#include "runtime/system.h"

/* The TCP ports that actors listen on; see tcp.c. */
typedef struct {
    ms__map servers;
    unsigned allocated_count;
} ms__sim_ports;

typedef struct ms__packet ms__packet;

typedef struct {
    ms__packet *first, *last;
} ms__packet_queue;

typedef struct ms__sim_node {
    ms__platform platform; /* First, so that the two pointers convert. */
    ms_sim *sim;
    ms_system *system;
    struct ms__sim_node *next;
    bool is_stopped, is_paused, is_loop_woken;
    int64_t next_deadline;
    ms_domain *paused_domains; /* Domains that became ready during a pause. */

    /* Used by network.c. */
    ms__network network;
    ms__cluster *cluster; /* nullptr while its network is closed. */
    uint64_t secret_hash;
    char address[MS_MAX_ADDRESS];
    int64_t tick_at;
    ms__packet_queue unread_packets; /* Packets that have arrived and await the node's loop. */

    struct ms__file_request *file_request; /* In progress, or nullptr. */
    int64_t file_request_due;
} ms__sim_node;

struct ms_sim {
    int64_t now, next_deadline;
    uint64_t random;
    ms__sim_node *nodes;
    ms_domain **ready;
    size_t ready_count, ready_capacity;
    uint64_t turn_count; /* Since the clock last advanced. */

    ms__packet_queue in_flight; /* All have the same latency, so this is in order of arrival. */
    ms__map listeners;
    ms__map files; /* path -> ms__buffer */
    unsigned allocated_port_count;
    ms__sim_ports ports;
};

static inline void ms__sim_add_deadline(ms_sim *sim, int64_t time) {
    sim->next_deadline = ms__min(sim->next_deadline, time);
}

int ms__platform_simulated(ms_system *system, ms_sim *sim);
ms__sim_ports *ms__sim_get_ports(ms_sim *sim);

#endif
