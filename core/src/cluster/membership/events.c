/* Membership events. Each member stores the state that was last published for it, and a new
 * subscriber receives exactly that state, so it sees every change once. */
#include "cluster/membership/events.h"
#include "cluster/node.h"
#include "cluster/status.h"
#include "runtime/actor/send.h"
#include "runtime/observe/topics.h"

/* The leading zero byte avoids collisions with users' topics. */
static const char TOPIC[] = "\0cluster";

/* Sends to all subscribers if `to` is 0. */
static void send_event(ms_domain *domain, ms_id to, const char *tag, const ms_value *role,
                       const ms__member *member, bool is_removed) {
    ms_writer writer;
    ms_writer_init(&writer, domain);
    ms_write_text(&writer, tag);
    if (role) ms_write_string(&writer, role->as.string.data, role->as.string.size);
    if (member) {
        ms__write_member(&writer, member, is_removed);
    } else {
        ms_write_nil(&writer);
    }
    ms_msg *event = ms_writer_finish(&writer);
    if (!event) return;
    event->flags |= MS__NOTIFICATION;
    if (to) {
        ms__deliver_after_inbox(domain, to, event);
    } else {
        ms__topic_send_by_name(domain, &domain->system->events, TOPIC, sizeof TOPIC, event);
        ms__msg_free(&domain->pool, event);
    }
}

static void publish_event(ms__cluster *cluster, const char *tag, const ms__member *member) {
    send_event(cluster->domain, 0, tag, nullptr, member, false);
}

static const ms__member *find_leader(const ms__view *view, const ms_value *role) {
    for (size_t i = 0; i < view->count; i++) {
        const ms__member *member = view->members[i];
        if (member->status == MS__UP && !ms__is_unreachable(member) &&
            (!role || ms__member_has_role(member, role->as.string.data, role->as.string.size))) {
            return member;
        }
    }
    return nullptr;
}

static ms_value get_role(const ms__entry *entry) {
    return (ms_value){.type = MS_STRING, .as.string = {entry->key, entry->key_size}};
}

static void publish_leader(ms__cluster *cluster, const ms_value *role, uint64_t *published) {
    const ms__member *leader = find_leader(&cluster->view, role);
    if ((leader ? leader->uid : 0) == *published) return;
    *published = leader ? leader->uid : 0;
    send_event(cluster->domain, 0, role ? "role_leader_changed" : "leader_changed", role, leader,
               false);
}

static void publish_member(ms__cluster *cluster, ms__member *member) {
    if (member->status < MS__UP) return;
    if (member->published.status < MS__UP) {
        publish_event(cluster, "member_up", member);
        ms_reader roles = ms__buffer_reader(&member->roles);
        for (ms_value role; ms_read(&roles, &role);) {
            ms__map_put_or_abort(&cluster->events.role_leaders, role.as.string.data,
                                 role.as.string.size);
        }
    }
    if (member->status == MS__LEAVING && member->published.status != MS__LEAVING)
        publish_event(cluster, "member_leaving", member);
    bool is_unreachable = ms__is_unreachable(member);
    if (is_unreachable != member->published.is_unreachable) {
        publish_event(cluster, is_unreachable ? "member_unreachable" : "member_reachable", member);
    }
    member->published.status = member->status;
    member->published.is_unreachable = is_unreachable;
}

void ms__publish_member_changes(ms__cluster *cluster) {
    if (!cluster->events.has_changes) return;
    cluster->events.has_changes = false;
    for (size_t i = 0; i < cluster->view.count; i++)
        publish_member(cluster, cluster->view.members[i]);
    publish_leader(cluster, nullptr, &cluster->events.leader_uid);
    for (ms__entry *entry = nullptr;
         (entry = ms__map_next(&cluster->events.role_leaders, entry));) {
        ms_value role = get_role(entry);
        publish_leader(cluster, &role, &entry->value.number);
    }
}

void ms__publish_member_removal(ms__cluster *cluster, const ms__member *member) {
    if (member->published.status >= MS__UP)
        send_event(cluster->domain, 0, "member_removed", nullptr, member, true);
}

static void send_current_state(ms__cluster *cluster, ms_domain *domain) {
    const ms__view *view = &cluster->view;
    ms_id self = ms_self(domain);
    for (size_t i = 0; i < view->count; i++) {
        const ms__member *member = view->members[i];
        if (member->status >= MS__UP) send_event(domain, self, "member_up", nullptr, member, false);
        if (member->status == MS__LEAVING)
            send_event(domain, self, "member_leaving", nullptr, member, false);
        if (member->published.is_unreachable)
            send_event(domain, self, "member_unreachable", nullptr, member, false);
    }
    if (cluster->events.leader_uid)
        send_event(domain, self, "leader_changed", nullptr, find_leader(view, nullptr), false);
    for (ms__entry *entry = nullptr;
         (entry = ms__map_next(&cluster->events.role_leaders, entry));) {
        ms_value role = get_role(entry);
        if (entry->value.number)
            send_event(domain, self, "role_leader_changed", &role, find_leader(view, &role), false);
    }
}

int ms_cluster_subscribe(ms_domain *domain) {
    ms__cluster *cluster = ms__cluster_enter(domain, false);
    if (cluster) ms__publish_member_changes(cluster);
    int status = ms_subscribe(domain, TOPIC, sizeof TOPIC);
    if (!cluster) return status;
    if (status == MS_OK) send_current_state(cluster, domain);
    ms_loop_leave(domain);
    return status;
}

void ms_cluster_unsubscribe(ms_domain *domain) { ms_unsubscribe(domain, TOPIC, sizeof TOPIC); }
