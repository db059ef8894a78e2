/* A platform with no threads and a virtual clock. The order of events depends only on the seed. */
#include "backend/sim/simulator.h"

#include "backend/sim/network.h"
#include "backend/sim/state_file.h"
#include "backend/sim/tcp.h"
#include "cluster/node.h"
#include "moonstage/cluster_engine.h"
#include "platform/state_file.h"
#include "runtime/actor/backpressure.h"
#include "runtime/domain.h"
#include "runtime/shutdown.h"

/* Virtual time must advance during endless work, so this many consecutive turns take one
 * millisecond. */
enum { TURNS_PER_MILLISECOND = 50000, MAX_EXTRA_SLICES = 1000 };

constexpr int64_t INITIAL_WALL_MICROSECONDS = INT64_C(1893456000000000);

static ms__sim_node *get_node(ms__platform *platform) { return (ms__sim_node *)platform; }

static ms_sim *get_sim(ms__platform *platform) { return get_node(platform)->sim; }

ms__sim_ports *ms__sim_get_ports(ms_sim *sim) { return &sim->ports; }

ms_sim *ms_sim_create(uint64_t seed) {
    ms_sim *sim = malloc(sizeof *sim);
    if (sim) *sim = (ms_sim){.next_deadline = MS_FOREVER, .random = ms__next_random(&seed)};
    return sim;
}

void ms_sim_destroy(ms_sim *sim) {
    if (!sim) return;
    ms__sim_drop_packets(&sim->in_flight);
    ms__map_clear(&sim->listeners);
    ms__sim_free_files(sim);
    free(sim->ready);
    free(sim);
}

static int64_t get_time(ms__platform *platform) { return get_sim(platform)->now; }

static int64_t get_wall_clock(ms__platform *platform) {
    return INITIAL_WALL_MICROSECONDS + get_time(platform) / 1000;
}

static int start_loop(ms__platform *, void **handle) {
    *handle = nullptr;
    return MS_OK;
}

static void wake_loop(ms__platform *platform) {
    if (!get_node(platform)->cluster) return;
    get_node(platform)->is_loop_woken = true;
    ms__sim_add_deadline(get_sim(platform), get_time(platform));
}

static uint64_t generate_seed(ms__platform *platform) {
    return ms__next_random(&get_sim(platform)->random);
}

static void schedule_domain(ms__platform *platform, ms_domain *, ms_domain *domain) {
    ms__sim_node *node = get_node(platform);
    ms_sim *sim = node->sim;
    if (MS_LOAD_RELAXED(domain->has_thread) || node->is_stopped) return;
    if (node->is_paused) {
        domain->next_scheduled = node->paused_domains;
        node->paused_domains = domain;
        return;
    }
    if (sim->ready_count == sim->ready_capacity) {
        sim->ready_capacity = 2 * sim->ready_capacity + 16;
        sim->ready = ms__realloc_or_abort(sim->ready, sim->ready_capacity * sizeof(ms_domain *));
    }
    sim->ready[sim->ready_count++] = domain;
}

static void set_timer(ms__platform *platform, int64_t time) {
    get_node(platform)->next_deadline = ms__min(get_node(platform)->next_deadline, time);
    ms__sim_add_deadline(get_sim(platform), time);
}

static void advance_clock(ms_sim *sim, int64_t time) {
    if (time > sim->now) sim->turn_count = 0;
    sim->now = ms__max(sim->now, time);
    if (sim->next_deadline > sim->now) return;
    sim->next_deadline = MS_FOREVER;
    ms__sim_deliver_packets(sim);
    for (ms__sim_node *node = sim->nodes; node; node = node->next) {
        if (node->next_deadline <= sim->now)
            node->next_deadline = ms__run_expired_timers(node->system, sim->now);
        ms__sim_add_deadline(sim, node->next_deadline);
        ms__sim_run_file_request(node);
        ms__sim_run_loop(node);
    }
}

static void run_random_domain(ms_sim *sim) {
    size_t index = ms__next_random(&sim->random) % sim->ready_count;
    ms_domain *domain = sim->ready[index];
    sim->ready[index] = sim->ready[--sim->ready_count];
    uint64_t initial_turns = MS_LOAD_RELAXED(domain->turn_count);
    if (ms__domain_run(domain)) schedule_domain(domain->system->platform, nullptr, domain);
    sim->turn_count += MS_LOAD_RELAXED(domain->turn_count) - initial_turns + 1;
    /* Advances in steps, so that a deadline within the millisecond, such as a packet's, is met
     * exactly. */
    for (int64_t end = sim->now + MS_MILLISECOND;
         sim->turn_count >= TURNS_PER_MILLISECOND && sim->now < end;) {
        uint64_t turns = sim->turn_count;
        advance_clock(sim, ms__min(sim->next_deadline, end));
        if (sim->now < end) sim->turn_count = turns;
    }
}

/* Returns only when no actor has work left at the current virtual time. */
static void block_thread(ms__platform *platform, ms_domain *domain, int64_t until) {
    ms_sim *sim = get_sim(platform);
    for (unsigned extra_slices = 0;;) {
        bool is_due =
            sim->now >= until || (domain && MS_LOAD_RELAXED(domain->inbox) != MS__INBOX_PARKED);
        if (is_due && (!sim->ready_count || ++extra_slices == MAX_EXTRA_SLICES)) return;
        if (sim->ready_count) {
            run_random_domain(sim);
        } else if (domain && sim->next_deadline == MS_FOREVER) {
            return;
        } else {
            advance_clock(sim, ms__min(sim->next_deadline, until));
        }
    }
}

static int configure_threads(ms__platform *) { return MS_OK; }

/* Removes the node's domains from the ready set, and schedules them again according to its
 * state. */
static void reschedule_domains(ms__sim_node *node) {
    ms_sim *sim = node->sim;
    ms_domain *domains = node->paused_domains;
    node->paused_domains = nullptr;
    for (size_t i = sim->ready_count; i--;) {
        if (sim->ready[i]->system != node->system) continue;
        sim->ready[i]->next_scheduled = domains;
        domains = sim->ready[i];
        sim->ready[i] = sim->ready[--sim->ready_count];
    }
    for (ms_domain *next; domains; domains = next) {
        next = domains->next_scheduled;
        schedule_domain(&node->platform, nullptr, domains);
    }
}

void ms_sim_pause(ms_system *system, bool is_paused) {
    ms__sim_node *node = get_node(system->platform);
    node->is_paused = is_paused;
    reschedule_domains(node);
    ms__sim_add_deadline(node->sim, node->sim->now);
}

void ms_sim_crash(ms_system *system) {
    ms__sim_node *node = get_node(system->platform);
    system->crashed = true;
    ms_log_set_level(system, MS_LOG_OFF);
    ms_sim_pause(system, true);
    ms__cluster_leave(system, MS__DISCONNECT);
    ms__kill_all(system);
    /* Runs the actors only to free them. No virtual time passes, and no other node runs. */
    for (ms_domain *domain; (domain = node->paused_domains);) {
        node->paused_domains = domain->next_scheduled;
        if (ms__domain_run(domain)) schedule_domain(system->platform, nullptr, domain);
    }
    ms_system_seal(system);
    MS_STORE_RELAXED(system->shut_down, true);
}

static bool stop_node(ms__platform *platform) {
    get_node(platform)->is_stopped = true;
    reschedule_domains(get_node(platform));
    return true;
}

static void destroy_node(ms__platform *platform) {
    ms__sim_node **link = &get_sim(platform)->nodes;
    while (*link != get_node(platform)) link = &(*link)->next;
    *link = (*link)->next;
    free(platform);
}

int ms__platform_simulated(ms_system *system, ms_sim *sim) {
    static const ms__simulated_tcp simulated_tcp = {ms__simulated_listen, ms__simulated_connect};
    ms__sim_node *node = malloc(sizeof *node);
    if (!node) return MS_ENOMEM;
    *node = (ms__sim_node){.platform = {.now = get_time,
                                        .now_or_later = get_time,
                                        .wall_clock = get_wall_clock,
                                        .seed = generate_seed,
                                        .schedule = schedule_domain,
                                        .set_timer = set_timer,
                                        .block = block_thread,
                                        .configure = configure_threads,
                                        .start_loop = start_loop,
                                        .wake_loop = wake_loop,
                                        .open_network = ms__sim_open_network,
                                        .stop = stop_node,
                                        .destroy = destroy_node,
                                        .is_virtual = true,
                                        .lease_time = get_time,
                                        .lease_time_or_later = get_time,
                                        .submit_file_request = ms__submit_simulated_file_request,
                                        .simulated_tcp = &simulated_tcp},
                           .sim = sim,
                           .system = system,
                           .next = sim->nodes,
                           .next_deadline = MS_FOREVER,
                           .tick_at = MS_FOREVER};
    sim->nodes = node;
    system->platform = &node->platform;
    return MS_OK;
}
