/* The set of members that a node knows. A view only advances: a member's status and version
 * increase, and a removed member never returns. Two views therefore merge, in any order, by taking
 * the maximum of each field. */
#ifndef MS_CLUSTER_MEMBERSHIP_VIEW_H
#define MS_CLUSTER_MEMBERSHIP_VIEW_H

#include "base/hash_map.h"
#include "cluster/membership/failure_detector.h"
#include "cluster/transport/frame.h"
#include "platform/network.h"

/* An ADMITTED member counts in the quorum's denominator, but does not vote yet. It becomes UP only
 * once all members know of it, so majorities overlap even between views that differ. */
typedef enum { MS__JOINING, MS__ADMITTED, MS__UP, MS__LEAVING } ms__member_status;

typedef struct {
    uint64_t *uids;
    size_t count;
} ms__uid_list;

/* The contents of a member's latest ping. */
typedef struct {
    int64_t received_at;
    uint64_t digest;
    bool has_all_grants;     /* It holds a grant from every member, and suspects none. */
    bool are_grants_expired; /* Its grants to quarantined members have expired. */
    ms__uid_list suspects, quarantined;
} ms__heartbeat_report;

typedef struct {
    /* Gossiped. */
    uint64_t uid;
    uint64_t serial;  /* Its rank by age, assigned when it becomes UP. */
    uint64_t version; /* Of `announcements`. */
    ms__member_status status;
    char name[MS_MAX_NODE_NAME], address[MS_MAX_ADDRESS];
    ms__buffer roles;         /* Strings. */
    ms__buffer announcements; /* The services that it declares; see handover.c. */

    /* Local to this node. */
    struct ms__peer *peer;
    struct ms__endpoint *endpoint;
    ms__detector detector;
    int64_t round_trip;
    int64_t received_grant_end;  /* It does not vote to remove this node before this time. */
    int64_t sent_grant_end;      /* This node does not vote to remove it before this time. */
    int64_t suspects_self_since; /* When it began to suspect this node, or 0. */
    bool is_suspected;
    bool is_quarantined; /* This node never sends it another grant. */
    bool is_superseded;  /* Another process answers at its address. */
    ms__heartbeat_report report;
    uint64_t sent_digest; /* Of the view that it was last sent. */
    struct {
        ms__member_status status;
        bool is_unreachable;
    } published; /* The state that subscribers last received. */
} ms__member;

typedef struct {
    uint64_t id; /* Of the cluster; 0 while this node is in none. */
    int64_t created_at;
    uint64_t digest;
    ms__member *members[MS_MAX_MEMBERS]; /* Oldest first. */
    size_t count;
    ms__map by_uid;
    ms__map tombstones; /* uid -> when this node learnt of the removal */
} ms__view;

static inline bool ms__is_unreachable(const ms__member *member) {
    return member->is_suspected || member->is_quarantined;
}

ms__member *ms__view_find(const ms__view *view, uint64_t uid);
/* Returns nullptr if the view is full. The caller fills in the member, and then calls
 * ms__view_reindex. */
ms__member *ms__view_add(ms__view *view, uint64_t uid);
/* The caller owns the member afterwards. */
void ms__view_remove(ms__view *view, ms__member *member);
/* Sorts the members by age, and recomputes the digest. */
void ms__view_reindex(ms__view *view);
void ms__member_free(ms__member *member);
bool ms__member_has_role(const ms__member *member, const char *role, size_t size);

void ms__view_add_tombstone(ms__view *view, uint64_t uid, int64_t now);
bool ms__view_has_tombstone(const ms__view *view, uint64_t uid);
void ms__view_expire_tombstones(ms__view *view, int64_t now);

void ms__member_write(ms_writer *writer, const ms__member *member);
/* Parses a member and merges it into `view`. Returns it if anything changed, else nullptr. */
ms__member *ms__member_merge(ms__view *view, ms__parser *parser);
void ms__view_write(ms_writer *writer, const ms__view *view, int64_t now);

bool ms__uid_list_contains(const ms__uid_list *list, uint64_t uid);
void ms__uid_list_parse(ms__uid_list *list, ms__parser *parser);

/* A flag for each member of the view, by index. */
typedef bool ms__side[MS_MAX_MEMBERS];

#endif
