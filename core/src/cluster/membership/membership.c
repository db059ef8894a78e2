/* The decisions that a member takes at each tick: which members it suspects, whether it holds the
 * lease, which members to remove and, if it is the oldest, which joining members to promote.
 *
 * A member that is to be removed is first *quarantined*: it never receives another grant. It is
 * removed once all remaining members have quarantined exactly the same set, their grants to that
 * set have expired, and they are a majority. By then its lease has ended, whichever nodes it can
 * reach. */
#include "cluster/membership/membership.h"
#include "cluster/membership/gossip.h"
#include "cluster/membership/split_brain_resolver.h"
#include "cluster/node.h"
#include "cluster/transport/peer.h"

#include <stdio.h>

enum { REPORT_MAX_AGE_HEARTBEATS = 3, STABLE_AFTER_HEARTBEATS = 2, COORDINATED_TIMEOUT_FACTOR = 3 };

static void set_lease(ms__cluster *cluster, int64_t until) {
    /* A lease that an actor may have seen expire has ended, even if it could be renewed now. */
    bool has_expired = cluster->membership.has_lease && !ms__holds_lease(cluster->system);
    if (has_expired) until = 0;
    if (has_expired) ms__cluster_request_tick(cluster);
    atomic_store(&cluster->system->lease_until, until);
    cluster->membership.has_lease = ms__holds_lease(cluster->system);
}

/* Whether the members whose grants last until the end of the lease are a majority. */
[[maybe_unused]] static bool is_lease_granted(const ms__cluster *cluster) {
    const ms__view *view = &cluster->view;
    int64_t until = MS_LOAD_RELAXED(cluster->system->lease_until);
    ms__side side;
    for (size_t i = 0; i < view->count; i++) {
        const ms__member *member = view->members[i];
        side[i] = member == cluster->self ||
                  (!member->is_quarantined && member->received_grant_end >= until);
    }
    return ms__holds_majority(view, side);
}

static void renew_lease(ms__cluster *cluster) {
    bool had_lease = cluster->membership.has_lease;
    set_lease(cluster, cluster->self->status < MS__UP ? 0
                       : cluster->config.is_coordinated
                           ? cluster->coordinator.lease_end
                           : ms__get_lease_end(&cluster->view, cluster->self));
    MS_ASSERT(!cluster->membership.has_lease || cluster->self->status >= MS__UP);
    MS_ASSERT(!cluster->membership.has_lease || cluster->config.is_coordinated ||
              is_lease_granted(cluster));
    if (had_lease && !cluster->membership.has_lease && cluster->services) {
        ms__cluster_log(cluster, MS_LOG_WARN, "%s has lost its lease, and stops what it owns",
                        cluster->config.name);
    }
}

static void update_suspicion(ms__cluster *cluster, ms__member *member) {
    bool is_suspected = member->is_superseded || cluster->now >= member->detector.suspect_at;
    if (is_suspected == member->is_suspected || member->is_quarantined) return;
    member->is_suspected = is_suspected;
    cluster->membership.suspicions_changed_at = cluster->now;
    cluster->events.has_changes = true;
    ms__cluster_log(cluster,
                    cluster->config.is_observer ? MS_LOG_DEBUG
                    : is_suspected              ? MS_LOG_WARN
                                                : MS_LOG_INFO,
                    "%s (%s) is %s", member->name, member->address,
                    is_suspected ? "unreachable" : "reachable again");
    if (member->peer) ms__peer_set_reachable(cluster, member->peer, !is_suspected);
}

static void quarantine_member(ms__cluster *cluster, ms__member *member) {
    MS_ASSERT(member != cluster->self && !cluster->config.is_coordinated);
    if (member->is_quarantined) return;
    member->is_quarantined = cluster->events.has_changes = true;
    if (member->peer) ms__peer_set_reachable(cluster, member->peer, false);
}

static bool is_silent_for(const ms__cluster *cluster, const ms__member *member, int64_t duration) {
    return member->is_suspected && !member->is_quarantined &&
           cluster->now - member->detector.last_received_at >= duration;
}

/* Returns `failure_timeout` if no suspicion has changed in the last two heartbeat intervals, and
 * otherwise twice that. Members detect a failure at different times, and an early decision could
 * remove the first detector instead of the failed node. */
static int64_t get_decision_timeout(const ms__cluster *cluster, int64_t failure_timeout) {
    int64_t stable_duration = cluster->now - cluster->membership.suspicions_changed_at;
    return stable_duration >= STABLE_AFTER_HEARTBEATS * cluster->timing.heartbeat
               ? failure_timeout
               : 2 * failure_timeout;
}

/* Fills `side` with the members that survive the split. Returns false if this node is not one. */
static bool is_on_surviving_side(ms__cluster *cluster, ms__side side) {
    const ms__view *view = &cluster->view;
    int64_t min_report_time = cluster->now - REPORT_MAX_AGE_HEARTBEATS * cluster->timing.heartbeat;
    if (!ms__choose_side(view, cluster->self, min_report_time, !cluster->config.is_coordinated,
                         side))
        return false;
    for (size_t i = 0; i < view->count; i++) {
        if (view->members[i] == cluster->self) return side[i];
    }
    return false;
}

static void adopt_quarantines(ms__cluster *cluster, const ms__member *member) {
    for (size_t i = 0; !member->is_quarantined && i < member->report.quarantined.count; i++) {
        ms__member *other = ms__view_find(&cluster->view, member->report.quarantined.uids[i]);
        if (other && other != cluster->self) quarantine_member(cluster, other);
    }
}

static bool has_same_quarantines(const ms__cluster *cluster, const ms__member *member,
                                 size_t count) {
    const ms__heartbeat_report *report = &member->report;
    if (report->digest != cluster->view.digest || !report->are_grants_expired ||
        report->quarantined.count != count)
        return false;
    for (size_t i = 0; i < count; i++) {
        const ms__member *other = ms__view_find(&cluster->view, report->quarantined.uids[i]);
        if (!other || !other->is_quarantined) return false;
    }
    return true;
}

static void remove_if_agreed(ms__cluster *cluster, size_t quarantined_count) {
    const ms__view *view = &cluster->view;
    for (size_t i = 0; i < view->count; i++) {
        const ms__member *member = view->members[i];
        if (member == cluster->self) continue;
        if (member->is_quarantined ? member->sent_grant_end > cluster->now
                                   : !has_same_quarantines(cluster, member, quarantined_count))
            return;
    }
    for (size_t i = view->count; i--;) {
        const ms__member *member = view->members[i];
        MS_ASSERT(!member->is_quarantined || member->sent_grant_end <= cluster->now);
        if (member->is_quarantined) ms__request_member_removal(cluster, member->uid);
    }
}

/* Returns false if this node is in the minority. */
static bool resolve_by_majority(ms__cluster *cluster) {
    const ms__view *view = &cluster->view;
    bool has_timed_out = false;
    for (size_t i = 0; i < view->count; i++) {
        ms__member *member = view->members[i];
        if (member->is_superseded) {
            member->sent_grant_end = 0;
            quarantine_member(cluster, member);
        }
        adopt_quarantines(cluster, member);
    }
    int64_t failure_timeout = get_decision_timeout(cluster, cluster->timing.failure_timeout);
    for (size_t i = 0; i < view->count; i++)
        has_timed_out |= is_silent_for(cluster, view->members[i], failure_timeout);
    ms__side side;
    if (has_timed_out && !is_on_surviving_side(cluster, side)) return false;
    size_t quarantined_count = 0;
    for (size_t i = 0; i < view->count; i++) {
        if (has_timed_out && !side[i]) quarantine_member(cluster, view->members[i]);
        side[i] = !view->members[i]->is_quarantined;
        quarantined_count += !side[i];
    }
    if (!quarantined_count) return true;
    if (!ms__holds_majority(view, side)) return false;
    remove_if_agreed(cluster, quarantined_count);
    return true;
}

/* The coordinator removes failed nodes. If running nodes cannot reach each other, those outside the
 * largest connected side go down by themselves. Returns false if this node must. */
static bool resolve_with_coordinator(ms__cluster *cluster) {
    const ms__view *view = &cluster->view;
    int64_t failure_timeout =
        get_decision_timeout(cluster, COORDINATED_TIMEOUT_FACTOR * cluster->timing.failure_timeout);
    bool has_timed_out = false;
    for (size_t i = view->count; i--;) {
        ms__member *member = view->members[i];
        if (member->is_superseded) {
            ms__request_member_removal(cluster, member->uid);
            continue;
        }
        has_timed_out |=
            is_silent_for(cluster, member, failure_timeout) ||
            (member->suspects_self_since &&
             member->report.received_at - member->suspects_self_since >= failure_timeout);
    }
    ms__side side;
    return !has_timed_out || is_on_surviving_side(cluster, side);
}

bool ms__is_converged(const ms__cluster *cluster) {
    for (size_t i = 0; i < cluster->view.count; i++) {
        const ms__member *member = cluster->view.members[i];
        if (member == cluster->self) continue;
        if (ms__is_unreachable(member) || member->received_grant_end <= cluster->now ||
            !member->report.has_all_grants || member->report.digest != cluster->view.digest) {
            return false;
        }
    }
    return true;
}

static bool has_older_duplicate_name(const ms__view *view, size_t index) {
    for (size_t i = 0; i < view->count; i++) {
        const ms__member *other = view->members[i];
        bool is_ahead = i < index || other->status > view->members[index]->status;
        if (i != index && is_ahead && !strcmp(other->name, view->members[index]->name)) return true;
    }
    return false;
}

/* Only the oldest member promotes, and only in a converged view, so no two nodes decide
 * differently. */
static void promote_members(ms__cluster *cluster) {
    ms__view *view = &cluster->view;
    if (view->members[0] != cluster->self || view->members[view->count - 1]->status >= MS__UP ||
        !ms__is_converged(cluster) || !ms__has_recorded_joiners(cluster)) {
        return;
    }
    uint64_t serial = 0;
    for (size_t i = 0; i < view->count; i++) {
        ms__member *member = view->members[i];
        if (member->status == MS__JOINING && member != cluster->self &&
            has_older_duplicate_name(view, i)) {
            /* Both joined concurrently. This one is rejected when it retries. */
            ms__request_member_removal(cluster, member->uid);
            return;
        }
    }
    for (size_t i = 0; i < view->count; i++) {
        ms__member *member = view->members[i];
        if (member->status == MS__ADMITTED) member->serial = serial + 1;
        if (member->status < MS__UP) member->status++;
        if (member->serial) serial = member->serial;
    }
    ms__apply_view(cluster);
}

static void go_down_without_quorum(ms__cluster *cluster) {
    size_t reachable_count = 0;
    for (size_t i = 0; i < cluster->view.count; i++)
        reachable_count += !ms__is_unreachable(cluster->view.members[i]);
    char reason[MS__MAX_ERROR_BYTES];
    snprintf(reason, sizeof reason, "it reaches %zu of %zu members and is not in the %s",
             reachable_count, cluster->view.count,
             cluster->config.is_coordinated ? "largest connected group" : "majority");
    ms__cluster_down(cluster, reason);
}

static void check_observed_members(ms__cluster *cluster) {
    for (size_t i = 0; i < cluster->view.count; i++) {
        if (!is_silent_for(cluster, cluster->view.members[i], cluster->timing.failure_timeout))
            return;
    }
    ms__cluster_down(cluster, "no member answers");
}

void ms__membership_tick(ms__cluster *cluster) {
    MS_ASSERT(cluster->view.id && ms__is_participating(cluster));
    MS_ASSERT(cluster->config.is_observer || cluster->self);
    MS_ASSERT(cluster->self == ms__view_find(&cluster->view, cluster->uid));
    for (size_t i = 0; i < cluster->view.count; i++) {
        if (cluster->view.members[i] != cluster->self)
            update_suspicion(cluster, cluster->view.members[i]);
    }
    if (cluster->config.is_observer) {
        check_observed_members(cluster);
    } else if (cluster->config.is_coordinated ? resolve_with_coordinator(cluster)
                                              : resolve_by_majority(cluster)) {
        promote_members(cluster);
        renew_lease(cluster);
        ms__send_gossip(cluster);
    } else {
        go_down_without_quorum(cluster);
    }
}
