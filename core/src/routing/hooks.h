/* The routing layer as the runtime sees it. */
#ifndef MS_ROUTING_HOOKS_H
#define MS_ROUTING_HOOKS_H

#include "runtime/send_policy.h"

ms__routing_hooks ms__get_routing_hooks();

#endif
