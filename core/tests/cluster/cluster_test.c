/* A cluster of C actors, on the simulator and on sockets. */
#include "moonstage_cluster.h"
#include "support/harness.h"

#include <stdio.h>

static const char SECRET[] = "a secret for the tests";

static int join(ms_system *system, const char *name, const char *seed_address) {
    char error_text[300];
    ms_cluster_options options = {.name = name,
                                  .seeds = &seed_address,
                                  .seed_count = seed_address != nullptr,
                                  .secret = SECRET,
                                  .secret_size = sizeof SECRET - 1};
    return ms_cluster_join(ms_system_main(system), &options, error_text, sizeof error_text);
}

static void await_state(ms_system *system, ms_node_state state) {
    for (int64_t deadline = ms_now(sys) + WAIT_TIMEOUT; ms_cluster_state(system) != state;
         sleep_for(MS_MILLISECOND)) {
        CHECK(ms_now(sys) < deadline);
    }
}

/* Joins `sys` as node "a", and returns a node "b" that has joined it. */
static ms_system *start_pair() {
    OK(join(sys, "a", nullptr));
    ms_msg *status = ms_cluster_status(user);
    ms_reader fields = ms_msg_reader(status);
    ms_value value;
    while (!ms_read_tag(&fields, "address")) CHECK(ms_read(&fields, &value));
    CHECK(ms_read(&fields, &value));
    char address[MS_MAX_ADDRESS];
    snprintf(address, sizeof address, "%.*s", (int)value.as.string.size, value.as.string.data);
    ms_msg_free(user, status);

    ms_system *other;
    OK(ms_system_create(ms_system_config(sys), &other));
    OK(join(other, "b", address));
    await_state(other, MS_NODE_UP);
    return other;
}

static int accumulate(ms_domain *domain, void *state, ms_reader values) {
    int64_t *sum = state, amount;
    if (!ms_read_integer(&values, &amount)) return MS_EUNHANDLED;
    *sum += amount;
    if (ms_has_pending_reply(domain))
        ms_reply(domain, MS_OK, build_message(domain, "i", (int)*sum));
    return MS_OK;
}

static ms_id start_adder(ms_system *other, int64_t *sum) {
    static const ms_behaviour adder = {.receive = accumulate};
    ms_id id;
    OK(ms_spawn_native(ms_system_main(other), &adder, sum,
                       &(ms_spawn_options){.name = "adder", .name_size = 5}, &id));
    ms_msg *reply;
    OK(ms_ask(user, ms_cluster_get_node_service(user, "b"),
              build_message(user, "ss", "lookup", "/user/adder"), WAIT_TIMEOUT, &reply));
    ms_reader found = ms_msg_reader(reply);
    CHECK(ms_read_actor(user, &found, &id));
    ms_msg_free(user, reply);
    return id;
}

TEST(tells_and_asks_cross_a_link_in_order) {
    int64_t sum = 0;
    ms_system *other = start_pair();
    ms_id adder = start_adder(other, &sum);
    for (int i = 0; i < 10000; i++) TELL(adder, "i", 2);
    EQUAL(20001, ASK(adder, "i", 1));
    EQUAL(ms_system_node(other), ms_id_node(sys, adder));
    CHECK(ms_system_destroy(other));
}

TEST(the_actors_of_a_node_that_has_left_are_permanently_unreachable) {
    int64_t sum = 0;
    ms_system *other = start_pair();
    ms_id adder = start_adder(other, &sum);
    OK(ms_watch(user, adder));
    ms_cluster_leave(ms_system_main(other));
    EXPECT("srs", "terminated", adder, "unreachable");
    EQUAL(MS_EUNREACHABLE, ASK(adder, "i", 1));
    await_state(other, MS_NODE_OFF);
    CHECK(ms_system_destroy(other));
}

TEST(a_node_joins_only_once_at_a_time) {
    OK(join(sys, "a", nullptr));
    EQUAL(MS_EEXIST, join(sys, "a", nullptr));
    ms_cluster_leave(user);
    await_state(sys, MS_NODE_OFF);
    EQUAL(MS_EINVAL, join(sys, "a/b", nullptr));
    OK(join(sys, "a", nullptr));
}
