#include "support/test_actor.h"

enum { SENDERS = 16, MESSAGES_PER_SENDER = 2000, RING = 503, HOPS = 50000 };

static int check_order(ms_domain *domain, void *state, ms_reader values) {
    int64_t *next = state, sender = next_integer(&values);
    EQUAL(next[sender]++, next_integer(&values));
    if (next[sender] == MESSAGES_PER_SENDER)
        ms_send(domain, find_user(domain), build_message(domain, "s", "done"));
    return MS_OK;
}

static int send_series(ms_domain *domain, void *, ms_reader values) {
    ms_id to = next_ref(&values);
    int sender = (int)next_integer(&values);
    for (int i = 0; i < MESSAGES_PER_SENDER; i++)
        CHECK(ms_send(domain, to, build_message(domain, "ii", sender, i)) >= 0);
    return MS_OK;
}

static int pass_token(ms_domain *domain, void *state, ms_reader values) {
    int remaining = (int)next_integer(&values);
    ms_id to = remaining ? *(ms_id *)state : find_user(domain);
    return ms_send(domain, to,
                   remaining ? build_message(domain, "i", remaining - 1)
                             : build_message(domain, "r", ms_self(domain)));
}

static int64_t unstash(ms_domain *domain, void *argument) {
    *(bool *)argument = true;
    ms_unstash(domain);
    return 0;
}

static bool is_open;

static int stash_until_open(ms_domain *domain, void *state, ms_reader values) {
    ms_reader tag = values;
    if (is_open || ms_read_tag(&tag, "run")) return test_actor.receive(domain, state, values);
    CHECK(ms_stash(domain));
    return MS_OK;
}

TEST(each_sender_s_messages_arrive_in_order) {
    static const ms_behaviour checker = {.receive = check_order}, sender = {.receive = send_series};
    static int64_t next[SENDERS];
    ms_id sink;
    OK(ms_spawn_native(user, &checker, next, nullptr, &sink));
    for (int i = 0; i < SENDERS; i++) TELL(SPAWN(&sender, .spread = true), "ri", sink, i);
    for (int i = 0; i < SENDERS; i++) EXPECT("s", "done");
}

TEST(a_token_circulates_in_a_ring) {
    static const ms_behaviour member = {.receive = pass_token};
    static ms_id ring[RING];
    for (int i = 0; i < RING; i++) {
        OK(ms_spawn_native(user, &member, &ring[(i + 1) % RING], nullptr, &ring[i]));
    }
    TELL(ring[0], "i", HOPS);
    EXPECT("r", ring[HOPS % RING]);
}

TEST(stashed_messages_are_redelivered_in_order) {
    static ms_behaviour stasher;
    stasher = test_actor;
    stasher.receive = stash_until_open;
    ms_id actor = SPAWN(&stasher, 0);
    for (int i = 0; i < 3; i++) TELL(actor, "si", "echo", i);
    EQUAL(0, run_in(actor, unstash, &is_open));
    TELL(actor, "si", "echo", 3);
    for (int i = 0; i <= 3; i++) EXPECT("i", i);
}

TEST(a_selective_receive_leaves_the_rest_in_order) {
    for (int i = 0; i < 3; i++) TELL(ms_self(user), "si", i == 1 ? "selected" : "other", i);
    ms_scan_begin(user);
    for (ms_reader values = {}; !ms_read_tag(&values, "selected");) {
        const ms_msg *msg = ms_scan_next(user);
        CHECK(msg);
        values = ms_msg_reader(msg);
    }
    ms_scan_take(user, false);
    EXPECT("si", "other", 0);
    EXPECT("si", "other", 2);
    EXPECT_NOTHING();
}

TEST(a_receive_that_can_never_return_is_a_deadlock) {
    EQUAL(0, ASK(SPAWN(&test_actor, 0), "s", "get"));
    ms_reader values;
    EQUAL(MS_EDEADLOCK, ms_receive(user, MS_FOREVER, &values));
}

static uint64_t get_reply_order() {
    restart_system(ms_config_default());
    for (int i = 0; i < SENDERS; i++) TELL(SPAWN(&test_actor, .isolated = true), "si", "echo", i);
    uint64_t order = 0;
    for (int i = 0; i < SENDERS; i++) {
        ms_reader values = EXPECT("");
        order = order * SENDERS + (uint64_t)next_integer(&values);
    }
    return order;
}

SIMULATED(the_seed_alone_determines_the_interleaving) {
    uint64_t first = get_reply_order();
    CHECK(first == get_reply_order());
    seed++;
    CHECK(first != get_reply_order());
}
