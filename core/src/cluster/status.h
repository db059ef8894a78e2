/* Serializes the state of the cluster as tables. */
#ifndef MS_CLUSTER_STATUS_H
#define MS_CLUSTER_STATUS_H

#include "cluster/node.h"

void ms__write_member(ms_writer *writer, const ms__member *member, bool removed);

#endif
