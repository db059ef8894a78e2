/* The calls with which an external coordinator replaces the majority rule: it decides on
 * bootstrapping, leases and removals. */
#include "cluster/membership/bootstrap.h"
#include "cluster/membership/gossip.h"
#include "cluster/node.h"
#include "cluster/options.h"

static ms__cluster *lock_coordinated(ms_domain *domain) {
    ms__cluster *cluster = ms__cluster_enter(domain, false);
    if (!cluster) return nullptr;
    ms__node_phase phase = cluster->lifecycle.phase;
    if (cluster->config.is_coordinated && phase >= MS__PHASE_RECOVERING &&
        phase < MS__PHASE_LEAVE_SENT)
        return cluster;
    ms_loop_leave(domain);
    return nullptr;
}

static void unlock_and_tick(ms__cluster *cluster, ms_domain *domain) {
    ms__cluster_request_tick(cluster);
    ms_loop_leave(domain);
}

void ms_cluster_suggest(ms_domain *domain, uint64_t uid, const char *const *addresses,
                        size_t count) {
    ms__cluster *cluster = lock_coordinated(domain);
    if (!cluster) return;
    if (uid == cluster->uid) ms__set_seeds(cluster, addresses, count);
    unlock_and_tick(cluster, domain);
}

void ms_cluster_found(ms_domain *domain, uint64_t uid) {
    ms__cluster *cluster = lock_coordinated(domain);
    if (!cluster) return;
    if (uid == cluster->uid && !cluster->view.id) {
        cluster->coordinator.allows_bootstrap = true;
        if (ms__is_participating(cluster)) ms__bootstrap_cluster(cluster);
    }
    unlock_and_tick(cluster, domain);
}

void ms_cluster_lease(ms_domain *domain, uint64_t uid, int64_t until) {
    ms__cluster *cluster = lock_coordinated(domain);
    if (!cluster) return;
    /* `until` is measured from a renewal that was requested after the previous call. Converting it
     * with the clock difference of that call prevents a later host suspend from extending the
     * lease. */
    if (uid == cluster->uid && until != cluster->coordinator.requested_lease_end) {
        cluster->coordinator.requested_lease_end = until;
        cluster->coordinator.lease_end =
            until > 0 ? ms__add_delay(until, cluster->coordinator.suspended_time) : 0;
        cluster->coordinator.suspended_time = ms__get_suspended_time(cluster->system);
    }
    unlock_and_tick(cluster, domain);
}

void ms_cluster_report(ms_domain *domain, const char *error_message) {
    ms__cluster *cluster = lock_coordinated(domain);
    if (!cluster) return;
    ms__text text = ms__text_init(cluster->coordinator.error_message,
                                  sizeof cluster->coordinator.error_message);
    ms__text_escape(&text, error_message, strlen(error_message), " ");
    ms_loop_leave(domain);
}

void ms_cluster_expel(ms_domain *domain, uint64_t uid) {
    ms__cluster *cluster = lock_coordinated(domain);
    if (!cluster) return;
    if (uid == cluster->uid) {
        ms__cluster_down(cluster, "its coordinator reports that its lease has expired");
    } else {
        ms__request_member_removal(cluster, uid);
    }
    unlock_and_tick(cluster, domain);
}
