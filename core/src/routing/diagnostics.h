/* Describes a router's state, for timeout errors and the log. */
#ifndef MS_ROUTING_DIAGNOSTICS_H
#define MS_ROUTING_DIAGNOSTICS_H

#include "runtime/system.h"

ms_id ms__find_busiest_routee(ms_system *system, ms_id router);
/* If `router` buffers its messages, appends the cause and returns true. */
bool ms__text_add_buffering_cause(ms__text *text, ms_system *system, ms_id router);

#endif
