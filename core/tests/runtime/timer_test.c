#include "support/test_actor.h"

static ms_token start_timer(int64_t delay, int64_t period, int number) {
    ms_token timer;
    OK(ms_timer_start(user, delay, period, build_message(user, "i", number), &timer));
    return timer;
}

static int64_t echo_after(ms_domain *domain, void *delay) {
    ms_token timer;
    return ms_timer_start(domain, *(int64_t *)delay, 0,
                          build_message(domain, "ss", "echo", "fired"), &timer);
}

TEST(a_timer_wakes_an_idle_actor_and_is_never_early) {
    int64_t delay = 10 * MS_MILLISECOND, start = ms_now(sys);
    OK(run_in(SPAWN(&test_actor, 0), echo_after, &delay));
    EXPECT("s", "fired");
    CHECK(ms_now(sys) - start >= delay);
}

SIMULATED(timers_fire_by_deadline_and_then_in_creation_order) {
    int64_t start = ms_now(sys);
    start_timer(30 * MS_SECOND, 0, 3);
    start_timer(MS_SECOND, 0, 1);
    start_timer(MS_SECOND, 0, 2);
    start_timer(0, 0, 0);
    for (int i = 0; i <= 3; i++) EXPECT("i", i);
    EQUAL(30 * MS_SECOND, ms_now(sys) - start);
}

SIMULATED(a_periodic_timer_does_not_drift_and_skips_missed_ticks) {
    int64_t start = ms_now(sys);
    ms_token timer = start_timer(MS_SECOND, MS_SECOND, 1);
    sleep_for(5500 * MS_MILLISECOND);
    EXPECT("i", 1);
    EXPECT("i", 1);
    EQUAL(6 * MS_SECOND, ms_now(sys) - start);
    CHECK(ms_cancel(user, timer));
    EXPECT_NOTHING();
}

TEST(a_cancel_removes_a_tick_that_is_already_queued) {
    ms_token timer = start_timer(MS_MILLISECOND, 0, 1);
    sleep_for(3 * MS_MILLISECOND);
    CHECK(ms_cancel(user, timer));
    EXPECT_NOTHING();
}

TEST(a_timer_that_was_received_cannot_be_cancelled) {
    ms_token timer = start_timer(MS_MILLISECOND, 0, 1);
    EXPECT("i", 1);
    CHECK(!ms_cancel(user, timer));
}

SIMULATED(a_restart_cancels_timers) {
    ms_id actor = SPAWN(&test_actor, 0);
    OK(run_in(actor, echo_after, &(int64_t){MS_SECOND}));
    TELL(actor, "s", "fail");
    EXPECT_NOTHING();
}

SIMULATED(idle_counts_from_the_last_message) {
    int64_t start = ms_now(sys);
    OK(ms_idle(user, 2 * MS_SECOND));
    start_timer(MS_SECOND, 0, 1);
    EXPECT("i", 1);
    EXPECT("s", "idle");
    EQUAL(3 * MS_SECOND, ms_now(sys) - start);
    OK(ms_idle(user, 0));
    EXPECT_NOTHING();
}
