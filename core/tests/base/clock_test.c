/* These definitions replace the C library's, so that a test can change the wall clock. */
#include "support/test_actor.h"

#include <stdatomic.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

enum { HOUR = 3600 };
static _Atomic int wall_offset;

int clock_gettime(clockid_t clock, struct timespec *time) { // NOLINT(readability-inconsistent-*)
    int status = (int)syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE) time->tv_sec += wall_offset;
    return status;
}

int gettimeofday(struct timeval *restrict time, void *restrict zone) { // NOLINT(readability-*)
    int status = (int)syscall(SYS_gettimeofday, time, zone);
    time->tv_sec += wall_offset;
    return status;
}

THREADED(timers_ignore_jumps_of_the_wall_clock) {
    const int64_t period = 20 * MS_MILLISECOND;
    ms_token ticker, distant;
    int64_t start = ms_now(sys);
    OK(ms_timer_start(user, period, period, build_message(user, "s", "tick"), &ticker));
    OK(ms_timer_start(user, HOUR / 2 * MS_SECOND, 0, build_message(user, "s", "too early"),
                      &distant));
    for (int ticks = 1; ticks <= 4; ticks++) {
        wall_offset = ticks % 2 ? HOUR : -HOUR;
        EXPECT("s", "tick");
        int64_t elapsed = ms_now(sys) - start;
        CHECK(elapsed >= ticks * period && elapsed < WAIT_TIMEOUT);
    }
    wall_offset = 0;
    CHECK(ms_cancel(user, distant));
    CHECK(ms_cancel(user, ticker));
}
