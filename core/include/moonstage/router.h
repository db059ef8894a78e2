/* Routers. The current actor must have been spawned with a `route`. moonstage.h states the
 * conventions. */
#ifndef MOONSTAGE_ROUTER_H
#define MOONSTAGE_ROUTER_H

#include "message.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Replaces the routees. Until the first call, the router buffers its messages. */
MS_API int ms_router_set(ms_domain *domain, const ms_id *routees, size_t count);
/* Returns the index, below `count`, that MS_ROUTE_HASH selects for the next value of `key`. */
MS_API size_t ms_router_select_index(ms_reader key, size_t count);
/* With a hash for each routee, MS_ROUTE_HASH ignores their order, and only the keys of an added or
 * removed routee move. Routing then takes time proportional to `count`. A routee's hash is computed
 * from values that identify it, and is the same on every node. */
MS_API uint64_t ms_router_hash_routee(ms_reader values);
MS_API int ms_router_set_hashed(ms_domain *domain, const ms_id *routees,
                                const uint64_t *routee_hashes, size_t count);
/* These change one routee in constant time, after a first ms_router_set or ms_router_set_hashed.
 * `routee_hash` is ignored if the router has no hashes. The last routee takes the index of one that
 * is removed. */
MS_API int ms_router_add(ms_domain *domain, ms_id routee, uint64_t routee_hash);
MS_API int ms_router_remove(ms_domain *domain, size_t index);
/* Call it before removing `routees` whose stashed messages `manager` will send to the router again.
 * Under MS_ROUTE_HASH, the router buffers the keys that move away from them until `manager` has
 * passed a barrier (see ms_request_barrier). The messages of `manager` overtake the buffered ones.
 */
MS_API void ms_router_hold_keys(ms_domain *domain, const ms_id *routees, size_t count,
                                ms_id manager);
MS_API size_t ms_router_select_hashed_index(ms_reader key, const uint64_t *routee_hashes,
                                            size_t count);
/* MS_ROUTE_IDLE sends its actor "starved" when it starts to buffer messages. This returns the
 * number of buffered messages, and enables the next notification if `notify` is set. */
MS_API size_t ms_router_count_buffered(ms_domain *domain, bool notify);
/* Removes and returns a worker that has been idle for `idle_time`, which can then stop without
 * losing a message. Returns 0 if there is none. */
MS_API ms_id ms_router_remove_idle_worker(ms_domain *domain, int64_t idle_time);

#ifdef __cplusplus
}
#endif
#endif
