#include "support/test_actor.h"

TEST(a_watcher_is_notified_once_with_the_reason) {
    ms_id actor = SPAWN(&test_actor, 0);
    OK(ms_watch(user, actor));
    OK(ms_watch(user, actor));
    TELL(actor, "ss", "exit", "tired");
    EXPECT("srs", "terminated", actor, "tired");
    EXPECT_NOTHING();
}

TEST(watching_a_terminated_actor_notifies_immediately) {
    ms_id actor = SPAWN(&test_actor, 0), unknown = 987654;
    ms_stop(user, actor, 0);
    for (int i = 0; i < 2; i++) {
        OK(ms_watch(user, actor));
        EXPECT("srs", "terminated", actor, "normal");
    }
    OK(ms_watch(user, unknown));
    EXPECT("srs", "terminated", unknown, "dead");
}

TEST(unwatching_removes_a_notification_that_is_already_queued) {
    ms_id actor = SPAWN(&test_actor, 0);
    OK(ms_watch(user, actor));
    ms_stop(user, actor, 0);
    EQUAL(MS_EDEAD, ASK(actor, "s", "get"));
    ms_unwatch(user, actor);
    EXPECT_NOTHING();
}

TEST(the_notification_follows_the_last_message) {
    for (int i = 0; i < 500; i++) {
        ms_id actor = SPAWN(&test_actor, 0);
        TELL(actor, "si", "echo", i);
        ms_stop(user, actor, 0);
        OK(ms_watch(user, actor));
        EXPECT("i", i);
        EXPECT("sr", "terminated", actor);
    }
}

TEST(a_restart_is_not_a_termination) {
    ms_id actor = SPAWN(&test_actor, 0);
    OK(ms_watch(user, actor));
    TELL(actor, "s", "fail");
    EQUAL(0, ASK(actor, "s", "get"));
    EXPECT_NOTHING();
    ms_kill(user, actor);
    EXPECT("srs", "terminated", actor, "killed");
}
