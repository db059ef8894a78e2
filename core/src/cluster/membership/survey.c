/* Counts the endpoints by their dial results, and evaluates the conditions for bootstrapping. */
#include "cluster/membership/survey.h"
#include "cluster/transport/connection.h"

/* Members keep dialing a seed that they have lost, and have this long to reach it. */
enum { TICKS_BEFORE_BOOTSTRAP = 3 };
/* How long most former members must have refused connections to count as stopped. */
enum { TICKS_TO_CONFIRM_ABSENCE = 600 };
/* Without a member record, a seed learns of a running cluster only when a member dials it. TCP
 * retries a connection to a host that was down at intervals of up to 2 s. */
constexpr int64_t BOOTSTRAP_DELAY_WITHOUT_RECORD = 2500 * MS_MILLISECOND;

static void count_endpoint(ms__endpoint_count *count, const ms__endpoint *endpoint) {
    count->total++;
    count->answering += endpoint->is_self || endpoint->dial_result == MS__ANSWERING;
    if (!endpoint->is_self && endpoint->dial_result != MS__ANSWERING &&
        endpoint->dial_result != MS__ABSENT)
        count->silent = endpoint;
}

bool ms__has_quorum(const ms__endpoint_count *count) {
    return !count->silent && (!count->total || 2 * count->answering > count->total);
}

/* A firewall can also refuse connections. If most former members refuse, all seeds must therefore
 * answer, and the refusals must have lasted for TICKS_TO_CONFIRM_ABSENCE. */
bool ms__is_former_cluster_ended(const ms__cluster *cluster, const ms__survey *survey) {
    return ms__has_quorum(&survey->former_members) ||
           (!survey->former_members.silent && survey->seeds.answering == survey->seeds.total &&
            cluster->now - survey->last_absence_at >=
                TICKS_TO_CONFIRM_ABSENCE * cluster->timing.tick);
}

static bool is_only_recorded(const ms__endpoint *endpoint) {
    return endpoint->is_recorded && !endpoint->is_seed && !endpoint->is_former_member &&
           !endpoint->is_hint;
}

/* The address of a recorded member may belong to a node of an unrelated cluster by now. */
static bool is_unrelated(const ms__cluster *cluster, const ms__endpoint *endpoint) {
    return is_only_recorded(endpoint) && endpoint->summary.seed_hash != cluster->config.seed_hash &&
           endpoint->summary.cluster_id != cluster->record.cluster_id;
}

/* A program that fails the handshake has taken the member's port, so the member is gone. */
bool ms__is_silent_recorded(const ms__endpoint *endpoint) {
    return endpoint->is_recorded && !endpoint->may_be_silent && !endpoint->is_self &&
           (endpoint->dial_result == MS__SILENT ||
            (endpoint->dial_result == MS__FOREIGN && endpoint->has_rejected));
}

static bool is_one_way_member(const ms__cluster *cluster, const ms__endpoint *endpoint) {
    return endpoint->is_hint && !endpoint->is_self && endpoint->dial_result == MS__SILENT &&
           cluster->now - endpoint->hinted_at < cluster->timing.failure_timeout;
}

static bool blocks_bootstrap(const ms__cluster *cluster, const ms__endpoint *endpoint) {
    return is_only_recorded(endpoint) ? endpoint->summary.has_silent_member
                                      : endpoint->summary.voted_for != cluster->uid;
}

ms__survey ms__take_survey(const ms__cluster *cluster) {
    ms__survey survey = {.candidate_uid = cluster->config.has_seeds ? 0 : cluster->uid};
    const char *lowest_address = cluster->config.address;
    ms__entry *cursor = nullptr;
    for (ms__endpoint *endpoint; (endpoint = ms__endpoint_get_next(cluster, &cursor));) {
        bool answering = !endpoint->is_self && endpoint->dial_result == MS__ANSWERING &&
                         !is_unrelated(cluster, endpoint);
        survey.has_silent_recorded |= ms__is_silent_recorded(endpoint);
        if (is_one_way_member(cluster, endpoint)) survey.one_way_member = endpoint;
        if (endpoint->is_seed) count_endpoint(&survey.seeds, endpoint);
        if (endpoint->is_former_member) count_endpoint(&survey.former_members, endpoint);
        if (endpoint->is_former_member && endpoint->dial_result == MS__ABSENT)
            survey.last_absence_at = ms__max(survey.last_absence_at, endpoint->failing_since);
        if (cluster->config.is_advertised && !strcmp(endpoint->address, cluster->config.address))
            survey.advertised = endpoint;
        if (endpoint->is_seed && !endpoint->is_self) {
            survey.other_seed_count++;
            survey.failed_seed_count +=
                endpoint->dial_result == MS__FOREIGN || endpoint->dial_result == MS__ABSENT;
            if (endpoint->dial_result == MS__FOREIGN) survey.foreign_seed = endpoint;
        }
        if (answering && endpoint->summary.cluster_id &&
            (!survey.best_member ||
             ms__node_summary_outranks(&endpoint->summary, &survey.best_member->summary))) {
            survey.best_member = endpoint;
        }
        if (answering && blocks_bootstrap(cluster, endpoint)) survey.bootstrap_blocker = endpoint;
        if (endpoint->is_self ? !endpoint->is_seed : !answering || !endpoint->summary.is_seed)
            continue;
        const char *address =
            endpoint->is_self ? cluster->config.address : endpoint->connection->advertised;
        if (survey.candidate_uid && strcmp(address, lowest_address) >= 0) continue;
        lowest_address = address;
        survey.candidate_uid = endpoint->is_self ? cluster->uid : endpoint->uid;
    }
    return survey;
}

bool ms__is_reading_record(const ms__cluster *cluster) {
    return cluster->record.state == MS__RECORD_UNREAD ||
           cluster->record.state == MS__RECORD_READING;
}

bool ms__is_blocked_by_record(const ms__cluster *cluster, const ms__survey *survey) {
    return survey->has_silent_recorded || cluster->record.state == MS__RECORD_CORRUPT;
}

bool ms__has_waited_for_members(const ms__cluster *cluster) {
    /* On loopback and in a simulation, a host refuses a connection at once. */
    bool needs_long_delay = !ms__was_ever_up(cluster) &&
                            cluster->record.state != MS__RECORD_VALID &&
                            !cluster->config.on_loopback && !cluster->system->platform->is_virtual;
    int64_t waited = cluster->now - cluster->discovery.started_at;
    return !cluster->config.has_seeds ||
           (waited >= TICKS_BEFORE_BOOTSTRAP * cluster->timing.tick &&
            (!needs_long_delay || waited >= BOOTSTRAP_DELAY_WITHOUT_RECORD));
}
