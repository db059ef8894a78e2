/* The work-stealing scheduler. Its unit of work is the domain.
 *
 * A worker that schedules a domain stores it in `next` and runs it itself, so a chain of messages
 * stays on one core and makes no system call. Another worker steals it only if the first stays
 * busy. */
#include "backend/uv/thread_pool.h"
#include "backend/uv/broken_pipe.h"
#include "backend/uv/interrupt.h"
#include "backend/uv/platform.h"
#include "backend/uv/reactor.h"
#include "runtime/domain.h"

#include <sched.h>
#include <stdio.h>
#include <unistd.h>

constexpr int64_t STEAL_DELAY = MS_MILLISECOND / 50;
constexpr int64_t YIELD_DELAY = MS_MILLISECOND / 1000;
constexpr int64_t MIN_PARK_TIMEOUT = MS_MILLISECOND / 10;
constexpr int64_t MAX_PARK_TIMEOUT = MS_MILLISECOND;
constexpr int64_t SURPLUS_IDLE_TIMEOUT = MS_SECOND;
enum { MAX_CHAIN_LENGTH = 61, STACK_BYTES = 8 << 20 };

void ms__spin_pause(int64_t waited) {
    if (waited > YIELD_DELAY) sched_yield(); /* The awaited thread may need this core. */
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
}

static void push_domain(ms__run_queue *queue, ms_domain *domain) {
    uv_mutex_lock(&queue->lock);
    domain->next_scheduled = nullptr;
    if (queue->head) {
        queue->tail->next_scheduled = domain;
    } else {
        queue->head = domain;
    }
    queue->tail = domain;
    atomic_fetch_add(&queue->length, 1);
    uv_mutex_unlock(&queue->lock);
}

static ms_domain *pop_domain(ms__run_queue *queue) {
    if (!MS_LOAD_RELAXED(queue->length)) return nullptr;
    uv_mutex_lock(&queue->lock);
    ms_domain *domain = queue->head;
    if (domain) {
        queue->head = domain->next_scheduled;
        MS_ADD_SINGLE_WRITER(queue->length, -1);
    }
    uv_mutex_unlock(&queue->lock);
    return domain;
}

static ms_domain *take_next(ms__worker *worker) {
    return MS_LOAD_RELAXED(worker->next) ? atomic_exchange(&worker->next, nullptr) : nullptr;
}

static bool has_queued(const ms__thread_pool *pool, bool includes_next) {
    if (atomic_load(&pool->shared.length)) return true;
    for (unsigned i = 0, slot_count = atomic_load(&pool->slot_count); i < slot_count; i++) {
        const ms__worker *worker = pool->workers[i];
        if (atomic_load(&worker->queue.length) || (includes_next && atomic_load(&worker->next)))
            return true;
    }
    return false;
}

bool ms__thread_pool_has_queued(const ms__thread_pool *pool) { return has_queued(pool, true); }

static bool may_grow(const ms__thread_pool *pool) {
    return !pool->size || MS_LOAD_RELAXED(pool->thread_count) < pool->size;
}

/* Ensures that some worker will search for work. Sequentially consistent with the counters in
 * park_worker: either this sees the worker that is about to park, or that worker sees the work. */
static MS_NOINLINE void notify_worker(ms__thread_pool *pool) {
    if (atomic_load(&pool->spinning_count) ||
        (!atomic_load(&pool->parked_count) && !may_grow(pool)))
        return;
    uv_mutex_lock(&pool->lock);
    if (MS_LOAD_RELAXED(pool->parked_count) > pool->pending_wakeups) {
        pool->pending_wakeups++;
        uv_cond_signal(&pool->wake);
    } else if (may_grow(pool)) {
        ms__thread_pool_grow(pool);
    }
    uv_mutex_unlock(&pool->lock);
}

void ms__thread_pool_schedule(ms__thread_pool *pool, ms__worker *from, ms_domain *domain) {
    if (MS_LIKELY(from && from->pool == pool && pool->size)) {
        /* Only the owning worker fills `next`, so a plain store suffices. A thread that parks at
         * this instant may miss it; the watchdog then wakes that thread. */
        ms_domain *displaced = take_next(from);
        atomic_store_explicit(&from->next, domain, memory_order_release);
        domain = displaced;
        if (MS_UNLIKELY(domain)) {
            push_domain(&from->queue, domain);
        } else if (MS_LIKELY(!atomic_load(&pool->needs_timed_waiter)) ||
                   !atomic_exchange(&pool->needs_timed_waiter, false)) {
            return;
        }
    } else {
        push_domain(&pool->shared, domain);
    }
    notify_worker(pool);
}

/* A worker whose `next` was occupied. If its `run_count` does not change, the domain is stolen. */
typedef struct {
    ms__worker *victim;
    uint64_t run_count;
    int64_t since;
} steal_candidate;

static ms_domain *steal_domain(ms__worker *worker, steal_candidate *candidate, int64_t now) {
    ms__thread_pool *pool = worker->pool;
    ms_domain *domain = pop_domain(&pool->shared);
    unsigned slot_count = atomic_load(&pool->slot_count);
    for (unsigned i = 1; !domain && i <= slot_count; i++) {
        domain = pop_domain(&pool->workers[(worker->index + i) % slot_count]->queue);
    }
    if (domain || now - candidate->since < STEAL_DELAY) return domain;
    ms__worker *last = candidate->victim;
    if (last && MS_LOAD_RELAXED(last->run_count) == candidate->run_count &&
        (domain = take_next(last)))
        return domain;
    *candidate = (steal_candidate){.since = now};
    for (unsigned i = 1; i <= slot_count && !candidate->victim; i++) {
        ms__worker *victim = pool->workers[((last ? last : worker)->index + i) % slot_count];
        if (MS_LOAD_RELAXED(victim->next))
            *candidate = (steal_candidate){victim, MS_LOAD_RELAXED(victim->run_count), now};
    }
    return nullptr;
}

static ms_domain *spin_for_work(ms__worker *worker, int64_t duration) {
    ms__thread_pool *pool = worker->pool;
    steal_candidate candidate = {};
    ms_domain *domain = nullptr;
    unsigned spinning_count = atomic_fetch_add(&pool->spinning_count, 1);
    if (spinning_count >= pool->uv_platform->cpu_count / 2 || !pool->size) duration = 0;
    for (int64_t start = ms__get_monotonic_time(), now = start;
         !(domain = steal_domain(worker, &candidate, now)); now = ms__get_monotonic_time()) {
        if (duration) ms__reactor_poll(pool->uv_platform, worker);
        if ((domain = take_next(worker))) break;
        if (now - start >= (candidate.victim ? ms__max(duration, 2 * STEAL_DELAY) : duration))
            break;
        ms__spin_pause(now - start);
    }
    /* A thread that skipped a wake-up because this one was spinning relies on it to notify the
     * next. */
    atomic_fetch_sub(&pool->spinning_count, 1);
    if (domain && has_queued(pool, true)) notify_worker(pool);
    if (!domain && !spinning_count) ms__reactor_release(pool->uv_platform);
    return domain;
}

static bool is_surplus(const ms__thread_pool *pool) {
    return MS_LOAD_RELAXED(pool->thread_count) > pool->size + MS_LOAD_RELAXED(pool->stuck_count);
}

static void update_needs_timed_waiter(ms__thread_pool *pool) {
    atomic_store(&pool->needs_timed_waiter,
                 !MS_LOAD_RELAXED(pool->has_timed_waiter) &&
                     (MS_LOAD_RELAXED(pool->parked_count) || may_grow(pool)));
}

static bool has_next_domain(const ms__thread_pool *pool) {
    for (unsigned i = 0, slot_count = atomic_load(&pool->slot_count); i < slot_count; i++) {
        if (atomic_load(&pool->workers[i]->next)) return true;
    }
    return false;
}

/* Under the pool's lock. */
static void retire_worker(ms__worker *worker) {
    ms__thread_pool *pool = worker->pool;
    worker->thread_state = MS__THREAD_ENDED;
    atomic_fetch_sub(&pool->thread_count, 1);
    atomic_fetch_sub(&pool->uv_platform->platform.thread_count, 1);
}

typedef enum { WOKEN, TIMED_OUT, RETIRED } park_result;

static park_result park_worker(ms__worker *worker, int64_t park_timeout) {
    ms__thread_pool *pool = worker->pool;
    uv_mutex_lock(&pool->lock);
    unsigned parked_count = atomic_fetch_add(&pool->parked_count, 1) + 1;
    update_needs_timed_waiter(pool);
    bool are_others_working =
        parked_count + MS_LOAD_RELAXED(pool->stuck_count) < MS_LOAD_RELAXED(pool->thread_count) ||
        has_next_domain(pool);
    bool is_timed_waiter =
        pool->size && are_others_working && !MS_LOAD_RELAXED(pool->has_timed_waiter);
    bool timed_out = false, is_stopping = MS_LOAD_RELAXED(pool->uv_platform->is_stopping);
    if (is_timed_waiter) {
        MS_STORE_RELAXED(pool->has_timed_waiter, true);
        update_needs_timed_waiter(pool);
    }
    if (!is_stopping && !pool->pending_wakeups && !has_queued(pool, false)) {
        if (is_timed_waiter || MS_LOAD_RELAXED(pool->thread_count) > pool->size) {
            timed_out = uv_cond_timedwait(
                &pool->wake, &pool->lock,
                (uint64_t)(is_timed_waiter ? park_timeout : SURPLUS_IDLE_TIMEOUT));
        } else {
            uv_cond_wait(&pool->wake, &pool->lock);
        }
    }
    if (pool->pending_wakeups) {
        pool->pending_wakeups--;
        timed_out = false;
    }
    if (is_timed_waiter) MS_STORE_RELAXED(pool->has_timed_waiter, false);
    atomic_fetch_sub(&pool->parked_count, 1);
    bool is_retiring = is_stopping || (timed_out && !is_timed_waiter && is_surplus(pool) &&
                                       !has_queued(pool, true));
    if (is_retiring) retire_worker(worker);
    update_needs_timed_waiter(pool);
    uv_mutex_unlock(&pool->lock);
    return is_retiring ? RETIRED : timed_out ? TIMED_OUT : WOKEN;
}

/* Returns nullptr if the thread must exit. */
static MS_NOINLINE ms_domain *find_work(ms__worker *worker) {
    MS_STORE_RELAXED(worker->current, nullptr);
    ms_domain *domain = spin_for_work(worker, MS__SPIN_DURATION);
    for (int64_t park_timeout = MIN_PARK_TIMEOUT; !domain;
         park_timeout = ms__min(2 * park_timeout, MAX_PARK_TIMEOUT)) {
        park_result result = park_worker(worker, park_timeout);
        if (result == RETIRED) return nullptr;
        ms__start_watchdog(worker->pool->uv_platform);
        domain = spin_for_work(worker, result == TIMED_OUT ? 0 : MS__SPIN_DURATION);
    }
    return domain;
}

/* A thread that was added to replace a blocked one exits once the pool exceeds its size, even if
 * there is work. Returns true if this thread must exit. */
static MS_NOINLINE bool retire_if_surplus(ms__worker *worker) {
    ms__thread_pool *pool = worker->pool;
    if (!pool->size || !is_surplus(pool) || MS_LOAD_RELAXED(pool->parked_count)) return false;
    MS_STORE_RELAXED(worker->current, nullptr);
    uv_mutex_lock(&pool->lock);
    bool is_retiring = is_surplus(pool);
    for (ms_domain *domain;
         is_retiring && ((domain = take_next(worker)) || (domain = pop_domain(&worker->queue)));) {
        push_domain(&pool->shared, domain);
    }
    if (is_retiring) retire_worker(worker);
    if (is_retiring) uv_cond_signal(&pool->wake);
    uv_mutex_unlock(&pool->lock);
    return is_retiring;
}

static thread_local ms__worker *current_worker;
/* Written only in a forked child, which has one thread. */
static bool is_forked_worker;

/* If an actor forks, the child must not handle the messages that the parent process also has. */
static void stop_worker_after_fork() {
    ms_domain *domain = current_worker ? MS_LOAD_RELAXED(current_worker->current) : nullptr;
    if (!domain) return;
    is_forked_worker = true;
    atomic_fetch_or(&domain->interrupt_flags, MS__SLICE_OVER);
}

static void register_fork_handler() { pthread_atfork(nullptr, nullptr, stop_worker_after_fork); }

[[noreturn]] static MS_NOINLINE void exit_forked_worker() {
    dprintf(STDERR_FILENO, "moonstage cannot be used after fork: the child of an actor must exec "
                           "or exit before its handler waits or returns\n");
    _exit(EXIT_FAILURE);
}

static void run_worker(void *context) {
    ms__worker *worker = context;
    ms__thread_pool *pool = worker->pool;
    /* A write to a closed pipe or socket is an error for the actor, not the end of the process. */
    ms__ignore_broken_pipes_on_this_thread();
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_fork_handler);
    current_worker = worker;
    ms__start_watchdog(pool->uv_platform);

    for (unsigned chain_length = 0;;) {
        ms_domain *domain = nullptr;
        if (MS_UNLIKELY(++chain_length >= MAX_CHAIN_LENGTH)) {
            chain_length = 0;
            if (retire_if_surplus(worker)) return;
            for (ms_domain *shared_domain; (shared_domain = pop_domain(&pool->shared));)
                push_domain(&worker->queue, shared_domain);
            domain = pop_domain(&worker->queue);
        }
        if (!domain) domain = take_next(worker);
        if (!domain) domain = pop_domain(&worker->queue);
        if (!domain && !(domain = find_work(worker))) return;
        atomic_store_explicit(&worker->current, domain, memory_order_release);
        MS_ADD_SINGLE_WRITER(worker->run_count, 1);
        domain->worker = worker;
        bool must_run_again = ms__domain_run(domain);
        if (MS_UNLIKELY(is_forked_worker)) exit_forked_worker();
        if (MS_LIKELY(!must_run_again)) continue;
        /* The domain has used its time slice, so all other queued domains run first. */
        ms_domain *woken = take_next(worker);
        if (woken) push_domain(&worker->queue, woken);
        push_domain(&worker->queue, domain);
        chain_length = MAX_CHAIN_LENGTH;
        if (MS_LOAD_RELAXED(worker->queue.length) > 1 || MS_LOAD_RELAXED(pool->shared.length))
            notify_worker(pool);
    }
}

static void run_thread(void *worker) {
    ms__interrupt_open(worker);
    run_worker(worker);
    ms__interrupt_close(worker);
}

static ms__worker *acquire_slot(ms__thread_pool *pool) {
    unsigned slot_count = MS_LOAD_RELAXED(pool->slot_count);
    for (unsigned i = 0; i < slot_count; i++) {
        if (pool->workers[i]->thread_state != MS__THREAD_LIVE) return pool->workers[i];
    }
    ms__worker *worker =
        slot_count < pool->max_threads ? aligned_alloc(MS_CACHE_LINE, sizeof *worker) : nullptr;
    if (!worker) return nullptr;
    memset(worker, 0, sizeof *worker);
    worker->pool = pool;
    worker->index = slot_count;
    uv_mutex_init(&worker->queue.lock);
    pool->workers[slot_count] = worker;
    atomic_store(&pool->slot_count, slot_count + 1);
    return worker;
}

static bool start_thread(ms__worker *worker) {
    if (worker->thread_state == MS__THREAD_ENDED) uv_thread_join(&worker->thread);
    uv_thread_options_t options = {UV_THREAD_HAS_STACK_SIZE, STACK_BYTES};
    bool started = !uv_thread_create_ex(&worker->thread, &options, run_thread, worker);
    worker->thread_state = started ? MS__THREAD_LIVE : MS__NO_THREAD;
    return started;
}

void ms__thread_pool_grow(ms__thread_pool *pool) {
    if (MS_LOAD_RELAXED(pool->uv_platform->is_stopping) ||
        MS_LOAD_RELAXED(pool->thread_count) == pool->max_threads)
        return;
    ms__worker *worker = acquire_slot(pool);
    if (worker && start_thread(worker)) {
        pool->start_status = MS__THREAD_STARTED;
        atomic_fetch_add(&pool->thread_count, 1);
        atomic_fetch_add(&pool->uv_platform->platform.thread_count, 1);
    } else {
        if (pool->start_status == MS__THREAD_STARTED) pool->start_status = MS__START_FAILED;
        ms__start_watchdog(pool->uv_platform); /* The watchdog retries. */
    }
    update_needs_timed_waiter(pool);
}

int ms__thread_pool_init(ms__thread_pool *pool, ms__uv_platform *uv_platform, unsigned size) {
    pool->uv_platform = uv_platform;
    pool->size = size;
    pool->max_threads = (unsigned)ms__max(size, uv_platform->system->config.max_threads);
    if (!(pool->workers = calloc(pool->max_threads, sizeof(ms__worker *)))) return MS_ENOMEM;
    uv_mutex_init(&pool->shared.lock);
    uv_mutex_init(&pool->lock);
    uv_cond_init(&pool->wake);
    return MS_OK;
}

bool ms__thread_pool_stop(ms__thread_pool *pool, int64_t deadline) {
    for (int64_t start = ms__get_monotonic_time();; ms__spin_pause(MS__SPIN_DURATION)) {
        uv_mutex_lock(&pool->lock);
        uv_cond_broadcast(&pool->wake);
        unsigned thread_count = MS_LOAD_RELAXED(pool->thread_count);
        uv_mutex_unlock(&pool->lock);
        if (!thread_count) break;
        if (ms__get_monotonic_time() > deadline) return false;
        if (ms__get_monotonic_time() - start > MS_MILLISECOND) uv_sleep(1);
    }
    for (unsigned i = 0; i < MS_LOAD_RELAXED(pool->slot_count); i++) {
        ms__worker *worker = pool->workers[i];
        if (worker->thread_state == MS__THREAD_ENDED) uv_thread_join(&worker->thread);
    }
    return true;
}

void ms__thread_pool_destroy(ms__thread_pool *pool) {
    for (unsigned i = 0; i < MS_LOAD_RELAXED(pool->slot_count); i++) {
        uv_mutex_destroy(&pool->workers[i]->queue.lock);
        free(pool->workers[i]);
    }
    free(pool->workers);
    uv_mutex_destroy(&pool->shared.lock);
    uv_mutex_destroy(&pool->lock);
    uv_cond_destroy(&pool->wake);
}
