/* An actor that executes commands. Its only state is a total, which starts at 0.
 *
 *   "add", n          adds to the total         "get"             replies with the total
 *   "echo", ...       tells /user the rest      "who", ...        tells /user "routed", ref
 *   "fail"            fails                     "exit", reason    stops
 *   "ignore"          never replies             "forward", ref, ...
 *   "run"             calls the function passed to `run_in`
 *
 * It leaves any other message unhandled. `reporting_test_actor` also tells /user "started", ref
 * and "stopped", ref. */
#ifndef TEST_ACTOR_H
#define TEST_ACTOR_H

#include "support/harness.h"

extern const ms_behaviour test_actor, reporting_test_actor;

/* Starts a child of the domain's current actor. */
ms_id spawn_in(ms_domain *domain, const ms_behaviour *behaviour, ms_spawn_options options);
#define SPAWN(behaviour, ...) spawn_in(user, behaviour, (ms_spawn_options){__VA_ARGS__})
#define NAMED(text) .name = (text), .name_size = sizeof(text) - 1

/* Calls `action` in `actor`, and returns the result. */
int64_t run_in(ms_id actor, int64_t (*action)(ms_domain *domain, void *argument), void *argument);
/* Spawns a child of `parent`. */
ms_id spawn_under(ms_id parent, const ms_behaviour *behaviour, ms_spawn_options options);
ms_id find_user(ms_domain *domain);

#endif
