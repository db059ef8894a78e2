/* The platform of real threads and clocks: a pool of worker threads for each dispatcher, and one
 * libuv loop for timers and the watchdog. */
#ifndef MS_BACKEND_UV_PLATFORM_H
#define MS_BACKEND_UV_PLATFORM_H

#include "runtime/system.h"

/* How long an idle thread polls for work before it parks. */
constexpr int64_t MS__SPIN_DURATION = MS_MILLISECOND / 20;

typedef struct ms__thread_pool ms__thread_pool;
typedef struct ms__uv_platform ms__uv_platform;

typedef struct {
    uv_mutex_t lock;
    ms_domain *head, *tail;
    _Atomic unsigned length;
} ms__run_queue;

typedef struct {
    /* The domain that this worker scheduled last. The worker runs it next, unless another steals
     * it. */
    alignas(MS_CACHE_LINE) _Atomic(ms_domain *) next;
    _Atomic(ms_domain *) current;
    _Atomic uint64_t run_count;
    ms__thread_pool *pool;
    unsigned index;

    alignas(MS_CACHE_LINE) ms__run_queue queue;

    /* Under the pool's lock. */
    alignas(MS_CACHE_LINE) uv_thread_t thread;
    enum { MS__NO_THREAD, MS__THREAD_LIVE, MS__THREAD_ENDED } thread_state;
#ifdef __linux__
    /* Set by the thread before it first publishes `current`. See interrupt.h. */
    timer_t interrupt_timer;
    bool has_timer;
    pid_t thread_id;
#endif
    /* What the watchdog observed at its previous check. */
    struct {
        ms_domain *domain;
        uint64_t run_count, turns;
        int64_t since, charged_until, warn_after;
        int64_t stall_cpu_time; /* The thread's CPU time when this stall was noticed, or 0. */
    } observed;
} ms__worker;

/* The threads of one dispatcher. */
struct ms__thread_pool {
    ms__uv_platform *uv_platform;
    unsigned size, max_threads; /* With a `size` of 0, a thread is started whenever none is idle. */
    _Atomic unsigned slot_count;
    ms__worker **workers;
    alignas(MS_CACHE_LINE) ms__run_queue shared; /* Domains scheduled from outside the pool. */

    alignas(MS_CACHE_LINE) uv_mutex_t lock;
    uv_cond_t wake;
    unsigned pending_wakeups; /* Signalled, and not yet consumed by a parked thread. */
    _Atomic unsigned thread_count, parked_count, stuck_count;
    /* The result of the last attempt to start a thread. */
    enum { MS__THREAD_STARTED, MS__START_FAILED, MS__START_FAILURE_LOGGED } start_status;
    /* While other threads work, one parked thread waits with a timeout, so that it can steal a
     * `next` domain whose worker stays busy. */
    _Atomic bool needs_timed_waiter, has_timed_waiter;
    alignas(MS_CACHE_LINE) _Atomic unsigned spinning_count;
};

/* The I/O loop, and the thread that runs it when no idle worker polls it. */
typedef struct {
    uv_loop_t loop;
    uv_thread_t thread;
    uv_async_t keep_alive; /* Without an active handle, the loop's poll timeout is 0. */
    uv_work_t first_work;
    /* Wakes the thread. It is not registered with the loop, where another polling thread could
     * drain it. */
    uv_file wakeup_pipe[2];
    uv_mutex_t pause_lock;
    uv_cond_t pause_ended;
    bool is_polling_released; /* Under `pause_lock`. */
    bool is_woken_under_lock; /* Guarded by the loop's lock. */
    _Atomic bool is_started, should_stop;
    _Atomic bool is_sleeping;       /* The thread is blocked in poll(2) on the loop's descriptor. */
    _Atomic bool is_used_by_others; /* Since this thread last ran the loop. */
} ms__reactor;

struct ms__uv_platform {
    ms__platform platform; /* First, so that the two pointers convert. */
    ms_system *system;
    unsigned cpu_count, pool_count;
    _Atomic bool is_stopping, is_watchdog_active, should_stop_loop;
    bool is_loop_started;
    _Atomic int64_t next_deadline;
    uint64_t seed;
    _Atomic uint64_t seed_count;

    uv_loop_t loop;
    uv_thread_t loop_thread;
    uv_async_t wakeup_async;
    uv_timer_t deadline_timer, watchdog_timer;

    ms__reactor reactor;

    uv_mutex_t block_lock;
    uv_cond_t unblocked;
    _Atomic unsigned blocked_count;

    ms__thread_pool pools[MS__FIRST_NAMED_DISPATCHER + MS_MAX_DISPATCHERS];
};

/* Called when a worker thread wakes. The watchdog then runs until all workers are parked. */
void ms__start_watchdog(ms__uv_platform *uv_platform);

static inline int64_t ms__get_monotonic_time() { return (int64_t)uv_hrtime(); }

int ms__platform_real(ms_system *system);

#endif
