/* Decides which side of a network partition survives. */
#ifndef MS_CLUSTER_MEMBERSHIP_SPLIT_BRAIN_RESOLVER_H
#define MS_CLUSTER_MEMBERSHIP_SPLIT_BRAIN_RESOLVER_H

#include "cluster/membership/view.h"

bool ms__holds_majority(const ms__view *view, const ms__side side);
/* Returns the time until which `self` holds the grants of a majority. */
int64_t ms__get_lease_end(const ms__view *view, const ms__member *self);
/* Finds the largest side whose members all reach each other, as far as `self` knows. Reports older
 * than `min_report_time` are ignored. Returns false if there is no such side, or if
 * `needs_majority` and none is a majority. */
bool ms__choose_side(const ms__view *view, const ms__member *self, int64_t min_report_time,
                     bool needs_majority, ms__side side);

#endif
