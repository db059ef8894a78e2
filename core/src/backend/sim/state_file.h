/* The state files of a simulation. */
#ifndef MS_BACKEND_SIM_STATE_FILE_H
#define MS_BACKEND_SIM_STATE_FILE_H

#include "backend/sim/simulator.h"
#include "platform/state_file.h"
#include "runtime/system.h"

void ms__sim_run_file_request(ms__sim_node *node);
void ms__sim_free_files(ms_sim *sim);
void ms__submit_simulated_file_request(ms_system *system, ms__file_request *request);

#endif
