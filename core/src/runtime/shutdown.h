/* The core's own shutdown functions. The public ones are in moonstage/system.h. */
#ifndef MS_RUNTIME_SHUTDOWN_H
#define MS_RUNTIME_SHUTDOWN_H

#include "runtime/system.h"

/* Kills every actor, and waits for nothing. */
void ms__kill_all(ms_system *system);
bool ms__has_actors(ms_system *system);

#endif
