/* A snapshot of the endpoints, from which a node decides whether to join or to bootstrap. */
#ifndef MS_CLUSTER_MEMBERSHIP_SURVEY_H
#define MS_CLUSTER_MEMBERSHIP_SURVEY_H

#include "cluster/transport/endpoint.h"

typedef struct {
    size_t total, answering;
    const ms__endpoint *silent; /* Any one that neither answers nor is known to be absent. */
} ms__endpoint_count;

typedef struct {
    ms__endpoint_count seeds, former_members;
    size_t other_seed_count, failed_seed_count; /* A failed seed is absent or foreign. */
    ms__endpoint *best_member;                  /* Of the highest-ranking cluster that answers. */
    const ms__endpoint *foreign_seed;
    const ms__endpoint *advertised;        /* This node's own advertised address. */
    const ms__endpoint *bootstrap_blocker; /* It answers, and does not let this node bootstrap. */
    const ms__endpoint *one_way_member;    /* It reaches this node, but cannot be reached. */
    bool has_silent_recorded;
    uint64_t candidate_uid;  /* The answering seed with the lowest address. */
    int64_t last_absence_at; /* When the last former member became absent. */
} ms__survey;

ms__survey ms__take_survey(const ms__cluster *cluster);
/* Whether a majority answers, and none is silent. */
bool ms__has_quorum(const ms__endpoint_count *count);
/* Whether the members of this node's last cluster can no longer be running it. */
bool ms__is_former_cluster_ended(const ms__cluster *cluster, const ms__survey *survey);
/* Whether `endpoint` is a recorded member that may still be running the last cluster. */
bool ms__is_silent_recorded(const ms__endpoint *endpoint);
bool ms__is_reading_record(const ms__cluster *cluster);
bool ms__is_blocked_by_record(const ms__cluster *cluster, const ms__survey *survey);
/* Whether the members of a running cluster have had time to dial this node. */
bool ms__has_waited_for_members(const ms__cluster *cluster);

#endif
