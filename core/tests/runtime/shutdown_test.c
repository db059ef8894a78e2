#include "support/test_actor.h"

#include <stdatomic.h>

static atomic_int handled, stopped;

static int count_down(ms_domain *domain, void *, ms_reader values) {
    int remaining = (int)next_integer(&values);
    handled++;
    return remaining ? ms_send(domain, ms_self(domain), build_message(domain, "i", remaining - 1))
                     : MS_OK;
}

static void count_stop(ms_domain *, void *) { stopped++; }

static const ms_behaviour worker = {.receive = count_down, .stop = count_stop};

static int64_t start_periodic_timer(ms_domain *domain, void *) {
    ms_token timer;
    return ms_timer_start(domain, MS_MILLISECOND, MS_MILLISECOND, build_message(domain, "s", "get"),
                          &timer);
}

TEST(a_shutdown_finishes_queued_work_and_the_work_that_it_creates) {
    for (int i = 0; i < 50; i++) TELL(SPAWN(&worker, 0), "i", 199);
    OK(ms_shutdown(sys, user, WAIT_TIMEOUT));
    EQUAL(50 * 200, handled);
    EQUAL(50, stopped);
}

TEST(a_periodic_timer_does_not_delay_a_shutdown) {
    OK(run_in(SPAWN(&test_actor, 0), start_periodic_timer, nullptr));
    OK(ms_shutdown(sys, user, WAIT_TIMEOUT));
}

THREADED(endless_work_is_killed_at_the_deadline) {
    TELL(SPAWN(&worker, 0), "i", INT32_MAX);
    EQUAL(MS_ETIMEOUT, ms_shutdown(sys, user, 20 * MS_MILLISECOND));
    EQUAL(MS_ETIMEOUT, ms_shutdown(sys, user, WAIT_TIMEOUT));
    CONTAINS("work was lost", get_log());
}

TEST(nothing_is_sent_or_spawned_after_a_shutdown) {
    ms_id actor = SPAWN(&test_actor, 0);
    OK(ms_shutdown(sys, user, WAIT_TIMEOUT));
    EQUAL(MS_ECLOSED, ms_send(user, actor, build_message(user, "s", "get")));
    EQUAL(MS_ECLOSED, ms_spawn_native(user, &test_actor, nullptr, nullptr, &actor));
}

TEST(systems_are_created_and_destroyed_without_leaks) {
    for (int i = 1; i <= 10; i++) {
        TELL(SPAWN(&worker, 0), "i", 0);
        restart_system(ms_config_default());
        EQUAL(i, stopped);
    }
}
