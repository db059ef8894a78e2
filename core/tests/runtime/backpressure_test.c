#include "support/test_actor.h"

enum { CAPACITY = 3, SENT = 6 };

/* A suspended actor receives no messages, so its mailbox fills on any scheduler. */
static ms_id spawn_suspended(uint32_t capacity, ms_overflow overflow) {
    ms_id actor = SPAWN(&test_actor, .managed = true, .capacity = capacity, .overflow = overflow);
    EXPECT("sr", "child_up", actor);
    ms_send_child_command(user, actor, MS_CHILD_SUSPEND);
    EXPECT("sr", "child_down", actor);
    return actor;
}

static void expect_echoes(ms_id actor, int first, int count) {
    ms_send_child_command(user, actor, MS_CHILD_RESTART);
    EXPECT("sr", "child_up", actor);
    for (int i = first; i < first + count; i++) EXPECT("i", i);
    EXPECT_NOTHING();
    EQUAL(0, ASK(actor, "s", "get"));
}

static bool can_always_wait(void *) { return true; }

TEST(a_full_mailbox_rejects) {
    ms_id actor = spawn_suspended(CAPACITY, MS_REJECT);
    for (int i = 0; i < SENT; i++) {
        EQUAL(i < CAPACITY ? MS_OK : MS_EFULL,
              ms_send(user, actor, build_message(user, "si", "echo", i)));
    }
    EQUAL(MS_EFULL, ASK(actor, "s", "get"));
    expect_echoes(actor, 0, CAPACITY);
}

TEST(a_full_mailbox_drops_the_newest) {
    ms_id actor = spawn_suspended(CAPACITY, MS_DROP_NEW);
    for (int i = 0; i < SENT; i++) TELL(actor, "si", "echo", i);
    expect_echoes(actor, 0, CAPACITY);
    EQUAL(SENT - CAPACITY, ms_system_inspect(sys).dead_letters);
}

TEST(a_full_mailbox_drops_the_oldest) {
    ms_id actor = spawn_suspended(CAPACITY, MS_DROP_OLD);
    for (int i = 0; i < SENT; i++) TELL(actor, "si", "echo", i);
    expect_echoes(actor, SENT - CAPACITY, CAPACITY);
}

TEST(a_sender_that_waits_for_capacity_loses_nothing) {
    ms_set_wait_check(user, can_always_wait, nullptr);
    ms_id actor = SPAWN(&test_actor, .capacity = CAPACITY, .overflow = MS_WAIT);
    for (int i = 0; i < 2000; i++) {
        int status = ms_send(user, actor, build_message(user, "si", "add", 1));
        if (status == MS_SLOW) status = ms_wait_room(user);
        while (status == MS_SLOW) status = ms_block(user, MS_FOREVER);
        OK(status);
    }
    EQUAL(2000, ASK(actor, "s", "get"));
}

TEST(a_full_mailbox_still_accepts_a_kill) {
    ms_id actor = spawn_suspended(1, MS_REJECT);
    TELL(actor, "s", "get");
    OK(ms_watch(user, actor));
    ms_kill(user, actor);
    EXPECT("srs", "terminated", actor, "killed");
}

TEST(an_unbounded_mailbox_applies_backpressure_and_then_rejects) {
    ms_config config = ms_config_default();
    config.max_mailbox_bytes = 1 << 20;
    restart_system(config);
    ms_id actor = spawn_suspended(0, MS_REJECT);
    int status = MS_OK, backpressure_count = 0;
    for (int i = 0; i < 1 << 20 && status >= MS_OK; i++) {
        status = ms_send(user, actor, build_message(user, "si", "add", 1));
        backpressure_count += status == MS_SLOW;
    }
    EQUAL(MS_EFULL, status);
    CHECK(backpressure_count > 0);
    ms_kill(user, actor);
}
