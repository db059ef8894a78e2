/* Running systems deterministically, on a virtual clock. moonstage.h states the conventions. */
#ifndef MOONSTAGE_SIMULATOR_H
#define MOONSTAGE_SIMULATOR_H

#include "status.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Creates a simulator. Its systems start no threads: their actors run while an attached domain
 * blocks, and the clock jumps ahead whenever no actor is runnable. Use it from one thread only. */
MS_API ms_sim *ms_sim_create(uint64_t seed);
/* Call it after destroying its systems. */
MS_API void ms_sim_destroy(ms_sim *sim);
/* Pauses or resumes a simulated system's actors and connections, but not its attached domains. */
MS_API void ms_sim_pause(ms_system *system, bool paused);
/* Simulates a killed process: no cleanup runs, and its connections close. The caller must still
 * call ms_system_destroy. */
MS_API void ms_sim_crash(ms_system *system);

#ifdef __cplusplus
}
#endif
#endif
