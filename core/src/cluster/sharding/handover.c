/* Moves singletons and shards. The view alone determines the owner of each shard. When that
 * placement changes, every member takes three steps, and writes a marker for each into its stream
 * to every other member:
 *
 * FLUSHED: It buffers the messages for moving shards. All that it sent to the old owner precede
 * this marker.
 *
 * RELEASED: All members have flushed, and the entities that it no longer owns have handled their
 * messages and stopped, except in the shards that it lists as busy. It repeats the marker as that
 * list shrinks.
 *
 * SETTLED: All members have released, and it sends to the new owner of each shard that no member
 * lists as busy.
 *
 * Once it has settled, the old owner forwards the messages that a shard's stopped entities did not
 * handle. It lists the shard as busy until they are acknowledged, so that no other sender's
 * messages overtake them.
 *
 * A message that reaches an owner therefore proves that the previous owner has stopped. If the view
 * changes meanwhile, the steps restart. A removed node takes no part, as its lease has ended. */
#include "cluster/sharding/handover.h"
#include "cluster/membership/gossip.h"
#include "cluster/node.h"
#include "cluster/sharding/shard_pin.h"
#include "cluster/sharding/shard_region.h"
#include "cluster/transport/outbound.h"
#include "cluster/transport/peer.h"
#include "moonstage/cluster_engine.h"
#include "runtime/actor/backpressure.h"
#include "runtime/actor/send.h"

enum { IS_HOST = 1, IS_SINGLETON = 2 };
constexpr int64_t EVICTION_POLL_INTERVAL = 5 * MS_MILLISECOND;
constexpr int64_t BUSY_REPORT_INTERVAL = 50 * MS_MILLISECOND;

typedef struct {
    ms_reader name;
    uint64_t flags, rank;
    ms_id router;
} announcement;

static bool parse_announcement(ms__parser *announcements, announcement *next) {
    if (announcements->reader.at == announcements->reader.end) return false;
    next->name = ms__parse_bytes(announcements);
    next->flags = ms__parse_number(announcements);
    next->rank = ms__parse_number(announcements);
    next->router = ms__parse_count(announcements, MS__ID_LIMIT - 1);
    return !announcements->has_error;
}

static bool find_announcement(const ms__member *member, const ms__shard_region *service,
                              announcement *found) {
    size_t size = strlen(service->name);
    for (ms__parser announcements = {ms__buffer_reader(&member->announcements), false};
         parse_announcement(&announcements, found);) {
        if ((size_t)(found->name.end - found->name.at) == size &&
            !memcmp(found->name.at, service->name, size) &&
            !!(found->flags & IS_SINGLETON) == service->is_singleton) {
            return true;
        }
    }
    return false;
}

bool ms_service_find(ms_domain *domain, ms_id service, ms_service_info *info) {
    ms__cluster *cluster = ms__cluster_enter(domain, false);
    if (!cluster) return false;
    int best_rank = 0;
    for (size_t i = 0; i < cluster->view.count; i++) {
        const ms__member *member = cluster->view.members[i];
        announcement next;
        for (ms__parser announcements = {ms__buffer_reader(&member->announcements), false};
             member->peer && parse_announcement(&announcements, &next);) {
            size_t name_size = (size_t)(next.name.end - next.name.at);
            bool singleton = next.flags & IS_SINGLETON;
            if (name_size >= sizeof info->name ||
                ms_service_get_id((const char *)next.name.at, name_size, singleton) != service)
                continue;
            ms_id router = ms__make_remote_id(member->peer, next.router);
            int rank =
                1 + (member->status == MS__UP) + 2 * ms__is_reachable(cluster->system, router);
            if (rank <= best_rank) continue;
            best_rank = rank;
            *info = (ms_service_info){.singleton = singleton, .router = router};
            memcpy(info->name, next.name.at, name_size);
        }
    }
    ms_loop_leave(domain);
    return best_rank;
}

/* A singleton stays on the member that announced it first, so a later announcement moves
 * nothing. */
static uint64_t get_next_rank(const ms__view *view, const ms__shard_region *service) {
    uint64_t last = 0;
    announcement other;
    for (size_t i = 0; i < view->count; i++) {
        if (find_announcement(view->members[i], service, &other) && other.rank > last)
            last = other.rank;
    }
    return last + 1;
}

void ms__handover_announce_services(ms__cluster *cluster) {
    ms__member *self = cluster->self;
    if (!self || (!cluster->services && !self->announcements.size)) return;
    ms_writer writer;
    ms_writer_init(&writer, cluster->domain);
    for (ms__shard_region *service = cluster->services; service; service = service->next) {
        if (!service->rank && !service->is_proxy)
            service->rank = get_next_rank(&cluster->view, service);
        ms_write_text(&writer, service->name);
        bool hosts =
            !service->is_proxy &&
            (!*service->role || ms__member_has_role(self, service->role, strlen(service->role)));
        ms__write_number(&writer,
                         (hosts ? IS_HOST : 0) | (service->is_singleton ? IS_SINGLETON : 0));
        ms__write_number(&writer, service->rank);
        ms__write_number(&writer, service->router);
    }
    ms__buffer_set(&self->announcements, (ms_reader){writer.base, writer.at});
    ms_writer_discard(&writer);
    self->version++;
    ms__apply_view(cluster);
}

/* Returns 0 if no member announces a service. Joining members are excluded, as they own nothing. */
static uint64_t get_placement_digest(const ms__view *view) {
    uint64_t digest = 0;
    bool has_announcements = false;
    for (size_t i = 0; i < view->count && view->members[i]->status >= MS__UP; i++) {
        const ms__member *member = view->members[i];
        uint64_t fields[] = {digest, member->uid, member->version, member->status};
        digest = ms__hash(fields, sizeof fields);
        has_announcements |= member->announcements.size != 0;
    }
    return has_announcements ? digest | 1 : 0;
}

/* A leaving member owns a service only if no member that is up can host it. */
static void plan_service(ms__cluster *cluster, ms__shard_region *service) {
    ms__service_host hosts[MS_MAX_MEMBERS];
    size_t count = 0;
    for (ms__member_status status = MS__UP;
         status <= MS__LEAVING && !count && !ms__is_stopping_owned(cluster); status++) {
        for (size_t i = 0; i < cluster->view.count; i++) {
            const ms__member *member = cluster->view.members[i];
            announcement found;
            if (member->status != status || !find_announcement(member, service, &found) ||
                !(found.flags & IS_HOST))
                continue;
            hosts[count++] =
                (ms__service_host){member == cluster->self ? service->router
                                   : member->peer ? ms__make_remote_id(member->peer, found.router)
                                                  : 0,
                                   ms__hash(member->name, strlen(member->name)), found.rank};
        }
    }
    ms__shard_region_plan(cluster->domain, service, hosts, count);
}

static ms__peer *get_participant(const ms__cluster *cluster, size_t index) {
    const ms__member *member = cluster->view.members[index];
    return member->status >= MS__UP ? member->peer : nullptr;
}

static void send_markers(ms__cluster *cluster, uint8_t step) {
    for (size_t i = 0; i < cluster->view.count; i++) {
        ms__peer *peer = get_participant(cluster, i);
        if (peer)
            ms__send_marker(cluster, peer, step, ms__buffer_reader(&cluster->handover.busy_shards));
    }
}

static bool have_all_reached(const ms__cluster *cluster, uint8_t step) {
    for (size_t i = 0; i < cluster->view.count; i++) {
        const ms__peer *peer = get_participant(cluster, i);
        if (peer && (step == MS__FLUSHED ? peer->flushed_digest : peer->released_digest) !=
                        cluster->handover.digest)
            return false;
    }
    return true;
}

static void raise_to(uint64_t *number, uint64_t floor) {
    if (floor > *number) *number = floor;
}

static void raise_fence(ms__cluster *cluster, uint64_t epoch) {
    if (epoch > MS_LOAD_RELAXED(cluster->system->fencing_token))
        atomic_store(&cluster->system->fencing_token, epoch);
}

/* The fencing token of a placement is the highest epoch of its FLUSHED markers. Each epoch exceeds
 * all that its sender has seen, and consecutive placements share a member. The wall clock keeps
 * epochs increasing across a full restart. */
void ms__marker_received(ms__cluster *cluster, ms__peer *peer, const ms__data_header *header,
                         ms_reader body) {
    const ms__marker *marker = &(ms__marker){
        .kind = header->kind, .placement_digest = header->from, .epoch = header->token};
    if (marker->kind >= MS__PIN) {
        ms__shard_pin_handle_marker(cluster, peer, marker, body);
        return;
    }
    raise_to(&cluster->handover.highest_token, marker->epoch);
    if (marker->kind == MS__SETTLED) {
        raise_fence(cluster, marker->epoch);
        return;
    }
    if (marker->kind == MS__FLUSHED) peer->flushed_digest = marker->placement_digest;
    peer->released_digest = marker->kind == MS__RELEASED ? marker->placement_digest : 0;
    ms__buffer_set(&peer->busy_shards, body);
    cluster->handover.needs_reroute |= cluster->handover.phase == MS__OPENING;
    ms__cluster_request_tick(cluster);
}

static void begin_placement(ms__cluster *cluster, uint64_t digest) {
    cluster->handover.digest = digest;
    cluster->handover.busy_shards.size = 0;
    cluster->handover.phase = digest ? MS__FLUSHING : MS__STEADY;
    for (ms__peer *peer = ms__get_first_active_peer(cluster); peer; peer = peer->next_active)
        peer->forwarded_offset = 0;
    if (!digest) return;
    raise_to(&cluster->handover.highest_token, (uint64_t)ms_wall_clock(cluster->system));
    cluster->handover.epoch = ++cluster->handover.highest_token;
    for (ms__shard_region *service = cluster->services; service; service = service->next)
        plan_service(cluster, service);
    send_markers(cluster, MS__FLUSHED);
}

static uint64_t get_service_key(const ms__shard_region *service) {
    return ms__hash(service->name, strlen(service->name)) + service->is_singleton;
}

static bool is_forwarding_acknowledged(const ms__cluster *cluster) {
    for (size_t i = 0; i < cluster->view.count; i++) {
        const ms__peer *peer = get_participant(cluster, i);
        if (peer && MS_LOAD_RELAXED(peer->acknowledged) < peer->forwarded_offset) return false;
    }
    return true;
}

/* A peer acknowledges its stream at once when it receives a marker, so the last one is repeated. */
static void request_acknowledgement(ms__cluster *cluster) {
    for (size_t i = 0; i < cluster->view.count; i++) {
        ms__peer *peer = get_participant(cluster, i);
        if (peer) peer->forwarded_offset = MS_LOAD_RELAXED(peer->written);
    }
    send_markers(cluster, MS__RELEASED);
}

/* Writes, for each service that still has entities to stop, its name and the set of their shards.
 */
static bool evict_all(ms__cluster *cluster, ms_writer *busy) {
    bool is_evicted = true;
    ms__forwarding forwarding = {.may_forward = cluster->handover.phase == MS__OPENING,
                                 .is_acknowledged = is_forwarding_acknowledged(cluster)};
    for (ms__shard_region *service = cluster->services; service; service = service->next) {
        ms__shard_set shards;
        if (ms__shard_region_evict(cluster->domain, service, &forwarding, shards)) continue;
        is_evicted = false;
        if (busy) ms__write_number(busy, get_service_key(service));
        if (busy) ms_write_string(busy, (const char *)shards, sizeof shards);
    }
    if (forwarding.has_forwarded) request_acknowledgement(cluster);
    if (!is_evicted) ms__cluster_schedule_tick(cluster, cluster->now + EVICTION_POLL_INTERVAL);
    return is_evicted;
}

static void add_busy_shards(const ms__buffer *list, const ms__shard_region *service,
                            ms__shard_set busy) {
    for (ms__parser parser = {ms__buffer_reader(list), false};
         !parser.has_error && parser.reader.at < parser.reader.end;) {
        bool is_match = ms__parse_number(&parser) == get_service_key(service);
        ms_reader shards = ms__parse_bytes(&parser);
        for (size_t i = 0; is_match && i < sizeof(ms__shard_set) && shards.at + i < shards.end; i++)
            busy[i] |= shards.at[i];
    }
}

static ms__shard_region *find_service(const ms__cluster *cluster, ms_id router) {
    ms__shard_region *service = cluster->services;
    while (service && service->router != router) service = service->next;
    return service;
}

ms_id ms__find_old_owner(ms_domain *domain, ms_id router, size_t shard_index, bool should_pin) {
    ms__cluster *cluster = ms__cluster_enter(domain, false);
    if (!cluster) return 0;
    const ms__shard_region *service = find_service(cluster, router);
    ms_id old_owner = 0;
    for (size_t i = 0; service && !old_owner && i < cluster->view.count; i++) {
        const ms__peer *peer = get_participant(cluster, i);
        if (!peer || peer->released_digest != cluster->handover.digest) continue;
        ms__shard_set busy = {};
        add_busy_shards(&peer->busy_shards, service, busy);
        announcement found;
        if (busy[shard_index / 8] >> shard_index % 8 & 1 &&
            find_announcement(cluster->view.members[i], service, &found))
            old_owner = ms__make_remote_id(peer, found.router);
    }
    /* The epoch is final once every member has flushed. */
    if (old_owner && should_pin && cluster->handover.phase != MS__FLUSHING &&
        ms__is_reachable(cluster->system, old_owner))
        ms__shard_pin_request(cluster, router, old_owner, shard_index);
    ms_loop_leave(domain);
    return old_owner;
}

/* Shards are released individually, because a slow entity may be waiting for one in another
 * shard. */
static void release_shards(ms__cluster *cluster) {
    ms__buffer *reported = &cluster->handover.busy_shards;
    ms_writer busy;
    ms_writer_init(&busy, cluster->domain);
    bool is_due = evict_all(cluster, &busy) || cluster->now >= cluster->handover.next_report_at;
    size_t size = ms_writer_offset(&busy);
    bool is_first = cluster->handover.phase == MS__EVICTING;
    if (is_due && !busy.status &&
        (is_first || size != reported->size || memcmp(busy.base, reported->data, size) != 0)) {
        ms__buffer_set(reported, (ms_reader){busy.base, busy.at});
        if (is_first) cluster->handover.phase = MS__WAITING;
        cluster->handover.next_report_at = cluster->now + BUSY_REPORT_INTERVAL;
        cluster->handover.needs_reroute = true;
        send_markers(cluster, MS__RELEASED);
    }
    ms_writer_discard(&busy);
}

static bool has_busy_shards(const ms__cluster *cluster) {
    for (size_t i = 0; i < cluster->view.count; i++) {
        if (get_participant(cluster, i) && get_participant(cluster, i)->busy_shards.size)
            return true;
    }
    return cluster->handover.busy_shards.size;
}

static void advance_placement(ms__cluster *cluster) {
    uint64_t digest = get_placement_digest(&cluster->view);
    if (digest != cluster->handover.digest) begin_placement(cluster, digest);
    if (cluster->handover.phase == MS__FLUSHING && have_all_reached(cluster, MS__FLUSHED)) {
        cluster->handover.epoch = cluster->handover.highest_token;
        cluster->handover.next_report_at = cluster->now + BUSY_REPORT_INTERVAL;
        cluster->handover.phase = MS__EVICTING;
    }
    if (cluster->handover.phase == MS__EVICTING || cluster->handover.busy_shards.size)
        release_shards(cluster);
    if (cluster->handover.phase == MS__WAITING && have_all_reached(cluster, MS__RELEASED)) {
        cluster->handover.phase = MS__OPENING;
        cluster->handover.needs_reroute = true;
        raise_fence(cluster, cluster->handover.epoch);
        send_markers(cluster, MS__SETTLED);
    }
    if (cluster->handover.phase == MS__OPENING && have_all_reached(cluster, MS__RELEASED) &&
        !has_busy_shards(cluster)) {
        cluster->handover.phase = MS__STEADY;
        cluster->handover.needs_reroute = true;
    }
}

static void update_routes(ms__cluster *cluster, ms__shard_region *service,
                          ms__shard_region_mode mode) {
    ms__shard_set busy = {};
    bool is_opening =
        cluster->handover.phase == MS__OPENING && have_all_reached(cluster, MS__RELEASED);
    for (size_t i = 0; is_opening && i < cluster->view.count; i++) {
        if (get_participant(cluster, i))
            add_busy_shards(&get_participant(cluster, i)->busy_shards, service, busy);
    }
    add_busy_shards(&cluster->handover.busy_shards, service, busy);
    ms__shard_region_route(cluster->domain, service, mode,
                           is_opening || cluster->handover.phase == MS__STEADY ? busy : nullptr);
}

/* A terminated router has no entities left. */
static void remove_terminated_services(ms__cluster *cluster) {
    for (ms__shard_region **link = &cluster->services, *service; (service = *link);) {
        if (ms__find_actor(cluster->system, service->router)) {
            link = &service->next;
            continue;
        }
        *link = service->next;
        ms__shard_region_free(cluster->domain, service);
        ms__handover_announce_services(cluster);
    }
}

static bool can_move_shards(const ms__cluster *cluster) {
    return cluster->self && cluster->membership.has_lease && !ms__is_stopping_owned(cluster);
}

bool ms__withdraw_service(ms_domain *domain, ms_id router) {
    ms__cluster *cluster = ms__cluster_enter(domain, false);
    if (!cluster) return false;
    ms__shard_region *service = can_move_shards(cluster) ? find_service(cluster, router) : nullptr;
    if (service && !service->is_proxy) {
        service->is_proxy = service->is_withdrawing = true;
        ms__handover_announce_services(cluster);
    }
    bool is_moving = service && service->is_withdrawing && !ms__handover_is_done(cluster);
    ms_loop_leave(domain);
    return is_moving;
}

static void wake_withdrawn_routers(ms__cluster *cluster) {
    for (const ms__shard_region *service = cluster->services; service; service = service->next) {
        if (service->is_withdrawing && (!can_move_shards(cluster) || ms__handover_is_done(cluster)))
            ms__send_signal(cluster->domain, service->router, MS__WAKEUP, 0);
    }
}

void ms__handover_tick(ms__cluster *cluster) {
    remove_terminated_services(cluster);
    if (cluster->self && cluster->self->status >= MS__UP) advance_placement(cluster);
    ms__shard_region_mode mode = ms__is_stopping_owned(cluster)   ? MS__CLOSED
                                 : !cluster->membership.has_lease ? MS__PAUSED
                                 : ms__is_leaving(cluster)        ? MS__REGION_LEAVING
                                                                  : MS__SERVING;
    for (ms__shard_region *service = cluster->services; service; service = service->next) {
        if (service->mode != mode || cluster->handover.needs_reroute)
            update_routes(cluster, service, mode);
    }
    cluster->handover.needs_reroute = false;
    wake_withdrawn_routers(cluster);
}

bool ms__handover_is_done(const ms__cluster *cluster) {
    return cluster->handover.phase == MS__STEADY &&
           cluster->handover.digest == get_placement_digest(&cluster->view);
}

bool ms__handover_stop_owned(ms__cluster *cluster) {
    for (ms__shard_region *service = cluster->services; service && !ms__is_stopping_owned(cluster);
         service = service->next) {
        ms__shard_region_plan(cluster->domain, service, nullptr, 0);
    }
    wake_withdrawn_routers(cluster);
    return evict_all(cluster, nullptr);
}

bool ms__handover_reset(ms__cluster *cluster) {
    cluster->handover.digest = cluster->handover.busy_shards.size = 0;
    cluster->handover.phase = MS__STEADY;
    for (ms__shard_region *service = cluster->services; service; service = service->next) {
        service->rank = 0;
        ms__shard_region_plan(cluster->domain, service, nullptr, 0);
        ms__shard_region_route(cluster->domain, service,
                               ms__is_stopping_owned(cluster) ? MS__CLOSED : MS__PAUSED, nullptr);
    }
    wake_withdrawn_routers(cluster);
    return evict_all(cluster, nullptr);
}

static int add_service(ms__cluster *cluster, ms_domain *domain, const ms_service *declaration) {
    ms__shard_region **link = &cluster->services;
    size_t count = 0;
    for (; *link && (*link)->router != ms_self(domain); link = &(*link)->next, count++) {
        if (!strcmp((*link)->name, declaration->name) &&
            (*link)->is_singleton == declaration->singleton)
            return MS_EEXIST;
    }
    if (count >= MS_MAX_SERVICES) return MS_ELIMIT;
    /* A restarted router finds its existing region. */
    bool is_new = !*link;
    if (is_new && !(*link = ms__shard_region_new(domain, declaration))) return MS_ENOMEM;
    int status = ms__shard_region_attach(domain, *link, declaration);
    cluster->handover.needs_reroute = true;
    ms__handover_announce_services(cluster);
    return status;
}

int ms_router_declare_service(ms_domain *domain, const ms_service *service) {
    ms__cluster *cluster = strlen(service->name) < MS_MAX_SERVICE_NAME &&
                                   (!service->role || strlen(service->role) < MS_MAX_NODE_NAME)
                               ? ms__cluster_enter(domain, false)
                               : nullptr;
    int status = MS_EINVAL;
    if (cluster) {
        remove_terminated_services(cluster);
        status = add_service(cluster, domain, service);
        ms_loop_leave(domain);
    }
    ms__msg_free(&domain->pool, service->stop_message);
    return status;
}
