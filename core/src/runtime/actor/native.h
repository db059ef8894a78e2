/* The engine for actors written in C. */
#ifndef MS_RUNTIME_ACTOR_NATIVE_H
#define MS_RUNTIME_ACTOR_NATIVE_H

#include "runtime/system.h"

ms_engine ms__get_native_engine();

#endif
