/* Assembles a system from its layers. This is the only file that names both backends. */
#include "backend/sim/simulator.h"
#include "backend/uv/platform.h"
#include "cluster/remote_transport.h"
#include "routing/hooks.h"

static int create_platform(ms_system *system) {
    ms_sim *simulator = system->config.simulator;
    return simulator ? ms__platform_simulated(system, simulator) : ms__platform_real(system);
}

int ms_system_create(const ms_config *config, ms_system **created) {
    return ms__system_create(config, create_platform, ms__get_routing_hooks(),
                             ms__get_remote_transport(), created);
}
