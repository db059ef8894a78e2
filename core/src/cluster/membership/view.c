/* Adds, removes, serializes and merges the members of a view. */
#include "cluster/membership/view.h"

/* Members converge before each removal, so a tombstone only has to outlive gossip that is in
 * transit. It is gossiped for less time than it is kept, or else it would circulate forever. */
constexpr int64_t TOMBSTONE_GOSSIP_DURATION = 60 * MS_SECOND;
constexpr int64_t TOMBSTONE_LIFETIME = 3600 * MS_SECOND;

ms__member *ms__view_find(const ms__view *view, uint64_t uid) {
    ms__entry *entry = ms__map_find(&view->by_uid, &uid, sizeof uid);
    return entry ? entry->value.pointer : nullptr;
}

ms__member *ms__view_add(ms__view *view, uint64_t uid) {
    if (view->count == MS_MAX_MEMBERS) return nullptr;
    MS_ASSERT(!ms__view_find(view, uid));
    ms__member *member = ms__calloc_or_abort(sizeof *member);
    member->uid = uid;
    ms__map_put_or_abort(&view->by_uid, &uid, sizeof uid)->value.pointer = member;
    return view->members[view->count++] = member;
}

void ms__view_remove(ms__view *view, ms__member *member) {
    size_t kept_count = 0;
    for (size_t i = 0; i < view->count; i++) {
        if (view->members[i] != member) view->members[kept_count++] = view->members[i];
    }
    MS_ASSERT(kept_count + 1 == view->count);
    view->count = kept_count;
    ms__map_remove(&view->by_uid, &member->uid, sizeof member->uid);
    ms__view_reindex(view);
}

void ms__member_free(ms__member *member) {
    ms__buffer_clear(&member->roles);
    ms__buffer_clear(&member->announcements);
    free(member->report.suspects.uids);
    free(member->report.quarantined.uids);
    free(member);
}

static int compare_ages(const void *left, const void *right) {
    const ms__member *a = *(ms__member *const *)left, *b = *(ms__member *const *)right;
    if (a->serial != b->serial) return a->serial - 1 < b->serial - 1 ? -1 : 1; /* 0 sorts last. */
    int order = strcmp(a->address, b->address);
    return order ? order : (a->uid > b->uid) - (a->uid < b->uid);
}

void ms__view_reindex(ms__view *view) {
    qsort(view->members, view->count, sizeof(ms__member *), compare_ages);
    MS_ASSERT(view->count == view->by_uid.count);
    view->digest = view->id;
    for (size_t i = 0; i < view->count; i++) {
        ms__member *member = view->members[i];
        MS_ASSERT(ms__view_find(view, member->uid) == member);
        MS_ASSERT(!ms__view_has_tombstone(view, member->uid) || !view->id);
        member->sent_digest = 0; /* A view can return to an earlier digest. */
        uint64_t fields[] = {view->digest, member->uid, member->serial, member->version,
                             member->status};
        view->digest = ms__hash(fields, sizeof fields);
    }
}

bool ms__member_has_role(const ms__member *member, const char *role, size_t size) {
    ms_reader roles = ms__buffer_reader(&member->roles);
    for (ms_value value; ms_read(&roles, &value);) {
        if (value.as.string.size == size && !memcmp(value.as.string.data, role, size)) return true;
    }
    return false;
}

void ms__view_add_tombstone(ms__view *view, uint64_t uid, int64_t now) {
    if (ms__view_has_tombstone(view, uid)) return;
    ms__map_put_or_abort(&view->tombstones, &uid, sizeof uid)->value.number = (uint64_t)now;
}

bool ms__view_has_tombstone(const ms__view *view, uint64_t uid) {
    return ms__map_find(&view->tombstones, &uid, sizeof uid) != nullptr;
}

static bool is_tombstone_expired(ms__entry *tombstone, void *now) {
    return *(const int64_t *)now - (int64_t)tombstone->value.number >= TOMBSTONE_LIFETIME;
}

void ms__view_expire_tombstones(ms__view *view, int64_t now) {
    ms__map_remove_if(&view->tombstones, is_tombstone_expired, &now);
}

static void write_buffer(ms_writer *writer, const ms__buffer *buffer) {
    ms_write_string(writer, (const char *)buffer->data, buffer->size);
}

void ms__member_write(ms_writer *writer, const ms__member *member) {
    ms__write_number(writer, member->uid);
    ms__write_number(writer, member->status);
    ms__write_number(writer, member->serial);
    ms__write_number(writer, member->version);
    ms_write_text(writer, member->name);
    ms_write_text(writer, member->address);
    write_buffer(writer, &member->roles);
    write_buffer(writer, &member->announcements);
}

static bool are_strings(ms_reader values) {
    for (ms_value value; values.at < values.end;) {
        if (!ms_read(&values, &value) || value.type != MS_STRING) return false;
    }
    return true;
}

ms__member *ms__member_merge(ms__view *view, ms__parser *parser) {
    char name[MS_MAX_NODE_NAME], address[MS_MAX_ADDRESS];
    uint64_t uid = ms__parse_number(parser);
    ms__member_status status = (ms__member_status)ms__parse_count(parser, MS__LEAVING);
    uint64_t serial = ms__parse_number(parser), version = ms__parse_number(parser);
    ms__parse_text(parser, name, sizeof name);
    ms__parse_text(parser, address, sizeof address);
    ms_reader roles = ms__parse_bytes(parser), announcements = ms__parse_bytes(parser);
    parser->has_error |= !are_strings(roles);
    if (parser->has_error) return nullptr;

    ms__member *member = ms__view_find(view, uid);
    bool is_new = !member;
    if (is_new) {
        if (ms__view_has_tombstone(view, uid) || !(member = ms__view_add(view, uid)))
            return nullptr;
        memcpy(member->name, name, strlen(name));
        memcpy(member->address, address, strlen(address));
        ms__buffer_set(&member->roles, roles);
    }
    bool has_changed =
        is_new || status > member->status || serial > member->serial || version > member->version;
    if (status > member->status) member->status = status;
    if (serial > member->serial) member->serial = serial;
    if (version > member->version) {
        member->version = version;
        ms__buffer_set(&member->announcements, announcements);
    }
    return has_changed ? member : nullptr;
}

void ms__view_write(ms_writer *writer, const ms__view *view, int64_t now) {
    ms__write_number(writer, view->id);
    ms__write_number(writer, (uint64_t)view->created_at);
    ms__write_number(writer, view->count);
    for (size_t i = 0; i < view->count; i++) ms__member_write(writer, view->members[i]);
    for (ms__entry *tombstone = nullptr;
         (tombstone = ms__map_next(&view->tombstones, tombstone));) {
        if (now - (int64_t)tombstone->value.number < TOMBSTONE_GOSSIP_DURATION)
            ms__write_number(writer, ms__entry_get_id(tombstone));
    }
}

bool ms__uid_list_contains(const ms__uid_list *list, uint64_t uid) {
    for (size_t i = 0; i < list->count; i++) {
        if (list->uids[i] == uid) return true;
    }
    return false;
}

void ms__uid_list_parse(ms__uid_list *list, ms__parser *parser) {
    list->count = ms__parse_count(parser, MS_MAX_MEMBERS);
    if (list->count)
        list->uids = ms__realloc_or_abort(list->uids, list->count * sizeof *list->uids);
    for (size_t i = 0; i < list->count; i++) list->uids[i] = ms__parse_number(parser);
}
