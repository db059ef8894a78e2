/* TCP for actors in a simulation. */
#ifndef MS_BACKEND_SIM_TCP_H
#define MS_BACKEND_SIM_TCP_H

#include "io/io.h"

/* Each ends the call's job. */
void ms__simulated_listen(ms__io_call *call, const char *host, uint16_t port);
void ms__simulated_connect(ms__io_call *call, const char *host, uint16_t port);

#endif
