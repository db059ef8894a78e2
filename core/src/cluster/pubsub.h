/* Topics that span a cluster. */
#ifndef MS_CLUSTER_PUBSUB_H
#define MS_CLUSTER_PUBSUB_H

#include "runtime/system.h"

/* Like ms__submit, for a message that another node has published. After MS_SLOW, the congested
 * receiver may be a subscriber. */
int ms__relay_submit(ms_domain *domain, ms_msg *msg);

#endif
