/* Actor paths in log records and error messages. ms_path is in moonstage/inspect.h. */
#ifndef MS_RUNTIME_ACTOR_PATH_H
#define MS_RUNTIME_ACTOR_PATH_H

#include "runtime/system.h"

void ms__text_add_path(ms__text *text, ms_system *system, ms_id id);

#endif
