/* Writing to a connection, with the faults that a lab has injected. */
#ifndef MS_CLUSTER_TRANSPORT_FAULT_INJECTION_H
#define MS_CLUSTER_TRANSPORT_FAULT_INJECTION_H

#include "cluster/node.h"

void ms__connection_write(ms__connection *connection, const void *data, size_t size);
void ms__connection_write_delayed(ms__connection *connection);
void ms__connection_drop_delayed(ms__connection *connection);
bool ms__is_link_cut(const ms__cluster *cluster, const char *address);
void ms__faults_clear(ms__cluster *cluster);

#endif
