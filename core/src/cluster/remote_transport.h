/* The cluster's implementation of the runtime's remote transport hooks. */
#ifndef MS_CLUSTER_REMOTE_TRANSPORT_H
#define MS_CLUSTER_REMOTE_TRANSPORT_H

#include "runtime/remote_transport.h"

ms__remote_transport ms__get_remote_transport();

#endif
