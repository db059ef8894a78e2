/* Implements ms__platform with libuv: clocks, scheduling, blocking waits and the timer thread. */
#include "backend/uv/platform.h"

#include "backend/uv/reactor.h"
#include "backend/uv/resource_probe.h"
#include "backend/uv/state_file.h"
#include "backend/uv/tcp_network.h"
#include "backend/uv/thread_pool.h"
#include "backend/uv/watchdog.h"
#include "platform/state_file.h"
#include "runtime/domain.h"
#include "runtime/placement.h"

#include <time.h>

enum { WATCHDOG_INTERVAL_MS = 2 };
/* A coarse clock can lag by two kernel ticks, of at most 10 ms each. */
constexpr int64_t MAX_COARSE_CLOCK_LAG = 30 * MS_MILLISECOND;
constexpr int64_t THREAD_STOP_TIMEOUT = MS_SECOND;

static ms__uv_platform *get_uv_platform(ms__platform *platform) {
    return (ms__uv_platform *)platform;
}

static int64_t get_time(ms__platform *) { return ms__get_monotonic_time(); }

static int64_t get_time_upper_bound(ms__platform *platform) {
#ifdef CLOCK_MONOTONIC_COARSE
    (void)platform;
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    return time.tv_sec * MS_SECOND + time.tv_nsec + MAX_COARSE_CLOCK_LAG;
#else
    return get_time(platform);
#endif
}

static int64_t get_lease_time(ms__platform *) {
    struct timespec time;
    clock_gettime(CLOCK_BOOTTIME, &time);
    return time.tv_sec * MS_SECOND + time.tv_nsec;
}

/* CLOCK_BOOTTIME has no coarse form, so it is read again only when the coarse wall clock has
 * changed, which that also does across a suspend. */
static int64_t get_lease_time_or_later(ms__platform *platform) {
    static thread_local struct {
        struct timespec wall_time;
        int64_t upper_bound;
    } cache;
    struct timespec wall_time;
    clock_gettime(CLOCK_REALTIME_COARSE, &wall_time);
    if (wall_time.tv_nsec != cache.wall_time.tv_nsec ||
        wall_time.tv_sec != cache.wall_time.tv_sec) {
        cache.wall_time = wall_time;
        cache.upper_bound = get_lease_time(platform) + MAX_COARSE_CLOCK_LAG;
    }
    return cache.upper_bound;
}

static int64_t get_wall_clock(ms__platform *) {
    uv_timeval64_t wall = {};
    uv_gettimeofday(&wall);
    return wall.tv_sec * 1000000 + wall.tv_usec;
}

static uint64_t generate_seed(ms__platform *platform) {
    ms__uv_platform *uv_platform = get_uv_platform(platform);
    uint64_t state = uv_platform->seed + atomic_fetch_add(&uv_platform->seed_count, 1);
    return ms__next_random(&state);
}

static void schedule_domain(ms__platform *platform, ms_domain *from, ms_domain *domain) {
    ms__uv_platform *uv_platform = get_uv_platform(platform);
    if (MS_LIKELY(!domain->attached) || !atomic_load(&domain->has_thread)) {
        ms__thread_pool_schedule(&uv_platform->pools[domain->dispatcher],
                                 from ? from->worker : nullptr, domain);
    } else if (atomic_load(&uv_platform->blocked_count)) {
        uv_mutex_lock(&uv_platform->block_lock);
        uv_cond_broadcast(&uv_platform->unblocked);
        uv_mutex_unlock(&uv_platform->block_lock);
    }
}

static bool is_parked(ms_domain *domain) {
    return !domain || atomic_load(&domain->inbox) == MS__INBOX_PARKED;
}

static void block_thread(ms__platform *platform, ms_domain *domain, int64_t until) {
    ms__uv_platform *uv_platform = get_uv_platform(platform);
    int64_t start = ms__get_monotonic_time(), time = start;
    for (; domain && uv_platform->cpu_count > 1 && time - start < MS__SPIN_DURATION;
         time = ms__get_monotonic_time()) {
        ms__reactor_poll(uv_platform, nullptr);
        if (!is_parked(domain)) return;
        ms__spin_pause(time - start);
    }
    ms__reactor_release(uv_platform);
    uv_mutex_lock(&uv_platform->block_lock);
    atomic_fetch_add(&uv_platform->blocked_count, 1);
    for (; is_parked(domain) && time < until; time = ms__get_monotonic_time()) {
        uv_cond_timedwait(&uv_platform->unblocked, &uv_platform->block_lock,
                          (uint64_t)ms__min(until - time, 3600 * MS_SECOND));
    }
    atomic_fetch_sub(&uv_platform->blocked_count, 1);
    uv_mutex_unlock(&uv_platform->block_lock);
}

static void set_timer(ms__platform *platform, int64_t time) {
    ms__uv_platform *uv_platform = get_uv_platform(platform);
    if (time < atomic_load(&uv_platform->next_deadline) &&
        !atomic_load(&uv_platform->is_stopping)) {
        uv_async_send(&uv_platform->wakeup_async);
    }
}

void ms__start_watchdog(ms__uv_platform *uv_platform) {
    if (!atomic_load(&uv_platform->is_watchdog_active) &&
        !atomic_exchange(&uv_platform->is_watchdog_active, true)) {
        uv_async_send(&uv_platform->wakeup_async);
    }
}

static void run_expired_timers(uv_timer_t *timer) {
    ms__uv_platform *uv_platform = timer->data;
    /* A deadline that is set during the scan is either seen by the scan, or wakes the loop
     * again. */
    atomic_store(&uv_platform->next_deadline, MS_FOREVER);
    int64_t time = ms__get_monotonic_time(),
            next = ms__run_expired_timers(uv_platform->system, time);
    atomic_store(&uv_platform->next_deadline, next);
    if (next == MS_FOREVER) return;
    uv_update_time(&uv_platform->loop);
    uv_timer_start(timer, run_expired_timers, (uint64_t)((next - time - 1) / MS_MILLISECOND + 1),
                   0);
}

static void run_watchdog(uv_timer_t *timer) {
    ms__uv_platform *uv_platform = timer->data;
    if (ms__watchdog_check(uv_platform)) return;
    /* A worker that woke before this store did not wake the loop, but the second check sees it. */
    atomic_store(&uv_platform->is_watchdog_active, false);
    if (ms__watchdog_check(uv_platform)) {
        atomic_store(&uv_platform->is_watchdog_active, true);
    } else {
        uv_timer_stop(timer);
    }
}

static void on_wakeup(uv_async_t *wakeup_async) {
    ms__uv_platform *uv_platform = wakeup_async->data;
    if (atomic_load(&uv_platform->should_stop_loop)) {
        uv_stop(&uv_platform->loop);
        return;
    }
    run_expired_timers(&uv_platform->deadline_timer);
    if (atomic_load(&uv_platform->is_watchdog_active) &&
        !uv_is_active((uv_handle_t *)&uv_platform->watchdog_timer)) {
        uv_timer_start(&uv_platform->watchdog_timer, run_watchdog, WATCHDOG_INTERVAL_MS,
                       WATCHDOG_INTERVAL_MS);
    }
}

static void run_loop(void *uv_platform) {
    uv_run(&((ms__uv_platform *)uv_platform)->loop, UV_RUN_DEFAULT);
}

static bool stop_threads(ms__platform *platform) {
    ms__uv_platform *uv_platform = get_uv_platform(platform);
    atomic_store(&uv_platform->is_stopping, true);
    int64_t deadline = ms__get_monotonic_time() + THREAD_STOP_TIMEOUT;
    for (unsigned i = 0; i < uv_platform->pool_count; i++) {
        if (!ms__thread_pool_stop(&uv_platform->pools[i], deadline)) return false;
    }
    ms__reactor_stop(uv_platform);
    if (!uv_platform->is_loop_started) return true;
    atomic_store(&uv_platform->should_stop_loop, true);
    uv_async_send(&uv_platform->wakeup_async);
    uv_thread_join(&uv_platform->loop_thread);
    return true;
}

static void close_handle(uv_handle_t *handle, void *) { uv_close(handle, nullptr); }

static void destroy_pools(ms__uv_platform *uv_platform) {
    while (uv_platform->pool_count)
        ms__thread_pool_destroy(&uv_platform->pools[--uv_platform->pool_count]);
}

static int configure_pools(ms__platform *platform) {
    ms__uv_platform *uv_platform = get_uv_platform(platform);
    ms_system *system = uv_platform->system;
    destroy_pools(uv_platform);
    while (uv_platform->pool_count < MS__FIRST_NAMED_DISPATCHER + system->config.dispatcher_count) {
        unsigned index = uv_platform->pool_count;
        int status = ms__thread_pool_init(&uv_platform->pools[index], uv_platform,
                                          ms__get_dispatcher_thread_count(system, index));
        if (status != MS_OK) return status;
        uv_platform->pool_count++;
    }
    return MS_OK;
}

static void destroy_platform(ms__platform *platform) {
    ms__uv_platform *uv_platform = get_uv_platform(platform);
    uv_walk(&uv_platform->loop, close_handle, nullptr);
    uv_run(&uv_platform->loop, UV_RUN_DEFAULT);
    uv_loop_close(&uv_platform->loop);
    destroy_pools(uv_platform);
    uv_mutex_destroy(&uv_platform->block_lock);
    uv_cond_destroy(&uv_platform->unblocked);
    free(uv_platform);
}

int ms__platform_real(ms_system *system) {
    int error = ms__check_loop_descriptors();
    if (error) return ms__fail_with_errno(error);
    ms__uv_platform *uv_platform = aligned_alloc(MS_CACHE_LINE, sizeof *uv_platform);
    if (!uv_platform) return MS_ENOMEM;
    memset(uv_platform, 0, sizeof *uv_platform);
    error = uv_random(nullptr, nullptr, &uv_platform->seed, sizeof uv_platform->seed, 0, nullptr);
    if (!error) error = uv_loop_init(&uv_platform->loop);
    if (error) {
        free(uv_platform);
        return ms__fail_with_errno(error);
    }
    uv_platform->platform = (ms__platform){.now = get_time,
                                           .now_or_later = get_time_upper_bound,
                                           .wall_clock = get_wall_clock,
                                           .seed = generate_seed,
                                           .start_loop = ms__reactor_start,
                                           .wake_loop = ms__reactor_wake,
                                           .prepare_network = ms__prepare_tcp_network,
                                           .open_network = ms__open_tcp_network,
                                           .schedule = schedule_domain,
                                           .set_timer = set_timer,
                                           .block = block_thread,
                                           .configure = configure_pools,
                                           .stop = stop_threads,
                                           .destroy = destroy_platform,
                                           .lease_time = get_lease_time,
                                           .lease_time_or_later = get_lease_time_or_later,
                                           .submit_file_request = ms__submit_real_file_request};
    uv_platform->system = system;
    uv_platform->cpu_count = ms_get_cpu_count();
    MS_STORE_RELAXED(uv_platform->next_deadline, MS_FOREVER);
    uv_mutex_init(&uv_platform->block_lock);
    uv_cond_init(&uv_platform->unblocked);
    system->platform =
        &uv_platform->platform; /* From here on, the system destroys it on failure. */

    int status = configure_pools(&uv_platform->platform);
    if (status != MS_OK) return status;
    uv_timer_init(&uv_platform->loop, &uv_platform->deadline_timer);
    uv_timer_init(&uv_platform->loop, &uv_platform->watchdog_timer);
    uv_platform->wakeup_async.data = uv_platform->deadline_timer.data =
        uv_platform->watchdog_timer.data = uv_platform;
    error = uv_async_init(&uv_platform->loop, &uv_platform->wakeup_async, on_wakeup);
    if (!error) error = uv_thread_create(&uv_platform->loop_thread, run_loop, uv_platform);
    uv_platform->is_loop_started = !error;
    return error ? ms__fail_with_errno(error) : MS_OK;
}
