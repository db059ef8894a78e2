/* Tracing: publishes each message as an actor receives it. */
#ifndef MS_RUNTIME_OBSERVE_TRACE_H
#define MS_RUNTIME_OBSERVE_TRACE_H

#include "runtime/system.h"

void ms__trace_message(ms_domain *domain, const ms__actor *actor, const ms_msg *msg);

#endif
