/* Asks that a router has copied to several routees. The first answer wins, and the ask fails once
 * every copy has failed.
 *
 * The top bits of a copy's token hold its depth: how many times it was copied on its way. A router
 * reports to the caller that one ask of depth d has become n of depth d + 1. Reports and failures
 * from different nodes arrive in any order, so a single counter could reach zero early. With one
 * counter for each depth, all are zero only at the end (generational reference counting). The
 * resource keeps the sum of those counters, each multiplied by a 64-bit hash of its depth. */
#ifndef MS_RUNTIME_ACTOR_FANOUT_H
#define MS_RUNTIME_ACTOR_FANOUT_H

#include "runtime/system.h"

/* Borrows `ask`. Reports to the caller that it becomes `copy_count` copies, and sets their token.
 */
void ms__fanout_split(ms_domain *domain, ms_msg *ask, size_t copy_count);
/* Takes a reply to `resource` whose status is not MS_OK. Returns the failure that ends the ask, or
 * nullptr if a copy may still be answered. */
ms_msg *ms__fanout_count_reply(ms_domain *domain, ms__actor_resource *resource, ms_msg *reply);

#endif
