/* The options of a join. */
#ifndef MS_CLUSTER_OPTIONS_H
#define MS_CLUSTER_OPTIONS_H

#include "cluster/node.h"

/* Validates `options` and fills `setup`. May block, so never under the loop's lock. */
int ms__cluster_prepare(ms_system *system, const ms_cluster_options *options,
                        ms__network_setup *setup, ms__text *error_text);
int ms__cluster_configure(ms__cluster *cluster, const ms_cluster_options *options,
                          const ms__network_setup *setup, ms__text *error_text);
/* Replaces the seeds, and returns a hash of their addresses. */
uint64_t ms__set_seeds(ms__cluster *cluster, const char *const *seeds, size_t count);

#endif
