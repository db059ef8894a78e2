/* Each scenario runs once for every n with its nth allocation failing, and again with 40
 * consecutive failures from the nth. A call may fail, but nothing may crash, leak or hang, and the
 * system must work afterwards. The linker redirects the core's malloc calls to this file. */
#include "base/base.h"
#include "moonstage/cluster_engine.h"
#include "moonstage_io.h"
#include "support/test_actor.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LONG_FAILURE_RUN = 40, NODES = 3, NUMBERS = 8, LARGE_MESSAGE_BYTES = 5000 };

static _Atomic long allocation_count, live_block_count, first_failure, failures;

static bool should_fail() {
    long number = ++allocation_count;
    return number >= first_failure && number - first_failure < failures;
}

static void *count_block(void *block) {
    live_block_count += block != nullptr;
    return block;
}

// NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp,
// bugprone-macro-parentheses)
#define WRAP(type, name, parameters, arguments)                                                    \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters {                                                                \
        return should_fail() ? nullptr : count_block(__real_##name arguments);                     \
    }

WRAP(void *, malloc, (size_t size), (size))
WRAP(void *, calloc, (size_t count, size_t size), (count, size))
WRAP(void *, aligned_alloc, (size_t alignment, size_t size), (alignment, size))
WRAP(char *, strndup, (const char *text, size_t size), (text, size))

void *__real_realloc(void *block, size_t size);
void *__wrap_realloc(void *block, size_t size) {
    void *resized = should_fail() ? nullptr : __real_realloc(block, size);
    return block ? resized : count_block(resized);
}

void __real_free(void *block);
void __wrap_free(void *block) {
    live_block_count -= block != nullptr;
    __real_free(block);
}

/* The core frees the list and its entries. */
int __real_scandir(const char *path, void *list, void *filter, void *order);
int __wrap_scandir(const char *path, void *list, void *filter, void *order) {
    int count = __real_scandir(path, list, filter, order);
    live_block_count += count > 0 ? count + 1 : 0;
    return count;
}

/* Skips the delay between allocation retries. */
void __wrap_uv_sleep(unsigned) {}
// NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp, bugprone-macro-parentheses)

static bool has_injected_failure;
static ms_sim *sim;

/* Ends the injected failures. Every later call of the scenario must succeed. */
static void stop_injecting() {
    has_injected_failure |= allocation_count >= first_failure;
    failures = 0;
}

#define CHECK_INJECTED(condition)                                                                  \
    ((condition) ? (void)0                                                                         \
                 : fail_test(__FILE__, __LINE__, "%s, after failures from allocation %ld on",      \
                             #condition, (long)first_failure))

/* A message that cannot be allocated may be lost, so every wait has a timeout. */
static int64_t get_short_timeout() { return sim ? MS_SECOND : 20 * MS_MILLISECOND; }

static ms_domain *create_system() {
    ms_config config = ms_config_default();
    config.log_level = MS_LOG_OFF;
    config.simulator = sim;
    config.threads = 1;
    ms_system *system;
    int status = ms_system_create(&config, &system);
    if (status == MS_OK) return ms_system_main(system);
    CHECK_INJECTED(status == MS_ENOMEM);
    return nullptr;
}

static void destroy_system(ms_domain *domain) {
    if (domain) CHECK_INJECTED(ms_system_destroy(ms_domain_system(domain)));
}

static void run_with_each_failure(void (*scenario)(), bool simulated) {
    for (long length = 1; length <= LONG_FAILURE_RUN; length *= LONG_FAILURE_RUN) {
        long nth = 0;
        do {
            long initial_block_count = live_block_count;
            allocation_count = 0;
            first_failure = ++nth;
            failures = length;
            has_injected_failure = false;
            sim = simulated ? ms_sim_create(1) : nullptr;
            if (sim || !simulated) scenario();
            ms_sim_destroy(sim);
            if (failures) stop_injecting();
            CHECK_INJECTED(live_block_count == initial_block_count);
        } while (has_injected_failure);
        CHECK(nth > NUMBERS);
        if (length == 1) printf("%ld allocations\n", nth - 1);
    }
}

/* Returns 0 if the spawn failed. */
static ms_id try_spawn(ms_domain *domain, const ms_behaviour *behaviour, ms_spawn_options options) {
    ms_id id = 0;
    int status = ms_spawn_native(domain, behaviour, nullptr, &options, &id);
    CHECK_INJECTED(status == MS_OK || status == MS_ENOMEM || status == MS_ELIMIT);
    return id;
}

/* Returns the reply if it is an integer, or else a status. */
static int64_t try_ask(ms_domain *domain, ms_id to, ms_msg *msg) {
    ms_msg *reply;
    int64_t result = ms_ask(domain, to, msg, get_short_timeout(), &reply);
    ms_reader values = result == MS_OK ? ms_msg_reader(reply) : (ms_reader){};
    ms_read_integer(&values, &result);
    ms_msg_free(domain, reply);
    return result;
}

static ms_msg *create_large_message(ms_domain *domain) {
    static char text[LARGE_MESSAGE_BYTES];
    return build_message(domain, "ss", "get", memset(text, 'x', sizeof text - 1));
}

static void run_for(ms_domain *domain, int64_t time) {
    int status = ms_wait_until(domain, ms_now(ms_domain_system(domain)) + time);
    while (status == MS_PENDING) status = ms_block(domain, MS_FOREVER);
}

/* ---- Local actors ---- */

static int route_to_children(ms_domain *domain, void **) {
    ms_id routees[] = {try_spawn(domain, &test_actor, (ms_spawn_options){}),
                       try_spawn(domain, &test_actor, (ms_spawn_options){NAMED("second")})};
    return routees[0] && routees[1] ? ms_router_set(domain, routees, COUNT(routees)) : MS_ENOMEM;
}

static int ignore(ms_domain *, void *, ms_reader) { return MS_OK; }

static const ms_behaviour router = {route_to_children, ignore, nullptr, nullptr};

static void use_features(ms_domain *domain, ms_id actor) {
    ms_token token;
    ms_subscribe(domain, MS_TOPIC_DEAD_LETTER, strlen(MS_TOPIC_DEAD_LETTER));
    ms_subscribe(domain, MS_TOPIC_FAILURE, strlen(MS_TOPIC_FAILURE));
    ms_timer_start(domain, MS_MILLISECOND, 0, create_large_message(domain), &token);
    if (ms_request(domain, actor, create_large_message(domain), &token) >= MS_OK)
        ms_pipe(domain, token, build_message(domain, "s", "piped"), get_short_timeout());
    ms_lookup(ms_domain_system(domain), 0, "/user/first", strlen("/user/first"));
    try_ask(domain, actor, build_message(domain, "s", "fail"));
    try_ask(domain, actor, build_message(domain, "s", "unknown"));
    ms_id bounded =
        try_spawn(domain, &test_actor, (ms_spawn_options){.capacity = 1, .isolated = true});
    for (int i = 0; bounded && i < 3; i++)
        ms_send(domain, bounded, build_message(domain, "s", "get"));
    ms_id pool = try_spawn(domain, &router, (ms_spawn_options){.route = MS_ROUTE_BROADCAST});
    if (pool) try_ask(domain, pool, build_message(domain, "s", "get"));
    if (pool) ms_kill(domain, pool);
}

static void run_local_scenario() {
    ms_domain *domain = create_system();
    ms_id actor = domain ? try_spawn(domain, &test_actor, (ms_spawn_options){NAMED("first")}) : 0;
    if (actor) {
        int pending_notifications = ms_watch(domain, actor) == MS_OK;
        use_features(domain, actor);
        ms_stop(domain, actor, 0);
        stop_injecting();
        for (ms_reader values;
             !ms_receive(domain, pending_notifications ? WAIT_TIMEOUT : 0, &values);)
            pending_notifications -= ms_read_tag(&values, "terminated");
        CHECK_INJECTED(pending_notifications == 0);
        actor = try_spawn(domain, &test_actor, (ms_spawn_options){NAMED("again")});
        CHECK_INJECTED(actor && ask_with(domain, actor, build_message(domain, "s", "get")) == 0);
    }
    destroy_system(domain);
}

/* An accepted message is delivered exactly once. */
static void run_send_scenario() {
    ms_domain *domain = create_system();
    ms_id actor = domain ? try_spawn(domain, &test_actor, (ms_spawn_options){}) : 0;
    if (actor && try_ask(domain, actor, build_message(domain, "s", "get")) == 0) {
        int64_t total = 0;
        for (int i = 1; i <= NUMBERS * NUMBERS; i++)
            total += ms_send(domain, actor, build_message(domain, "si", "add", i)) >= MS_OK ? i : 0;
        int64_t reply = try_ask(domain, actor, build_message(domain, "s", "get"));
        CHECK_INJECTED(reply == total || (reply < 0 && allocation_count >= first_failure));
    }
    destroy_system(domain);
}

UNIT(local_actors_survive_any_failed_allocation) {
    run_with_each_failure(run_local_scenario, true);
    run_with_each_failure(run_local_scenario, false);
    run_with_each_failure(run_send_scenario, true);
}

/* ---- Sockets and files ---- */

static ms_token request;

/* Returns the reply's first value if it is an integer, and otherwise the status. */
static int64_t await_result(ms_domain *domain, int status) {
    if (status < 0) return status;
    int64_t limit = failures ? get_short_timeout() : WAIT_TIMEOUT, result = 0;
    status = ms_wait_reply(domain, request, ms_deadline(domain, limit));
    while (status == MS_PENDING) status = ms_block(domain, MS_FOREVER);
    ms_io_settle(domain, request, limit);
    ms_msg *reply = ms_request_end(domain, request, limit);
    if (!reply) return MS_ENOMEM;
    ms_reader values = ms_msg_reader(reply);
    if (!ms_read_integer(&values, &result)) result = ms_msg_status(reply);
    ms_msg_free(domain, reply);
    return result;
}

static const ms_io_want LINE = {MS_IO_LINE, 100};

static bool send_line(ms_domain *domain, uint16_t port) {
    int64_t server = await_result(domain, ms_io_listen(domain, "127.0.0.1", port, &request)),
            client, accepted;
    return server > 0 &&
           (client = await_result(domain, ms_io_connect(domain, "127.0.0.1", port, &request))) >
               0 &&
           (accepted = await_result(domain, ms_io_take(domain, server, (ms_io_want){}, &request))) >
               0 &&
           !await_result(domain, ms_io_write(domain, client, "one\ntwo\n", 8, &request)) &&
           !await_result(domain, ms_io_take(domain, accepted, LINE, &request)) &&
           !await_result(domain,
                         ms_io_deliver(domain, accepted, &(ms_io_delivery){LINE, 1, "line", "end"},
                                       build_message(domain, "i", 1), &request));
}

static void run_socket_scenario() {
    ms_domain *domain = create_system();
    if (!domain) return;
    send_line(domain, 7000);
    stop_injecting();
    CHECK_INJECTED(send_line(domain, 7001));
    destroy_system(domain);
}

static bool read_file_and_child(ms_domain *domain) {
    const char *arguments[] = {"true", nullptr}, *env[] = {"A=b", nullptr};
    ms_io_command command = {.arguments = arguments, .env = env};
    int64_t file = await_result(domain, ms_io_open(domain, "/dev/null", O_RDWR, &request)), child;
    return file > 0 && !await_result(domain, ms_io_write(domain, file, "x", 1, &request)) &&
           !await_result(domain, ms_io_take(domain, file, LINE, &request)) &&
           !await_result(domain, ms_io_path(domain, MS_PATH_LIST, "/", nullptr, &request)) &&
           (child = await_result(domain, ms_io_spawn(domain, &command, &request))) > 0 &&
           !await_result(domain, ms_io_take(domain, child, (ms_io_want){}, &request));
}

static void run_file_scenario() {
    ms_domain *domain = create_system();
    if (!domain) return;
    read_file_and_child(domain);
    stop_injecting();
    CHECK_INJECTED(read_file_and_child(domain));
    destroy_system(domain);
}

UNIT(sockets_files_and_children_survive_any_failed_allocation) {
    run_with_each_failure(run_socket_scenario, true);
    run_with_each_failure(run_file_scenario, false);
}

/* ---- A cluster ---- */

/* An engine whose actors declare a singleton if they start with "router", and reply 1 to asks. */
static void run_entities(void *state) {
    ms_domain *domain = state;
    for (ms_event event; (event = ms_next(domain));) {
        if (event == MS_EVENT_MESSAGE) ms_reply(domain, MS_OK, build_message(domain, "i", 1));
        if (event != MS_EVENT_START) continue;
        ms_reader values = ms_msg_reader(ms_get_event_msg(domain));
        if (!ms_read_tag(&values, "router") ||
            (!ms_router_declare_service(domain, &(ms_service){"one", .singleton = true}) &&
             !ms_router_start_entities(domain, build_message(domain, "s", "entity"),
                                       &(ms_spawn_options){}, 0))) {
            ms_become_reactive(domain);
        }
    }
}

static void *open_entities(void *, ms_domain *domain) { return domain; }

static void close_entities(void *) {}

static const ms_engine entities = {
    .open = open_entities, .run = run_entities, .close = close_entities};

typedef struct {
    ms_domain *domain;
    ms_id singleton;
} node;

static const char *const NAMES[NODES] = {"a", "b", "c"};

/* Performs the remaining steps to make the node a member that declares the singleton. */
static void start_node(node *each, int index) {
    static const char *const seeds[NODES] = {"127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3"};
    static const char secret[] = "a secret that is long enough";
    ms_cluster_options options = {.name = NAMES[index],
                                  .listen = seeds[index],
                                  .seeds = seeds,
                                  .seed_count = NODES,
                                  .secret = secret,
                                  .secret_size = sizeof secret};
    char error_text[200];
    if (!each->domain && !(each->domain = create_system())) return;
    ms_system *system = ms_domain_system(each->domain);
    if (ms_cluster_state(system) == MS_NODE_OFF &&
        ms_cluster_join(each->domain, &options, error_text, sizeof error_text) != MS_OK) {
        return;
    }
    if (ms_actor_inspect(system, each->singleton, &(ms_actor_stats){})) return;
    ms_spawn(each->domain, &entities, build_message(each->domain, "s", "router"),
             &(ms_spawn_options){.route = MS_ROUTE_ENTITY, .system = true}, &each->singleton);
}

/* Returns whether each node reaches the singleton and the next node's node service. */
static bool are_all_reachable(node *nodes) {
    bool is_reachable = true;
    for (int i = 0; i < NODES; i++) start_node(&nodes[i], i);
    if (nodes[0].domain) run_for(nodes[0].domain, MS_SECOND / 2);
    for (int i = 0; i < NODES; i++) {
        ms_domain *domain = nodes[i].domain;
        ms_id node_service =
            domain ? ms_cluster_get_node_service(domain, NAMES[(i + 1) % NODES]) : 0;
        is_reachable &=
            node_service &&
            !try_ask(domain, node_service, build_message(domain, "ss", "lookup", "/user")) &&
            try_ask(domain, nodes[i].singleton, create_large_message(domain)) == 1;
    }
    return is_reachable;
}

static void run_cluster_scenario() {
    node nodes[NODES] = {};
    if (are_all_reachable(nodes)) {
        ms_cluster_subscribe(nodes[2].domain);
        ms_msg_free(nodes[2].domain, ms_cluster_members(nodes[2].domain));
        ms_cluster_leave(nodes[0].domain);
        run_for(nodes[0].domain, MS_SECOND / 2);
        are_all_reachable(nodes);
        ms_sim_crash(ms_domain_system(nodes[1].domain));
        destroy_system(nodes[1].domain);
        nodes[1] = (node){};
        are_all_reachable(nodes);
    }
    stop_injecting();
    for (int tries = 0; !are_all_reachable(nodes); tries++) CHECK_INJECTED(tries < 60);
    for (int i = 0; i < NODES; i++) destroy_system(nodes[i].domain);
}

UNIT(a_cluster_survives_any_failed_allocation) {
    run_with_each_failure(run_cluster_scenario, true);
}

UNIT(a_required_allocation_that_keeps_failing_prints_an_error_and_aborts) {
    int pipe_fds[2], status;
    char output[100] = "";
    OK(pipe(pipe_fds));
    if (!fork()) {
        dup2(pipe_fds[1], STDERR_FILENO);
        first_failure = allocation_count + 1;
        failures = INT32_MAX;
        free(ms__calloc_or_abort(1));
        _exit(EXIT_SUCCESS);
    }
    CHECK(wait(&status) > 0 && WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
    CHECK(read(pipe_fds[0], output, sizeof output - 1) > 0);
    CONTAINS("out of memory", output);
}
