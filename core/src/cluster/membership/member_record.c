/* Reads and writes the member record. The file is text:
 *
 *   moonstage-members 1 cluster ID token NUMBER left MICROSECONDS count NUMBER
 *   up ADDRESS NAME
 *   leaving ADDRESS NAME
 */
#include "cluster/membership/member_record.h"

#include "base/address.h"
#include "cluster/node.h"
#include "cluster/transport/endpoint.h"

#include <inttypes.h>
#include <stdio.h>

#define HEADER_FORMAT(hex, decimal)                                                                \
    "moonstage-members 1 cluster %" hex " token %" decimal " left %" decimal " count %" decimal

enum { MAX_LINE_BYTES = 512, MAX_TICKS_PER_WRITE = 20 };
constexpr int64_t RETRY_INTERVAL = 5 * MS_SECOND;
/* A member that was leaving when this node left has stopped what it owned after this long. */
constexpr int64_t MAX_LEAVE_MICROSECONDS = 60 * MS_SECOND / 1000;

static void resize_members(ms__member_record *record, size_t count) {
    if (count > record->member_count)
        record->members = ms__realloc_or_abort(record->members, count * sizeof *record->members);
    record->member_count = count;
}

/* ---- The file's format ---- */

static bool append_line(ms__buffer *contents, const char *line) {
    return ms__buffer_add(contents, line, strlen(line));
}

static bool serialize_record(const ms__member_record *record, ms__buffer *contents) {
    char line[MAX_LINE_BYTES];
    snprintf(line, sizeof line, HEADER_FORMAT("016" PRIx64, PRIu64) "\n", record->cluster_id,
             ms__limit_token(record->token), (uint64_t)record->left_at,
             (uint64_t)record->member_count);
    bool is_complete = append_line(contents, line);
    for (size_t i = 0; i < record->member_count; i++) {
        const ms__recorded_member *member = &record->members[i];
        snprintf(line, sizeof line, "%s %s %s\n", member->is_leaving ? "leaving" : "up",
                 member->address, member->name);
        is_complete &= append_line(contents, line);
    }
    return is_complete;
}

/* Returns false unless a whole line without control characters follows. */
static bool read_line(ms_reader *input, char line[static MAX_LINE_BYTES]) {
    for (size_t size = 0; input->at < input->end && size < MAX_LINE_BYTES; size++) {
        uint8_t byte = *input->at++;
        line[size] = (char)(byte == '\n' ? '\0' : byte);
        if (byte < ' ') return byte == '\n';
    }
    return false;
}

static bool parse_member(const char *line, ms__recorded_member *member) {
    static_assert(MS_MAX_ADDRESS == 256 && MS_MAX_NODE_NAME == 64, "the widths below");
    char status[sizeof "leaving"];
    ms__address address;
    *member = (ms__recorded_member){};
    if (sscanf(line, "%7s %255s %63s", status, member->address, member->name) != 3) return false;
    member->is_leaving = !strcmp(status, "leaving");
    return (member->is_leaving || !strcmp(status, "up")) &&
           ms__address_parse(member->address, &address);
}

static bool parse_record(ms_reader input, ms__member_record *record) {
    char line[MAX_LINE_BYTES];
    uint64_t left_at, count;
    if (!read_line(&input, line) ||
        // NOLINTNEXTLINE(bugprone-unchecked-string-*): the range checks below catch an overflow.
        sscanf(line, HEADER_FORMAT(SCNx64, SCNu64), &record->cluster_id, &record->token, &left_at,
               &count) != 4 ||
        record->token > MS__MAX_TOKEN || left_at > INT64_MAX || count > MS_MAX_MEMBERS) {
        return false;
    }
    record->left_at = (int64_t)left_at;
    resize_members(record, count);
    for (size_t i = 0; i < count; i++) {
        if (!read_line(&input, line) || !parse_member(line, &record->members[i])) return false;
    }
    return input.at == input.end;
}

/* ---- Reading and writing ---- */

static void log_failure(ms__cluster *cluster, const char *operation) {
    ms__member_record *record = &cluster->record;
    if (record->has_logged_failure) return;
    record->has_logged_failure = true;
    ms__cluster_log(
        cluster, MS_LOG_WARN,
        "cannot %s %s: %s; a node without this file may bootstrap a second cluster when it "
        "restarts during a partition; set state_directory to a writable directory",
        operation, record->request.path, uv_strerror(record->request.error));
}

static void add_endpoints(ms__cluster *cluster) {
    const ms__member_record *record = &cluster->record;
    bool has_leave_ended = record->left_at && ms_wall_clock(cluster->system) - record->left_at >
                                                  MAX_LEAVE_MICROSECONDS;
    for (size_t i = 0; i < record->member_count; i++) {
        const ms__recorded_member *member = &record->members[i];
        ms__endpoint *endpoint = ms__endpoint_get(cluster, member->address);
        endpoint->is_recorded = true;
        endpoint->may_be_silent =
            record->ignores_members || (member->is_leaving && has_leave_ended);
        memcpy(endpoint->name, member->name, sizeof endpoint->name);
    }
}

static void finish_read(ms__cluster *cluster) {
    ms__member_record *record = &cluster->record;
    const ms__file_request *request = &record->request;
    memcpy(record->path, request->path, sizeof record->path);
    if (request->error) {
        record->state = MS__RECORD_MISSING;
        if (request->error != UV_ENOENT) log_failure(cluster, "read");
    } else if (parse_record(ms__buffer_reader(&request->contents), record)) {
        record->state = MS__RECORD_VALID;
        ms__fencing_restore(cluster, record->cluster_id, record->token);
        if (!cluster->view.id && !cluster->config.is_coordinated) add_endpoints(cluster);
    } else {
        record->state = record->ignores_members ? MS__RECORD_MISSING : MS__RECORD_CORRUPT;
        record->cluster_id = record->member_count = 0;
        ms__cluster_log(cluster, MS_LOG_WARN, "%s is corrupt, and is replaced once %s is a member",
                        record->path, cluster->config.name);
    }
}

static void finish_request(ms__file_request *request) {
    ms__cluster *cluster = (ms__cluster *)((char *)request - offsetof(ms__cluster, record.request));
    ms__member_record *record = &cluster->record;
    MS_ASSERT(record->is_busy);
    record->is_busy = false;
    if (!cluster->network) return;
    cluster->now = ms__get_lease_time(cluster->system);
    if (record->state == MS__RECORD_READING) finish_read(cluster);
    if (request->is_write && request->error) {
        log_failure(cluster, "write");
        record->retry_at = cluster->now + RETRY_INTERVAL;
    }
    ms__cluster_request_tick(cluster);
}

static void submit_request(ms__cluster *cluster, bool is_write) {
    ms__member_record *record = &cluster->record;
    ms__file_request *request = &record->request;
    MS_ASSERT(!record->is_busy);
    request->contents.size = 0;
    if (is_write && !serialize_record(record, &request->contents)) return;
    request->is_write = is_write;
    request->on_done = finish_request;
    memcpy(request->directory, record->directory, sizeof request->directory);
    memcpy(request->name, record->file_name, sizeof request->name);
    record->is_busy = true;
    record->is_dirty = false;
    record->retry_at = MS_FOREVER;
    record->submitted_at = cluster->now;
    cluster->system->platform->submit_file_request(cluster->system, request);
}

/* ---- Following the view ---- */

static bool is_recordable(const ms__cluster *cluster, const ms__member *member) {
    ms__address address;
    return member != cluster->self && *member->name && !strchr(member->address, ' ') &&
           ms__address_parse(member->address, &address);
}

static void copy_view(ms__cluster *cluster) {
    ms__member_record *record = &cluster->record;
    const ms__view *view = &cluster->view;
    size_t previous_count = record->member_count, count = 0;
    resize_members(record, view->count);
    for (size_t i = 0; i < view->count; i++) {
        const ms__member *member = view->members[i];
        if (!is_recordable(cluster, member)) continue;
        ms__recorded_member *copy = &record->members[count++];
        bool is_leaving = member->status == MS__LEAVING;
        record->is_dirty |=
            count > previous_count || copy->uid != member->uid || copy->is_leaving != is_leaving;
        *copy = (ms__recorded_member){.uid = member->uid, .is_leaving = is_leaving};
        memcpy(copy->name, member->name, sizeof copy->name);
        memcpy(copy->address, member->address, sizeof copy->address);
    }
    record->is_dirty |=
        count != previous_count || record->cluster_id != view->id || record->left_at;
    record->member_count = count;
    record->cluster_id = view->id;
    record->left_at = 0;
    record->view_digest = view->digest;
    record->state = MS__RECORD_VALID;
}

static bool has_been_read(const ms__member_record *record) {
    return record->state > MS__RECORD_READING;
}

void ms__member_record_tick(ms__cluster *cluster) {
    ms__member_record *record = &cluster->record;
    if (record->state == MS__RECORD_UNREAD && !record->is_busy) {
        record->state = MS__RECORD_READING;
        submit_request(cluster, false);
    }
    if (!has_been_read(record)) return;
    if (cluster->self) {
        if (record->view_digest != cluster->view.digest) copy_view(cluster);
        record->is_dirty |= record->token != cluster->handover.highest_token;
        record->token = cluster->handover.highest_token;
    }
    if (!record->is_busy && (record->is_dirty || cluster->now >= record->retry_at))
        submit_request(cluster, true);
}

bool ms__member_record_is_pending(const ms__cluster *cluster) {
    const ms__member_record *record = &cluster->record;
    if (!record->is_busy) return record->is_dirty;
    return cluster->now - record->submitted_at < MAX_TICKS_PER_WRITE * cluster->timing.tick;
}

bool ms__has_recorded_joiners(const ms__cluster *cluster) {
    const ms__member_record *record = &cluster->record;
    if (!cluster->self || record->state == MS__RECORD_DISABLED) return true;
    bool is_outdated = has_been_read(record) && record->view_digest != cluster->view.digest;
    if (!is_outdated && !ms__member_record_is_pending(cluster)) return true;
    for (size_t i = 0; i < cluster->view.count; i++) {
        if (cluster->view.members[i]->status == MS__JOINING) return false;
    }
    return true;
}

void ms__member_record_leave(ms__cluster *cluster) {
    ms__member_record *record = &cluster->record;
    if (!has_been_read(record) || !cluster->self) return;
    copy_view(cluster);
    record->token = cluster->handover.highest_token;
    record->left_at = ms_wall_clock(cluster->system);
    record->is_dirty = true;
}

void ms__member_record_remove(ms__cluster *cluster, uint64_t uid) {
    ms__member_record *record = &cluster->record;
    for (size_t i = 0; i < record->member_count; i++) {
        if (record->members[i].uid != uid) continue;
        record->members[i] = record->members[--record->member_count];
        record->is_dirty = true;
        ms__cluster_request_tick(cluster);
        return;
    }
}

uint64_t ms__member_record_get_ended_cluster(const ms__cluster *cluster) {
    const ms__member_record *record = &cluster->record;
    bool was_last = record->state == MS__RECORD_VALID && record->left_at && !record->member_count;
    return was_last ? record->cluster_id : 0;
}

void ms__member_record_release_endpoints(ms__cluster *cluster) {
    ms__entry *cursor = nullptr;
    for (ms__endpoint *endpoint; (endpoint = ms__endpoint_get_next(cluster, &cursor));)
        endpoint->is_recorded = false;
}

/* The hash of the seeds separates unrelated clusters that use the same names and ports. */
void ms__member_record_configure(ms__cluster *cluster, const ms_cluster_options *options,
                                 unsigned port) {
    ms__member_record *record = &cluster->record;
    record->state = port ? MS__RECORD_UNREAD : MS__RECORD_DISABLED;
    record->ignores_members = options->forget_members;
    snprintf(record->directory, sizeof record->directory, "%s",
             options->state_directory ? options->state_directory : "");
    snprintf(record->file_name, sizeof record->file_name, "%s-%u-%016" PRIx64 ".members",
             cluster->config.name, port, cluster->config.seed_hash);
    record->cluster_id = record->token = record->view_digest = record->member_count = 0;
    record->left_at = 0;
    record->retry_at = MS_FOREVER;
    record->is_dirty = record->has_logged_failure = false;
}

void ms__member_record_free(ms__member_record *record) {
    free(record->members);
    ms__buffer_clear(&record->request.contents);
}
