/* moonstage: an actor runtime. This header includes the whole API for applications.
 *
 * A *system* contains actors. Each actor belongs to one *domain*. One thread at a time runs a
 * domain, so its actors share state without locks. An *engine* executes the actors of a domain. The
 * library has an engine for actors written in C; a language binding adds its own, with
 * moonstage/engine.h.
 *
 * Threads: only the thread that is running a domain may pass that `ms_domain *` to a function,
 * which then acts as the domain's current actor. Any thread may call a function that takes an
 * `ms_system *`, unless its comment says otherwise.
 *
 * Ownership: a function that takes a non-const `ms_msg *` owns it afterwards, even if it fails. If
 * that message is NULL, because building it failed, the function returns MS_ENOMEM.
 *
 * Times and durations are nanoseconds on the system's monotonic clock. */
#ifndef MOONSTAGE_H
#define MOONSTAGE_H

#include "moonstage/actor.h"
#include "moonstage/event_loop.h"
#include "moonstage/events.h"
#include "moonstage/inspect.h"
#include "moonstage/message.h"
#include "moonstage/router.h"
#include "moonstage/simulator.h"
#include "moonstage/status.h"
#include "moonstage/system.h"
#include "moonstage/wait.h"

#endif
