/* Selects the domain and the dispatcher of a new actor. */
#ifndef MS_RUNTIME_PLACEMENT_H
#define MS_RUNTIME_PLACEMENT_H

#include "runtime/system.h"

/* Selects a domain for a child that has `sibling_count` older siblings, and adds its record there.
 */
int ms__place_actor(ms_domain *domain, ms_id parent, uint32_t sibling_count,
                    const ms_engine *engine, const ms_msg *start, const ms_spawn_options *options,
                    ms__actor **actor);
/* Makes an isolated domain reusable if it has no actors. */
void ms__release_domain_if_unused(ms_domain *domain);
/* Finds the dispatcher `name`, or that of `domain` if `name` is nullptr. Returns MS_OK or
 * MS_ENOENT. */
int ms__find_dispatcher(const ms_domain *domain, const char *name, unsigned *dispatcher);
unsigned ms__get_dispatcher_thread_count(const ms_system *system, unsigned dispatcher);
const char *ms__get_dispatcher_name(const ms_system *system, unsigned dispatcher);

#endif
