/* Raises the fencing floor, and restarts the instances whose tokens are not above it. */
#include "cluster/sharding/fencing.h"

#include "cluster/node.h"
#include "cluster/sharding/handover.h"
#include "cluster/sharding/shard_region.h"

void ms__fencing_raise_floor(ms__cluster *cluster, uint64_t token) {
    if (token <= cluster->fencing.floor) return;
    cluster->fencing.floor = token;
    if (token > cluster->handover.highest_token) cluster->handover.highest_token = token;
    ms__cluster_request_tick(cluster);
}

void ms__fencing_restore(ms__cluster *cluster, uint64_t cluster_id, uint64_t token) {
    if (!cluster->fencing.cluster_id) cluster->fencing.cluster_id = cluster_id;
    if (cluster_id != cluster->fencing.cluster_id) ms__fencing_raise_floor(cluster, token);
    if (token > cluster->handover.highest_token) cluster->handover.highest_token = token;
}

void ms__fencing_enter_cluster(ms__cluster *cluster) {
    ms__fencing *fencing = &cluster->fencing;
    MS_ASSERT(cluster->view.id);
    if (fencing->cluster_id && fencing->cluster_id != cluster->view.id)
        ms__fencing_raise_floor(cluster, cluster->handover.highest_token);
    fencing->cluster_id = cluster->view.id;
}

void ms__fencing_tick(ms__cluster *cluster) {
    ms__fencing *fencing = &cluster->fencing;
    MS_ASSERT(fencing->enforced_floor <= fencing->floor);
    MS_ASSERT(fencing->floor <= cluster->handover.highest_token);
    if (fencing->enforced_floor == fencing->floor || !cluster->membership.has_lease) return;
    if (MS_LOAD_RELAXED(cluster->system->fencing_token) > fencing->floor) {
        for (ms__shard_region *service = cluster->services; service; service = service->next)
            ms__shard_region_restart_stale(cluster->domain, service, fencing->floor + 1);
        fencing->enforced_floor = fencing->floor;
    } else if (cluster->handover.digest && cluster->handover.epoch <= fencing->floor) {
        /* A new version of the announcements starts a placement, whose token is above the floor. */
        ms__handover_announce_services(cluster);
    }
}
