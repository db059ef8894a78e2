#include "support/test_actor.h"

#include <pthread.h>

enum { ROUTEES = 4, SENT = 400 };

static ms_id routees[ROUTEES];

/* A routee that pulls work may reply before its router has stored its id. */
static pthread_mutex_t routees_lock = PTHREAD_MUTEX_INITIALIZER;

static int start_router(ms_domain *domain, void **state) {
    ms_route route = *(ms_route *)*state;
    pthread_mutex_lock(&routees_lock);
    for (int i = 0; i < ROUTEES; i++) {
        ms_spawn_options options = {.spread = true, .fed = route == MS_ROUTE_IDLE};
        routees[i] = spawn_in(domain, &test_actor, options);
    }
    pthread_mutex_unlock(&routees_lock);
    return ms_router_set(domain, routees, ROUTEES);
}

static int clear_routees(ms_domain *domain, void *, ms_reader values) {
    if (!ms_read_tag(&values, "empty")) return MS_OK;
    OK(ms_router_set(domain, nullptr, 0));
    return ms_send(domain, find_user(domain), build_message(domain, "s", "emptied"));
}

static ms_id spawn_router(ms_route route) {
    static const ms_behaviour behaviour = {.start = start_router, .receive = clear_routees};
    static ms_route chosen;
    chosen = route;
    ms_id id;
    ms_spawn_options options = {.route = route, .route_key = 1};
    OK(ms_spawn_native(user, &behaviour, &chosen, &options, &id));
    return id;
}

static size_t receive_routee_index() {
    ms_reader values = EXPECT("s", "routed");
    ms_id id = next_ref(&values);
    size_t index = 0;
    pthread_mutex_lock(&routees_lock);
    while (routees[index] != id) CHECK(++index < ROUTEES);
    pthread_mutex_unlock(&routees_lock);
    return index;
}

/* Sends before the router has its routees, and counts the messages that each routee receives. */
static void send_and_count(ms_route route, int copies, int counts[ROUTEES]) {
    ms_id id = spawn_router(route);
    for (int i = 0; i < SENT; i++) TELL(id, "si", "who", i);
    for (int i = 0; i < SENT * copies; i++) counts[receive_routee_index()]++;
    EXPECT_NOTHING();
}

TEST(round_robin_distributes_equally) {
    int counts[ROUTEES] = {};
    send_and_count(MS_ROUTE_ROUND_ROBIN, 1, counts);
    for (int i = 0; i < ROUTEES; i++) EQUAL(SENT / ROUTEES, counts[i]);
}

TEST(random_uses_every_routee) {
    int counts[ROUTEES] = {};
    send_and_count(MS_ROUTE_RANDOM, 1, counts);
    for (int i = 0; i < ROUTEES; i++) CHECK(counts[i] > 0);
}

TEST(broadcast_reaches_every_routee) {
    int counts[ROUTEES] = {};
    send_and_count(MS_ROUTE_BROADCAST, ROUTEES, counts);
    for (int i = 0; i < ROUTEES; i++) EQUAL(SENT, counts[i]);
}

TEST(smallest_delivers_each_message_once) {
    send_and_count(MS_ROUTE_SMALLEST, 1, (int[ROUTEES]){});
}

TEST(idle_delivers_each_message_once) { send_and_count(MS_ROUTE_IDLE, 1, (int[ROUTEES]){}); }

TEST(a_broadcast_ask_fails_only_if_every_routee_does) {
    ms_id id = spawn_router(MS_ROUTE_BROADCAST);
    EQUAL(MS_EUNHANDLED, ASK(id, "s", "nonsense"));
    for (int i = 1; i < ROUTEES; i++) ms_kill(user, routees[i]);
    EQUAL(0, ASK(id, "s", "get"));
}

TEST(hash_sends_a_key_to_its_routee_index) {
    ms_id id = spawn_router(MS_ROUTE_HASH);
    for (int key = 0; key < 50; key++) {
        TELL(id, "si", "who", key);
        ms_msg *msg = build_message(user, "i", key);
        EQUAL(ms_router_select_index(ms_msg_reader(msg), ROUTEES), receive_routee_index());
        ms_msg_free(user, msg);
    }
}

SIMULATED(adding_a_routee_moves_keys_only_to_it) {
    int moved = 0;
    for (int key = 0; key < 1000; key++) {
        ms_msg *msg = build_message(user, "i", key);
        size_t before = ms_router_select_index(ms_msg_reader(msg), 9);
        size_t after = ms_router_select_index(ms_msg_reader(msg), 10);
        CHECK(after == before || after == 9);
        moved += after != before;
        ms_msg_free(user, msg);
    }
    CHECK(moved > 50 && moved < 150);
}

TEST(a_router_without_routees_fails_asks) {
    ms_id id = spawn_router(MS_ROUTE_ROUND_ROBIN);
    OK(ms_send_direct(user, id, build_message(user, "s", "empty")));
    EXPECT("s", "emptied");
    EQUAL(MS_EDEAD, ASK(id, "s", "get"));
}

/* Routes from another domain while this one is running, and then removes and stops the routee. */
static int remove_routee(ms_domain *domain, void *state, ms_reader) {
    ms_id routee = spawn_in(domain, &test_actor, (ms_spawn_options){.near = ms_self(domain)});
    OK(ms_router_set(domain, &routee, 1));
    OK(ms_send(state, ms_self(domain), build_message(state, "s", "who")));
    OK(ms_router_set(domain, nullptr, 0));
    ms_stop(domain, routee, 0);
    return MS_OK;
}

SIMULATED(a_removed_routee_receives_its_messages_before_its_stop) {
    static const ms_behaviour behaviour = {.receive = remove_routee};
    ms_domain *sender = ms_attach(sys);
    ms_id id;
    OK(ms_spawn_native(user, &behaviour, sender, &(ms_spawn_options){.route = MS_ROUTE_RANDOM},
                       &id));
    OK(ms_send_direct(user, id, build_message(user, "")));
    EXPECT("s", "routed");
    ms_detach(sender);
}

static int start_entities(ms_domain *domain, void **) {
    int status =
        ms_router_start_entities(domain, build_message(domain, ""), &(ms_spawn_options){}, 0);
    return ms_send(domain, find_user(domain), build_message(domain, "i", status));
}

TEST(a_c_actor_cannot_start_entities) {
    static const ms_behaviour behaviour = {.start = start_entities, .receive = clear_routees};
    SPAWN(&behaviour, .route = MS_ROUTE_ENTITY);
    EXPECT("i", MS_EINVAL);
}

TEST(a_stopped_router_finishes_its_queued_work) {
    ms_id id = spawn_router(MS_ROUTE_IDLE);
    OK(ms_watch(user, id));
    for (int i = 0; i < SENT; i++) TELL(id, "s", "who");
    ms_stop(user, id, WAIT_TIMEOUT);
    for (int i = 0; i < SENT; i++) receive_routee_index();
    EXPECT("srs", "terminated", id, "normal");
}

static int start_with_listed_routees(ms_domain *domain, void **state) {
    const ms_id *ids = *state;
    return ms_router_set(domain, ids, ids[1] ? 2 : 1);
}

SIMULATED(broadcast_frees_a_tell_that_a_routee_and_a_nested_router_both_reject) {
    static const ms_behaviour behaviour = {.start = start_with_listed_routees,
                                           .receive = clear_routees};
    ms_id bounded = SPAWN(&test_actor, .capacity = 1);
    ms_id inner_routees[2] = {bounded}, outer_routees[2] = {bounded}, router;
    ms_spawn_options options = {.route = MS_ROUTE_BROADCAST};
    OK(ms_spawn_native(user, &behaviour, inner_routees, &options, &outer_routees[1]));
    OK(ms_spawn_native(user, &behaviour, outer_routees, &options, &router));
    sleep_for(MS_MILLISECOND);
    TELL(bounded, "si", "add", 1); /* No actor runs until `/user` waits, so this fills it. */
    for (int i = 0; i < 10'000; i++)
        EQUAL(MS_EFULL, ms_send(user, router, build_message(user, "si", "add", 1)));
    CHECK(ms_system_inspect(sys).message_bytes < 100'000);
}
