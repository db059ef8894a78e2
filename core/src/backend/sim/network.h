/* The cluster's network in a simulation. */
#ifndef MS_BACKEND_SIM_NETWORK_H
#define MS_BACKEND_SIM_NETWORK_H

#include "backend/sim/simulator.h"

ms__network *ms__sim_open_network(ms__platform *platform, ms__cluster *cluster,
                                  const ms__network_setup *setup, ms__text *error_text);
/* Each processes the events that are due, and registers its next deadline. */
void ms__sim_deliver_packets(ms_sim *sim);
void ms__sim_run_loop(ms__sim_node *node);
void ms__sim_drop_packets(ms__packet_queue *packets);

#endif
