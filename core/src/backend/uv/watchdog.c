/* The watchdog checks each worker every few milliseconds while any is awake. It ends time slices,
 * interrupts long-running handlers, and starts threads to replace those that are stuck. */
#include "backend/uv/watchdog.h"
#include "backend/uv/interrupt.h"
#include "backend/uv/platform.h"
#include "backend/uv/thread_pool.h"
#include "runtime/observe/log.h"
#include "runtime/outbox.h"
#include "runtime/placement.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

constexpr int64_t STUCK_THRESHOLD = 10 * MS_MILLISECOND;
/* A shorter stall is not charged to the behaviour. */
constexpr int64_t MIN_CHARGED_STALL = 50 * MS_MILLISECOND;
constexpr int64_t FIRST_WARNING_DELAY = MS_SECOND;

typedef struct {
    ms_id actor; /* 0 if there is nothing to report. */
    int64_t duration;
    bool is_contained;
    char reason[MS__STALL_REASON_SIZE];
} stall_report;

/* Under the pool's lock. Returns how long the worker has been in its current turn. */
static int64_t check_worker(ms__worker *worker, int64_t now, bool has_waiting_work) {
    ms_domain *domain = atomic_load_explicit(&worker->current, memory_order_acquire);
    uint64_t run_count = MS_LOAD_RELAXED(worker->run_count),
             turns = domain ? MS_LOAD_RELAXED(domain->turn_count) : 0;
    bool is_same_run =
        domain && domain == worker->observed.domain && run_count == worker->observed.run_count;
    if (is_same_run && has_waiting_work) atomic_fetch_or(&domain->interrupt_flags, MS__SLICE_OVER);
    if (!is_same_run || turns != worker->observed.turns) {
        if (worker->observed.domain && MS_LOAD_RELAXED(worker->observed.domain->stuck)) {
            MS_STORE_RELAXED(worker->observed.domain->stuck, false);
        }
        worker->observed.domain = domain;
        worker->observed.run_count = run_count;
        worker->observed.turns = turns;
        worker->observed.since = worker->observed.charged_until = now;
        worker->observed.warn_after = FIRST_WARNING_DELAY;
        worker->observed.stall_cpu_time = 0;
        return 0;
    }
    const ms_engine *engine = MS_LOAD_RELAXED(domain->engine);
    if (engine && engine->interrupt) ms__interrupt_request(worker);
    return now - worker->observed.since;
}

/* Whether the thread is runnable, but has had too little CPU time in this stall to be interrupted.
 * On an overloaded or throttled machine, its handler is not at fault. */
static bool is_waiting_for_cpu([[maybe_unused]] ms__worker *worker) {
#ifdef __linux__
    clockid_t clock;
    struct timespec used;
    if (pthread_getcpuclockid(worker->thread, &clock) || clock_gettime(clock, &used)) return false;
    int64_t cpu_time = used.tv_sec * MS_SECOND + used.tv_nsec;
    if (!worker->observed.stall_cpu_time) worker->observed.stall_cpu_time = cpu_time;
    if (cpu_time - worker->observed.stall_cpu_time > 2 * STUCK_THRESHOLD) return false;

    char path[64], stat[64] = {}; /* "id (name) state ...", where the name has up to 15 bytes. */
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", (int)worker->thread_id);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return false;
    const char *name_end = read(fd, stat, sizeof stat - 1) > 0 ? strrchr(stat, ')') : nullptr;
    close(fd);
    return name_end && !strncmp(name_end, ") R", 3);
#else
    return false;
#endif
}

/* Under the pool's lock. Charges the stall of `actor` to its behaviour, contains the behaviour if
 * it has stalled too much, and fills `report` if the stall is to be logged. */
static void account_stall(ms__worker *worker, ms__actor *actor, int64_t now, stall_report *report) {
    ms_domain *domain = worker->observed.domain;
    ms__stalls *stalls = &domain->system->stalls;
    int64_t duration = now - worker->observed.since;
    if (duration < MIN_CHARGED_STALL) return;
    if (!ms__stall_has_reason(domain) && is_waiting_for_cpu(worker)) return;
    uint16_t key = __atomic_load_n(&actor->data.behaviour_key, __ATOMIC_RELAXED);
    bool can_contain = key && !domain->system->config.one_domain;
    bool is_long = duration >= worker->observed.warn_after;
    bool is_frequent =
        can_contain && ms__stall_charge(stalls, key, now - worker->observed.charged_until, now);
    worker->observed.charged_until = now;
    bool newly_contained =
        can_contain && (is_long || is_frequent) && ms__stall_contain(stalls, key);
    if (!is_long && !newly_contained) return;
    worker->observed.warn_after *= 10;
    *report = (stall_report){
        .actor = ms__get_actor_id(actor), .duration = duration, .is_contained = can_contain};
    ms__stall_copy_reason(domain, report->reason);
}

static void log_stall(ms_system *system, const stall_report *report) {
    uv_mutex_lock(&system->service_lock);
    ms__logf(system->service, MS_LOG_WARN, report->actor,
             "has %s its VM for %.2f s and cannot be preempted %s, so the other actors there wait; "
             "%sblocking calls and long loops belong in an actor with isolated = true",
             report->duration < FIRST_WARNING_DELAY ? "repeatedly held" : "held",
             (double)report->duration / MS_SECOND,
             *report->reason ? report->reason : "in native code (a C call or a JIT-compiled loop)",
             report->is_contained ? "later instances of its behaviour get separate VMs; " : "");
    uv_mutex_unlock(&system->service_lock);
}

static void log_start_failure(const ms__thread_pool *pool) {
    ms_system *system = pool->uv_platform->system;
    uv_mutex_lock(&system->service_lock);
    ms__logf(system->service, MS_LOG_ERROR, 0,
             "cannot start a thread for the %s dispatcher, whose actors wait until one is free: "
             "the process is at its limit of threads or memory",
             ms__get_dispatcher_name(system, (unsigned)(pool - pool->uv_platform->pools)));
    uv_mutex_unlock(&system->service_lock);
}

static bool check_pool(ms__thread_pool *pool, int64_t now) {
    if (!atomic_load(&pool->slot_count) && !ms__thread_pool_has_queued(pool)) return false;
    for (unsigned i = 0, slot_count = atomic_load(&pool->slot_count); i < slot_count; i++) {
        ms_domain *domain = atomic_load_explicit(&pool->workers[i]->current, memory_order_acquire);
        if (domain) ms__outbox_flush_from_watchdog(domain);
    }
    stall_report report = {};
    unsigned stuck_count = 0;
    uv_mutex_lock(&pool->lock);
    bool has_waiting_work =
        ms__thread_pool_has_queued(pool) && !MS_LOAD_RELAXED(pool->parked_count);
    for (unsigned i = 0; i < MS_LOAD_RELAXED(pool->slot_count); i++) {
        ms__worker *worker = pool->workers[i];
        int64_t turn_duration = check_worker(worker, now, has_waiting_work);
        if (turn_duration < STUCK_THRESHOLD) continue;
        ms_domain *domain = worker->observed.domain;
        ms__actor *actor = ms__get_current_actor(domain);
        stuck_count++;
        MS_STORE_RELAXED(domain->stuck, actor != nullptr);
        if (actor && !domain->isolated && !report.actor) account_stall(worker, actor, now, &report);
    }
    MS_STORE_RELAXED(pool->stuck_count, stuck_count);
    if (MS_LOAD_RELAXED(pool->parked_count) && !MS_LOAD_RELAXED(pool->has_timed_waiter) &&
        !pool->pending_wakeups && ms__thread_pool_has_queued(pool)) {
        pool->pending_wakeups++; /* See ms__thread_pool_schedule. */
        uv_cond_signal(&pool->wake);
    }
    unsigned thread_count = MS_LOAD_RELAXED(pool->thread_count);
    if (has_waiting_work && thread_count < (unsigned)ms__max(pool->size, 1) + stuck_count)
        ms__thread_pool_grow(pool);
    bool is_active = has_waiting_work || stuck_count ||
                     thread_count > MS_LOAD_RELAXED(pool->parked_count) || pool->pending_wakeups;
    bool has_start_failed = pool->start_status == MS__START_FAILED;
    if (has_start_failed) pool->start_status = MS__START_FAILURE_LOGGED;
    uv_mutex_unlock(&pool->lock);
    if (has_start_failed) log_start_failure(pool);
    if (report.actor) log_stall(pool->uv_platform->system, &report);
    return is_active;
}

bool ms__watchdog_check(ms__uv_platform *uv_platform) {
    int64_t now = ms__get_monotonic_time();
    bool is_active = false;
    for (unsigned i = 0; i < uv_platform->pool_count; i++)
        is_active |= check_pool(&uv_platform->pools[i], now);
    return is_active;
}
