/* Maps each hook of runtime/remote_transport.h to its implementation. */
#include "cluster/remote_transport.h"
#include "cluster/node.h"
#include "cluster/sharding/handover.h"
#include "cluster/transport/congestion.h"
#include "cluster/transport/outbound.h"
#include "cluster/transport/peer.h"
#include "cluster/transport/remote_monitors.h"

static bool is_active(ms_system *system) { return ms_cluster_state(system) != MS_NODE_OFF; }

ms__remote_transport ms__get_remote_transport() {
    return (ms__remote_transport){
        .try_submit = ms__remote_try_submit,
        .deliver = ms__remote_deliver,
        .is_congested = ms__remote_is_congested,
        .get_congestion_cause = ms__remote_get_congestion_cause,
        .resolve = ms__resolve_remote_id,
        .resolve_known = ms__resolve_known_id,
        .get_node = ms__get_remote_node,
        .visit_path = ms__remote_path,
        .is_reachable = ms__is_reachable,
        .on_node_lost = ms__node_lost,
        .on_retarget = ms__retarget,
        .find_old_owner = ms__find_old_owner,
        .withdraw_service = ms__withdraw_service,
        .is_active = is_active,
        .leave = ms__cluster_leave,
        .has_handed_over = ms__cluster_has_handed_over,
        .flush = ms__cluster_flush,
        .destroy = ms__cluster_free,
    };
}
