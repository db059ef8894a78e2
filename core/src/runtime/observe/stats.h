/* Describes an actor's state, for timeout errors and the log. */
#ifndef MS_RUNTIME_OBSERVE_STATS_H
#define MS_RUNTIME_OBSERVE_STATS_H

#include "runtime/system.h"

/* Adds what `target`, which has been asked, is doing. */
void ms__text_add_state(ms__text *text, ms_system *system, ms_id target);
/* Adds what `target` is doing, and the cycle of waits if `caller` is in one. */
void ms__text_add_activity(ms__text *text, ms_system *system, ms_id caller, ms_id target);

#endif
