/* The life cycle of a node: joining, periodic ticks, going down and rejoining, and leaving. */
#include "cluster/node.h"
#include "cluster/membership/bootstrap.h"
#include "cluster/membership/events.h"
#include "cluster/membership/gossip.h"
#include "cluster/membership/heartbeat.h"
#include "cluster/membership/membership.h"
#include "cluster/options.h"
#include "cluster/sharding/handover.h"
#include "cluster/sharding/shard_region.h"
#include "cluster/transport/connection.h"
#include "cluster/transport/endpoint.h"
#include "cluster/transport/fault_injection.h"
#include "cluster/transport/peer.h"
#include "runtime/event_loop.h"

#include <errno.h>
#include <stdio.h>

constexpr int64_t BASE_TICK_DELAY = MS_MILLISECOND;
constexpr int64_t TICK_DELAY_PER_MEMBER = MS_MILLISECOND / 5;
constexpr int64_t TOMBSTONE_SWEEP_INTERVAL = 60 * MS_SECOND;

static void advance_phase(ms__cluster *cluster, ms__node_phase phase) {
    if (cluster->lifecycle.phase < phase) cluster->lifecycle.phase = phase;
}

/* Derives the state that ms_cluster_state returns. */
static void publish_state(ms__cluster *cluster) {
    const ms__member *self = cluster->self;
    ms_node_state state = !cluster->network               ? MS_NODE_OFF
                          : ms__is_leaving(cluster)       ? MS_NODE_LEAVING
                          : !cluster->view.id             ? MS_NODE_SEEKING
                          : self && self->status < MS__UP ? MS_NODE_JOINING
                                                          : MS_NODE_UP;
    if (state == MS_NODE_UP) {
        /* From now on, `is_former_member` replaces the member record. */
        if (!ms__was_ever_up(cluster)) ms__member_record_release_endpoints(cluster);
        if (cluster->lifecycle.history == MS__REJOINING)
            ms__cluster_log(cluster, MS_LOG_INFO, "%s is up again", cluster->config.name);
        cluster->lifecycle.history = MS__HAS_BEEN_UP;
    }
    atomic_store(&cluster->lifecycle.state, state);
}

void ms__cluster_schedule_tick(ms__cluster *cluster, int64_t time) {
    if (!cluster->network || time >= cluster->ticks.next_at) return;
    cluster->ticks.next_at = time;
    cluster->network->set_timer(cluster->network, time - ms__get_suspended_time(cluster->system));
}

void ms__cluster_request_tick(ms__cluster *cluster) {
    int64_t delay = BASE_TICK_DELAY + TICK_DELAY_PER_MEMBER * (int64_t)cluster->view.count;
    ms__cluster_schedule_tick(cluster, cluster->now + delay / MS_MILLISECOND * MS_MILLISECOND);
}

/* The first incarnation's uid is the system's node id, so a node that never goes down rewrites no
 * refs. */
static void begin_incarnation(ms__cluster *cluster) {
    uint64_t mask = cluster->incarnation_count++ ? ms_random(cluster->domain) : 0;
    atomic_store(&cluster->mask, mask);
    cluster->uid = cluster->system->node ^ mask;
    cluster->discovery.started_at = cluster->now;
    cluster->discovery.join_requested_at = cluster->coordinator.lease_end =
        cluster->coordinator.requested_lease_end = 0;
    cluster->coordinator.suspended_time = ms__get_suspended_time(cluster->system);
    cluster->discovery.has_silent_member = true;
    cluster->coordinator.allows_bootstrap = false;
    if (cluster->config.is_coordinated) ms__set_seeds(cluster, nullptr, 0);
}

static void mark_former_members(ms__cluster *cluster) {
    ms__entry *cursor = nullptr;
    for (ms__endpoint *endpoint; (endpoint = ms__endpoint_get_next(cluster, &cursor));)
        endpoint->is_former_member = false;
    for (size_t i = 0; i < cluster->view.count; i++) {
        const ms__member *member = cluster->view.members[i];
        if (member->status >= MS__ADMITTED)
            ms__endpoint_get(cluster, member->address)->is_former_member = true;
    }
}

static void end_incarnation(ms__cluster *cluster) {
    ms__view *view = &cluster->view;
    cluster->membership.has_lease = false;
    atomic_store(&cluster->system->lease_until, 0);
    ms__handover_reset(cluster);
    for (size_t i = view->count; i--;) {
        if (view->members[i] != cluster->self) ms__remove_member(cluster, view->members[i]);
    }
    if (cluster->self) ms__remove_member(cluster, cluster->self);
    for (ms__peer *peer = ms__get_first_active_peer(cluster); peer; peer = peer->next_active)
        ms__peer_remove(cluster, peer);
    MS_ASSERT(!view->count && !view->by_uid.count && !cluster->self);
    view->id = cluster->discovery.voted_for = 0;
    ms__map_clear(&view->tombstones);
    ms__publish_member_changes(cluster);
    ms__map_clear(&cluster->events.role_leaders);
}

static bool is_ending(const ms__cluster *cluster) {
    return cluster->lifecycle.phase == MS__PHASE_FAILED ||
           cluster->lifecycle.phase >= MS__PHASE_SAVING_RECORD;
}

/* Makes a later tick stop the node. */
static void request_end(ms__cluster *cluster) {
    if (is_ending(cluster)) return;
    cluster->lifecycle.phase = ms__has_sent_leave(cluster) ? MS__PHASE_SAVING_RECORD
                               : ms__is_leaving(cluster)   ? MS__PHASE_STOPPING
                                                           : MS__PHASE_FAILED;
}

void ms__cluster_down(ms__cluster *cluster, const char *reason) {
    if (ms__has_sent_leave(cluster)) request_end(cluster);
    ms__cluster_request_tick(cluster);
    if (!cluster->view.id && is_ending(cluster)) return;
    ms__cluster_log(cluster, cluster->view.id ? MS_LOG_WARN : MS_LOG_DEBUG,
                    "%s is down, because %s%s", cluster->config.name, reason,
                    ms__is_leaving(cluster) ? "" : "; it will join again when it can");
    if (cluster->self && cluster->self->status >= MS__UP && !cluster->config.is_coordinated)
        mark_former_members(cluster);
    end_incarnation(cluster);
    ms__connections_close_all(cluster);
    ms__entry *cursor = nullptr;
    for (ms__endpoint *endpoint; (endpoint = ms__endpoint_get_next(cluster, &cursor));) {
        endpoint->dial_result = MS__SILENT;
        endpoint->is_hint = false;
        endpoint->failing_since = cluster->now;
    }
    begin_incarnation(cluster);
    if (ms__was_ever_up(cluster)) cluster->lifecycle.history = MS__REJOINING;
    if (ms__is_leaving(cluster)) {
        request_end(cluster);
    } else if (!is_ending(cluster)) {
        cluster->lifecycle.phase = MS__PHASE_RECOVERING;
    }
    publish_state(cluster);
}

void ms__cluster_fail(ms__cluster *cluster, const char *format, ...) {
    if (is_ending(cluster)) return;
    ms__text text =
        ms__text_init(cluster->lifecycle.error_message, sizeof cluster->lifecycle.error_message);
    va_list arguments;
    va_start(arguments, format);
    ms__text_vprint(&text, format, arguments);
    va_end(arguments);
    request_end(cluster);
    ms__cluster_request_tick(cluster);
}

/* Must not be called from a connection's callback, which would then use freed memory. */
static void stop_node(ms__cluster *cluster) {
    ms__network *network = cluster->network;
    if (!network) return;
    cluster->lifecycle.phase = MS__PHASE_STOPPING;
    atomic_store(&cluster->lifecycle.state, MS_NODE_LEAVING);
    end_incarnation(cluster);
    ms__connections_close_all(cluster);
    ms__connections_tick(cluster);
    ms__endpoints_clear(cluster);
    cluster->network = nullptr;
    cluster->lifecycle.phase = MS__PHASE_OFF;
    network->destroy(network);
    publish_state(cluster);
    /* ms_resolve may have added an unknown peer before the state became MS_NODE_OFF. */
    for (ms__peer *peer = ms__get_first_active_peer(cluster); peer; peer = peer->next_active)
        ms__peer_remove(cluster, peer);
    ms_loop_expect(cluster->system, -1);
}

/* Actors may keep sending, so this waits only for the messages sent before its first call. */
static bool has_unacknowledged_messages(ms__cluster *cluster) {
    bool has_unacknowledged = false;
    for (ms__peer *peer = ms__get_first_active_peer(cluster); peer; peer = peer->next_active) {
        if (cluster->lifecycle.phase < MS__PHASE_FLUSHING)
            peer->final_offset = MS_LOAD_RELAXED(peer->written);
        has_unacknowledged |= MS_LOAD_RELAXED(peer->state) == MS__REACHABLE &&
                              peer->final_offset > MS_LOAD_RELAXED(peer->acknowledged);
    }
    advance_phase(cluster, MS__PHASE_FLUSHING);
    return has_unacknowledged;
}

/* The ping that follows each LEAVE frame makes that member confirm the removal in its pong. */
static void send_leave(ms__cluster *cluster) {
    for (size_t i = 0; i < cluster->view.count; i++) {
        const ms__endpoint *endpoint = cluster->view.members[i]->endpoint;
        if (!endpoint || !endpoint->connection) continue;
        ms_writer writer;
        ms__frame_begin(cluster, &writer, MS__LEAVE);
        ms__frame_send(endpoint->connection, &writer);
        ms__send_ping(cluster, endpoint->connection);
    }
    advance_phase(cluster, MS__PHASE_LEAVE_SENT);
    cluster->lifecycle.leave_sent_at = cluster->now;
    ms__member_record_leave(cluster);
    end_incarnation(cluster);
    ms__cluster_request_tick(cluster);
}

static bool awaits_leave_confirmation(const ms__cluster *cluster) {
    ms__entry *cursor = nullptr;
    for (const ms__endpoint *endpoint; (endpoint = ms__endpoint_get_next(cluster, &cursor));) {
        if (endpoint->connection && endpoint->summary.cluster_id)
            return cluster->now - cluster->lifecycle.leave_sent_at <= 2 * cluster->timing.heartbeat;
    }
    return false;
}

static void continue_leaving(ms__cluster *cluster) {
    ms__member *self = cluster->self;
    if (self && self->status == MS__UP) {
        self->status = MS__LEAVING;
        ms__apply_view(cluster);
    }
    /* Other members' leases depend on this node's grants until all know that it is leaving. */
    if (self && self->status != MS__JOINING &&
        (self->status != MS__LEAVING || !ms__is_converged(cluster) ||
         !(ms__is_stopping_owned(cluster) || ms__handover_is_done(cluster)))) {
        return;
    }
    advance_phase(cluster, MS__PHASE_HANDED_OVER);
    if (cluster->lifecycle.stays_member) return;
    bool has_stopped_owned = ms__handover_stop_owned(cluster);
    advance_phase(cluster, MS__PHASE_STOPPING_OWNED);
    if (has_stopped_owned && !has_unacknowledged_messages(cluster)) send_leave(cluster);
}

/* This process did not run for `pause`, so that time does not count as silence of the others. */
static void compensate_pause(ms__cluster *cluster, int64_t pause) {
    for (size_t i = 0; i < cluster->view.count; i++) {
        ms__member *member = cluster->view.members[i];
        if (member->detector.last_received_at <= cluster->ticks.last_at)
            ms__detector_compensate_pause(&member->detector, pause);
    }
    for (ms__connection *connection = cluster->transport.connections; connection;
         connection = connection->next) {
        connection->last_received_at = ms__min(connection->last_received_at + pause, cluster->now);
    }
}

static void run_protocols(ms__cluster *cluster) {
    /* The other members replace the old incarnation as soon as the new one answers, so the entities
     * of the old one must have stopped first. */
    if (cluster->lifecycle.phase == MS__PHASE_RECOVERING) {
        if (!ms__handover_reset(cluster)) return;
        cluster->lifecycle.phase = MS__PHASE_ACTIVE;
    }
    ms__member_record_tick(cluster);
    if (cluster->view.id) {
        ms__membership_tick(cluster);
    } else {
        ms__discover_cluster(cluster);
    }
    if (!ms__is_participating(cluster)) return;
    ms__fencing_tick(cluster);
    ms__handover_tick(cluster);
    ms__member_record_tick(cluster);
    ms__publish_member_changes(cluster);
    ms__endpoints_tick(cluster);
    ms__heartbeats_send(cluster);
    ms__peers_tick(cluster);
    if (ms__is_leaving(cluster)) continue_leaving(cluster);
}

void ms__cluster_tick(ms__cluster *cluster) {
    const ms__timing *timing = &cluster->timing;
    cluster->now = ms__get_lease_time(cluster->system);
    cluster->ticks.next_at = MS_FOREVER;
    if (cluster->now - cluster->ticks.last_at > 2 * timing->heartbeat)
        compensate_pause(cluster, cluster->now - cluster->ticks.last_at);
    if (ms__has_sent_leave(cluster)) {
        ms__member_record_tick(cluster);
        if (!awaits_leave_confirmation(cluster)) request_end(cluster);
    } else if (!is_ending(cluster)) {
        run_protocols(cluster);
    }
    if (is_ending(cluster) &&
        !(ms__has_sent_leave(cluster) && ms__member_record_is_pending(cluster))) {
        stop_node(cluster);
        return;
    }
    ms__connections_tick(cluster);
    if (cluster->now - cluster->ticks.last_sweep_at > TOMBSTONE_SWEEP_INTERVAL) {
        cluster->ticks.last_sweep_at = cluster->now;
        ms__view_expire_tombstones(&cluster->view, cluster->now);
    }
    cluster->ticks.last_at = cluster->now;
    publish_state(cluster);
    ms__cluster_schedule_tick(cluster, cluster->now + timing->tick);
}

static void close_cluster(void *context) {
    ms__cluster *cluster = context;
    stop_node(cluster);
    ms__loop_run_pending(cluster->system);
    for (ms__shard_region *service; (service = cluster->services);
         ms__shard_region_free(cluster->domain, service)) {
        cluster->services = service->next;
    }
    ms__faults_clear(cluster);
    ms__map_clear(&cluster->view.by_uid);
    ms__buffer_clear(&cluster->config.roles);
    ms__buffer_clear(&cluster->handover.busy_shards);
}

void ms__cluster_free(ms_system *system) {
    ms__cluster *cluster = ms__get_cluster(system);
    if (!cluster) return;
    ms__peers_free(cluster);
    ms__member_record_free(&cluster->record);
    ms__service_table_free(&cluster->service_table);
    uv_mutex_destroy(&cluster->peers.lock);
    free(cluster);
}

ms__cluster *ms__cluster_enter(ms_domain *domain, bool create) {
    ms_system *system = domain->system;
    if ((!create && !ms__get_cluster(system)) || !ms_loop_enter(domain)) return nullptr;
    ms__cluster *cluster = ms__get_cluster(system);
    if (!cluster && (cluster = calloc(1, sizeof *cluster))) {
        cluster->system = system;
        cluster->domain = ms_loop_domain(system);
        uv_mutex_init(&cluster->peers.lock);
        ms_loop_on_close(system, close_cluster, cluster);
        atomic_store_explicit(&system->cluster, cluster, memory_order_release);
    }
    if (!cluster) {
        ms_loop_leave(domain);
        errno = ENOMEM;
        return nullptr;
    }
    cluster->now = ms__get_lease_time(system);
    return cluster;
}

static int begin_joining(ms__cluster *cluster, const ms_cluster_options *options,
                         const ms__network_setup *setup, ms__text *error_text) {
    cluster->ticks.next_at = MS_FOREVER;
    cluster->ticks.last_at = cluster->now;
    cluster->lifecycle.history = MS__NEVER_UP;
    cluster->lifecycle.stays_member = false;
    *cluster->lifecycle.error_message = *cluster->coordinator.error_message = '\0';
    int status = ms__cluster_configure(cluster, options, setup, error_text);
    if (cluster->network) {
        cluster->lifecycle.phase = MS__PHASE_ACTIVE;
        ms_loop_expect(cluster->system, 1);
    }
    if (status != MS_OK) {
        stop_node(cluster);
        return status;
    }
    begin_incarnation(cluster);
    ms__cluster_tick(cluster);
    return MS_OK;
}

int ms_cluster_join(ms_domain *domain, const ms_cluster_options *options, char *buffer,
                    size_t size) {
    ms__text error_text = ms__text_init(buffer, size);
    if (MS_LOAD_RELAXED(domain->system->draining)) {
        ms__text_print(&error_text, "the system has shut down");
        return MS_ECLOSED;
    }
    ms__network_setup setup;
    int status = ms__cluster_prepare(domain->system, options, &setup, &error_text);
    if (status != MS_OK) return status;
    ms__cluster *cluster = ms__cluster_enter(domain, true);
    if (!cluster) {
        ms__text_print(&error_text, "cannot start the I/O loop: %s", uv_strerror(-errno));
        return MS_ELIMIT;
    }
    status = cluster->network ? MS_EEXIST : begin_joining(cluster, options, &setup, &error_text);
    if (status == MS_EEXIST)
        ms__text_print(&error_text, "this process is already the node %s; leave first",
                       cluster->config.name);
    ms_loop_leave(domain);
    return status;
}

static void request_leave(ms_domain *domain, bool stays_member, bool is_immediate) {
    ms__cluster *cluster = ms__cluster_enter(domain, false);
    if (!cluster) return;
    if (cluster->network)
        advance_phase(cluster, is_ending(cluster) && !ms__has_sent_leave(cluster)
                                   ? MS__PHASE_STOPPING
                                   : MS__PHASE_HANDING_OVER);
    cluster->lifecycle.stays_member = stays_member;
    if (is_immediate || (!cluster->view.id && !ms__has_sent_leave(cluster))) stop_node(cluster);
    publish_state(cluster);
    ms__cluster_request_tick(cluster);
    ms_loop_leave(domain);
}

void ms_cluster_leave(ms_domain *domain) { request_leave(domain, false, false); }

void ms_cluster_hand_over(ms_domain *domain) { request_leave(domain, true, false); }

ms_node_state ms_cluster_state(ms_system *system) {
    ms__cluster *cluster = ms__get_cluster(system);
    return cluster ? atomic_load(&cluster->lifecycle.state) : MS_NODE_OFF;
}

/* The loop uses the calling domain only for its worker, and the service domain has none. */
void ms__cluster_leave(ms_system *system, ms__leave_step step) {
    request_leave(system->service, step == MS__HAND_OVER, step == MS__DISCONNECT);
}

bool ms__cluster_has_handed_over(ms_system *system) {
    ms__cluster *cluster = ms__cluster_enter(system->service, false);
    if (!cluster) return true;
    bool is_done = !cluster->network || !cluster->services ||
                   (cluster->lifecycle.phase >= MS__PHASE_HANDED_OVER &&
                    cluster->lifecycle.phase != MS__PHASE_STOPPING);
    ms_loop_leave(system->service);
    return is_done;
}
