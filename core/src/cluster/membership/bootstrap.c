/* Discovers a cluster to join, or bootstraps a new one.
 *
 * A node votes to bootstrap only if a majority of its seeds, and a majority of the members of its
 * last cluster, report that they are in no cluster, and all others are known to be absent. A silent
 * node could be running a cluster behind a partition. After a restart, the members of the last
 * cluster come from the member record: none may be silent, but all may be absent, as after a full
 * stop. The seed with the lowest address bootstraps, once every node that answers it has voted for
 * it. */
#include "cluster/membership/bootstrap.h"
#include "cluster/membership/gossip.h"
#include "cluster/membership/join.h"
#include "cluster/membership/survey.h"
#include "cluster/membership/wait_reason.h"
#include "cluster/sharding/handover.h"

enum { TICKS_TO_REACH_SELF = 30, TICKS_BEFORE_REPORT = 50 };

void ms__bootstrap_cluster(ms__cluster *cluster) {
    MS_ASSERT(!cluster->view.id && !cluster->view.count && !cluster->config.is_observer);
    MS_ASSERT(!cluster->membership.has_lease && ms__is_participating(cluster));
    ms__member *self = cluster->self = ms__view_add(&cluster->view, cluster->uid);
    ms__describe_self(cluster, self);
    ms__buffer_set(&self->roles, ms__buffer_reader(&cluster->config.roles));
    self->status = MS__UP;
    self->serial = 1;
    cluster->view.id = ms_random(cluster->domain) | 1;
    cluster->view.created_at = ms_wall_clock(cluster->system);
    cluster->discovery.voted_for = 0;
    ms__fencing_raise_floor(cluster, cluster->fencing.bootstrap_floor);
    ms__fencing_enter_cluster(cluster);
    ms__handover_announce_services(cluster);
    ms__apply_view(cluster);
}

/* Returns false while it is unknown whether the advertised address reaches this node. A NAT without
 * hairpinning drops such packets, so only a refused connection is an error. */
static bool check_advertised(ms__cluster *cluster, const ms__endpoint *endpoint) {
    if (!endpoint || endpoint->uid == cluster->uid || ms__was_ever_up(cluster)) return true;
    if (cluster->now - cluster->discovery.started_at < TICKS_TO_REACH_SELF * cluster->timing.tick)
        return false;
    if (endpoint->dial_result == MS__SILENT) return true;
    ms__cluster_fail(cluster, "this node listens on %s and advertises %s, but %s",
                     cluster->config.bound_address, cluster->config.address, endpoint->reason);
    return false;
}

static void log_long_wait(ms__cluster *cluster) {
    int64_t due = cluster->discovery.started_at + TICKS_BEFORE_REPORT * cluster->timing.tick;
    if (cluster->ticks.last_at >= due || cluster->now < due || cluster->config.is_observer) return;
    char buffer[MS__MAX_ERROR_BYTES];
    ms__text text = ms__text_init(buffer, sizeof buffer);
    ms__explain_wait(cluster, &text);
    ms__cluster_log(cluster, MS_LOG_INFO, "%s is in no cluster: %s", cluster->config.name, buffer);
}

void ms__discover_cluster(ms__cluster *cluster) {
    ms__survey survey = ms__take_survey(cluster);
    log_long_wait(cluster);
    if (survey.foreign_seed && survey.failed_seed_count == survey.other_seed_count &&
        !ms__was_ever_up(cluster)) {
        ms__cluster_fail(cluster, "%s rejects this node: %s", survey.foreign_seed->address,
                         survey.foreign_seed->reason);
        return;
    }
    if (cluster->config.is_observer || !check_advertised(cluster, survey.advertised)) return;
    if (cluster->coordinator.allows_bootstrap) {
        ms__bootstrap_cluster(cluster);
        return;
    }
    if (survey.best_member) ms__request_join(cluster, survey.best_member);
    bool is_blocked = ms__is_reading_record(cluster) || ms__is_blocked_by_record(cluster, &survey);
    cluster->discovery.has_silent_member = is_blocked || survey.former_members.silent;
    bool may_bootstrap = !survey.best_member && !survey.one_way_member &&
                         !cluster->config.is_coordinated && !is_blocked &&
                         ms__has_waited_for_members(cluster) && ms__has_quorum(&survey.seeds) &&
                         ms__is_former_cluster_ended(cluster, &survey);
    cluster->discovery.voted_for = may_bootstrap ? survey.candidate_uid : 0;
    if (cluster->discovery.voted_for == cluster->uid && !survey.bootstrap_blocker)
        ms__bootstrap_cluster(cluster);
}
