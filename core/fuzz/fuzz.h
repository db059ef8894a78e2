/* Declarations that all fuzz targets share. */
#ifndef FUZZ_H
#define FUZZ_H

#include "moonstage.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define REQUIRE(condition) ((condition) ? (void)0 : abort())

/* The `/user` of a simulated system that lasts as long as the process. */
static inline ms_domain *get_fuzz_domain() {
    static ms_system *system;
    if (!system) {
        ms_config config = ms_config_default();
        config.log_level = MS_LOG_OFF;
        config.simulator = ms_sim_create(1);
        REQUIRE(ms_system_create(&config, &system) == MS_OK);
    }
    return ms_system_main(system);
}

#endif
