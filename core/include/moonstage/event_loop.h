/* A system's libuv loop, for I/O libraries that answer actors' requests.
 *
 * The loop has one lock. Idle worker threads poll it, so that a reply needs no wake-up; a dedicated
 * thread polls it when none does. Its callbacks run under the lock on any of those threads, and
 * send from ms_loop_domain. */
#ifndef MOONSTAGE_EVENT_LOOP_H
#define MOONSTAGE_EVENT_LOOP_H

#include "status.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Acquires the lock, which is not recursive. If the loop cannot start, returns false without the
 * lock, and errno has the cause. */
MS_API bool ms_loop_enter(ms_domain *domain);
MS_API void ms_loop_leave(ms_domain *domain);
/* Under the lock. ms_loop_handle returns the uv_loop_t, or NULL in a simulation. */
MS_API void *ms_loop_handle(ms_system *system);
MS_API ms_domain *ms_loop_domain(ms_system *system);
/* Under the lock. Registers `close`, which runs under the lock when the system is destroyed, after
 * the actors have terminated. It must close its handles; the loop then runs their close callbacks.
 */
MS_API void ms_loop_on_close(ms_system *system, void (*close)(void *context), void *context);
/* Adds `change` to the count of external events that may still send a message. While that is not 0,
 * no deadlock is reported. */
MS_API void ms_loop_expect(ms_system *system, int change);

#ifdef __cplusplus
}
#endif
#endif
