/* Builds the `problem` field of a node's status, which says what the node is waiting for. */
#include "cluster/membership/wait_reason.h"
#include "cluster/membership/survey.h"

static void explain_missing_quorum(const ms__cluster *cluster, ms__text *text, bool is_for_seeds) {
    ms__text_print(text, "it waits for %s",
                   cluster->config.is_coordinated ? "the members that its coordinator lists"
                   : is_for_seeds                 ? "its seeds"
                                                  : "its former members");
    ms__entry *cursor = nullptr;
    for (ms__endpoint *endpoint; (endpoint = ms__endpoint_get_next(cluster, &cursor));) {
        if (!(is_for_seeds ? endpoint->is_seed : endpoint->is_former_member) || endpoint->is_self)
            continue;
        if (endpoint->dial_result != MS__ANSWERING)
            ms__text_print(text, "; %s: %s", endpoint->address, endpoint->reason);
    }
    if (cluster->config.is_observer) {
        ms__text_print(text, "; check the address, and that the cluster is running");
    } else if (cluster->config.is_coordinated) {
        ms__text_print(text, "; each must listen on, or advertise, an address that all can reach");
    } else {
        ms__text_print(
            text, is_for_seeds
                      ? "; start them or correct the list: to bootstrap a cluster, most "
                        "must run, and none be silent"
                      : "; if their hosts are permanently lost, restart the remaining nodes with "
                        "forget_members = true");
    }
}

/* The advice comes first, because a long list is truncated. */
static void explain_record(const ms__cluster *cluster, ms__text *text) {
    bool is_corrupt = cluster->record.state == MS__RECORD_CORRUPT;
    ms__text_print(text,
                   "%s, which may still be running; if all of them have stopped, join with "
                   "forget_members = true, or delete %s and restart",
                   is_corrupt ? "a corrupt file hides the members of its last cluster"
                              : "it waits for members of its last cluster",
                   cluster->record.path);
    ms__entry *cursor = nullptr;
    for (ms__endpoint *endpoint; (endpoint = ms__endpoint_get_next(cluster, &cursor));) {
        if (ms__is_silent_recorded(endpoint))
            ms__text_print(text, "; %s (%s): %s", endpoint->name, endpoint->address,
                           endpoint->reason);
    }
}

void ms__explain_wait(const ms__cluster *cluster, ms__text *text) {
    ms__survey survey = ms__take_survey(cluster);
    if (*cluster->coordinator.error_message) {
        ms__text_print(text, "%s", cluster->coordinator.error_message);
    } else if (cluster->view.id) {
        ms__text_print(text, "it waits until every member can reach it at %s",
                       cluster->config.address);
        if (cluster->config.is_advertised)
            ms__text_print(text, " (it listens on %s)", cluster->config.bound_address);
    } else if (survey.best_member) {
        ms__text_print(text, "it waits for %s to admit it", survey.best_member->address);
    } else if (cluster->config.is_coordinated && survey.other_seed_count) {
        explain_missing_quorum(cluster, text, true);
    } else if (cluster->config.is_coordinated) {
        ms__text_print(text, "it waits for its coordinator to let it bootstrap a cluster");
    } else if (!ms__has_quorum(&survey.seeds) || !ms__is_former_cluster_ended(cluster, &survey)) {
        explain_missing_quorum(cluster, text, !ms__has_quorum(&survey.seeds));
    } else if (ms__is_reading_record(cluster)) {
        ms__text_print(text, "it is still reading its state file %s", cluster->record.file_name);
    } else if (ms__is_blocked_by_record(cluster, &survey)) {
        explain_record(cluster, text);
    } else if (survey.one_way_member) {
        ms__text_print(text, "it cannot reach %s, a member that reaches this node: %s",
                       survey.one_way_member->address, survey.one_way_member->reason);
    } else if (survey.bootstrap_blocker && survey.bootstrap_blocker->summary.has_silent_member) {
        ms__text_print(text,
                       "the node at %s waits for members of its last cluster; its log names them",
                       survey.bootstrap_blocker->address);
    } else if (!ms__has_waited_for_members(cluster)) {
        ms__text_print(text, "it waits briefly for a running cluster to contact it");
    } else {
        ms__text_print(text, "its seeds answer, but have not bootstrapped a cluster; set the same "
                             "list of seeds on every node");
    }
}
