/* What a node keeps on disk between runs: the other members of its last cluster, and its highest
 * fencing token. After a restart it bootstraps no cluster while one of those members is silent,
 * since that member may be running the old cluster behind a partition.
 *
 * Only a node with a fixed address keeps a record. All functions run under the loop's lock. */
#ifndef MS_CLUSTER_MEMBERSHIP_MEMBER_RECORD_H
#define MS_CLUSTER_MEMBERSHIP_MEMBER_RECORD_H

#include "cluster/transport/frame.h"
#include "platform/network.h"
#include "platform/state_file.h"
#include "runtime/system.h"

typedef struct {
    uint64_t uid; /* 0 if it was read from the file. */
    char name[MS_MAX_NODE_NAME], address[MS_MAX_ADDRESS];
    bool is_leaving;
} ms__recorded_member;

typedef enum {
    MS__RECORD_DISABLED,
    MS__RECORD_UNREAD,
    MS__RECORD_READING,
    MS__RECORD_MISSING, /* Also if the file cannot be read. */
    MS__RECORD_CORRUPT,
    MS__RECORD_VALID
} ms__record_state;

typedef struct {
    ms__record_state state;
    bool ignores_members; /* The option `forget_members`. */
    char directory[MS__STATE_PATH_BYTES], file_name[MS__STATE_PATH_BYTES];
    char path[MS__STATE_PATH_BYTES]; /* Known once the file has been read. */

    uint64_t cluster_id, token;
    int64_t left_at; /* The wall clock when this node left gracefully, or 0. */
    ms__recorded_member *members;
    size_t member_count;

    uint64_t view_digest; /* Of the view that `members` was copied from. */
    bool is_dirty, is_busy, has_logged_failure;
    int64_t submitted_at, retry_at;
    ms__file_request request;
} ms__member_record;

/* Resets the record for a join with these options. The node's name and seeds are already set. */
void ms__member_record_configure(ms__cluster *cluster, const ms_cluster_options *options,
                                 unsigned port);
/* Reads the file, or writes what has changed. */
void ms__member_record_tick(ms__cluster *cluster);
/* True while a change is not on disk yet, unless the disk has been too slow to wait for. */
bool ms__member_record_is_pending(const ms__cluster *cluster);
/* False while a joining member may be missing from the file. It is not admitted until then. */
bool ms__has_recorded_joiners(const ms__cluster *cluster);
/* Called before this node sends its LEAVE frames. */
void ms__member_record_leave(ms__cluster *cluster);
/* Called if the member with `uid` leaves after this node has sent its LEAVE frames. */
void ms__member_record_remove(ms__cluster *cluster, uint64_t uid);
/* Returns the id of the cluster of which this node was the last member to leave, or 0. */
uint64_t ms__member_record_get_ended_cluster(const ms__cluster *cluster);
/* Stops waiting for the recorded members. */
void ms__member_record_release_endpoints(ms__cluster *cluster);
/* After the loop has closed. */
void ms__member_record_free(ms__member_record *record);

#endif
