#include "support/test_actor.h"

/* Returns a static behaviour, so a test can use only one strategy. */
static const ms_behaviour *create_supervised(ms_strategy chosen) {
    static ms_strategy strategy;
    static ms_behaviour behaviour;
    strategy = chosen;
    behaviour = test_actor;
    behaviour.strategy = &strategy;
    return &behaviour;
}

static int fail_to_start(ms_domain *, void **) { return MS_EINVAL; }

TEST(a_restart_resets_the_state_and_keeps_the_mailbox) {
    ms_id actor = SPAWN(&test_actor, NAMED("fragile"));
    TELL(actor, "si", "add", 5);
    TELL(actor, "s", "fail");
    TELL(actor, "si", "add", 2);
    EQUAL(2, ASK(actor, "s", "get"));
    ms_actor_stats stats;
    CHECK(ms_actor_inspect(sys, actor, &stats));
    EQUAL(1, stats.restarts);
    CONTAINS("/user/fragile: failed", get_log());
    CONTAINS("decision: restart", get_log());
}

TEST(a_restart_stops_the_children_first) {
    ms_id parent = SPAWN(&reporting_test_actor, 0);
    EXPECT("sr", "started", parent);
    ms_id child = spawn_under(parent, &reporting_test_actor, (ms_spawn_options){});
    EXPECT("sr", "started", child);
    TELL(parent, "s", "fail");
    EXPECT("sr", "stopped", child);
    EXPECT("sr", "stopped", parent);
    EXPECT("sr", "started", parent);
}

TEST(a_resume_keeps_the_state) {
    ms_id actor = SPAWN(create_supervised((ms_strategy){.directive = MS_RESUME}), 0);
    TELL(actor, "si", "add", 5);
    EQUAL(MS_EFAILED, ASK(actor, "s", "fail"));
    EQUAL(5, ASK(actor, "s", "get"));
}

TEST(an_escalation_fails_the_parent) {
    ms_id parent = SPAWN(&reporting_test_actor, 0);
    EXPECT("sr", "started", parent);
    const ms_behaviour *escalating = create_supervised((ms_strategy){.directive = MS_ESCALATE});
    ms_id child = spawn_under(parent, escalating, (ms_spawn_options){});
    TELL(child, "s", "fail");
    EXPECT("sr", "stopped", parent);
    EXPECT("sr", "started", parent);
    EQUAL(MS_EDEAD, ASK(child, "s", "get"));
}

TEST(too_many_restarts_stop_the_actor_with_its_error) {
    ms_id actor =
        SPAWN(create_supervised((ms_strategy){MS_RESTART, MS_STOP, 3, WAIT_TIMEOUT, 0, 0, 0}), 0);
    OK(ms_watch(user, actor));
    for (int i = 0; i < 3; i++) TELL(actor, "s", "fail");
    EQUAL(0, ASK(actor, "s", "get"));
    TELL(actor, "s", "fail");
    CONTAINS("the behaviour returned", describe_values(EXPECT("sr", "terminated", actor)));
}

SIMULATED(restarts_outside_the_window_do_not_count) {
    ms_id actor =
        SPAWN(create_supervised((ms_strategy){MS_RESTART, MS_STOP, 1, MS_SECOND, 0, 0, 0}), 0);
    for (int i = 0; i < 20; i++) {
        EQUAL(MS_EFAILED, ASK(actor, "s", "fail"));
        sleep_for(2 * MS_SECOND);
    }
}

SIMULATED(a_backoff_doubles_up_to_its_maximum) {
    ms_strategy strategy = {MS_RESTART, .backoff_min = MS_SECOND, .backoff_max = 5 * MS_SECOND};
    ms_id actor = SPAWN(create_supervised(strategy), 0);
    const int delays[] = {1, 2, 4, 5, 5};
    for (size_t i = 0; i < COUNT(delays); i++) {
        int64_t start = ms_now(sys);
        TELL(actor, "s", "fail");
        EQUAL(0, ASK(actor, "s", "get"));
        EQUAL(delays[i] * MS_SECOND, ms_now(sys) - start);
    }
}

TEST(by_default_a_failed_start_stops_the_actor) {
    static ms_behaviour broken;
    broken = (ms_behaviour){.start = fail_to_start, .receive = test_actor.receive};
    EQUAL(MS_EDEAD, ASK(SPAWN(&broken, 0), "s", "get"));
    EQUAL(1, ms_system_inspect(sys).failures);
}

TEST(a_managed_child_waits_for_its_parent_s_command) {
    ms_id child = SPAWN(&test_actor, .managed = true);
    OK(ms_watch(user, child));
    EXPECT("sr", "child_up", child);
    TELL(child, "s", "fail");
    TELL(child, "ss", "echo", "kept");
    EXPECT("sr", "child_down", child);
    EXPECT_NOTHING();
    ms_send_child_command(user, child, MS_CHILD_RESTART);
    EXPECT("sr", "child_up", child);
    EXPECT("s", "kept");
    ms_send_child_command(user, child, MS_CHILD_SUSPEND);
    EXPECT("srs", "child_down", child, "shutdown");
    ms_send_child_command(user, child, MS_CHILD_STOP);
    EXPECT("sr", "terminated", child);
}
