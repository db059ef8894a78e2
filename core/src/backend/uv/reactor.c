/* Decides which thread runs the I/O loop. A thread wake-up costs more than a round trip on
 * loopback, so an idle worker polls the loop itself and runs the actors that become ready. While
 * workers poll, the reactor thread runs the loop only once per millisecond: if it slept on the
 * sockets, every packet would wake it. */
#include "backend/uv/reactor.h"
#include "backend/uv/broken_pipe.h"
#include "backend/uv/platform.h"
#include "backend/uv/resource_probe.h"
#include "runtime/event_loop.h"

#include <poll.h>
#include <unistd.h>

constexpr int64_t PAUSE_DURATION = MS_MILLISECOND;

/* Under the loop's lock. */
static void run_loop_once(ms__uv_platform *uv_platform, ms__worker *worker) {
    ms_system *system = uv_platform->system;
    ms__holds_loop = true;
    system->loop.domain->worker = worker;
    ms__loop_run_pending(system);
    uv_run(&uv_platform->reactor.loop, UV_RUN_NOWAIT);
    ms__loop_run_pending(system);
    system->loop.domain->worker = nullptr;
    ms__holds_loop = false;
}

/* Returns false if the pause ended early, because no worker polls any more. */
static bool pause_thread(ms__reactor *reactor) {
    uv_mutex_lock(&reactor->pause_lock);
    if (!reactor->is_polling_released)
        uv_cond_timedwait(&reactor->pause_ended, &reactor->pause_lock, PAUSE_DURATION);
    bool is_full_pause = !reactor->is_polling_released;
    reactor->is_polling_released = false;
    uv_mutex_unlock(&reactor->pause_lock);
    return is_full_pause;
}

/* A failed write is harmless: a full pipe also wakes the thread. */
static void write_wakeup(ms__reactor *reactor) { (void)!write(reactor->wakeup_pipe[1], "", 1); }

static void sleep_on_sockets(ms__reactor *reactor, int timeout) {
    struct pollfd descriptors[] = {{uv_backend_fd(&reactor->loop), POLLIN, 0},
                                   {reactor->wakeup_pipe[0], POLLIN, 0}};
    char discarded[64];
    poll(descriptors, 2, timeout);
    if (descriptors[1].revents) (void)!read(reactor->wakeup_pipe[0], discarded, sizeof discarded);
}

static void run_reactor(void *context) {
    ms__uv_platform *uv_platform = context;
    ms__reactor *reactor = &uv_platform->reactor;
    uv_mutex_t *lock = &uv_platform->system->loop.lock;
    for (bool are_workers_polling = true; !atomic_load(&reactor->should_stop);) {
        bool is_used_by_others =
            atomic_exchange(&reactor->is_used_by_others, false) && are_workers_polling;
        uv_mutex_lock(lock);
        reactor->is_woken_under_lock = false;
        run_loop_once(uv_platform, nullptr);
        int timeout = reactor->is_woken_under_lock ? 0 : uv_backend_timeout(&reactor->loop);
        uv_mutex_unlock(lock);
        are_workers_polling = !is_used_by_others || pause_thread(reactor);
        if (is_used_by_others) continue;
        /* Sequentially consistent with ms__reactor_wake: one of the two sees the other. */
        atomic_store(&reactor->is_sleeping, true);
        if (!atomic_load(&reactor->is_used_by_others) && !atomic_load(&reactor->should_stop)) {
            sleep_on_sockets(reactor, timeout);
        }
        atomic_store(&reactor->is_sleeping, false);
    }
}

static void close_reactor(void *context) {
    ms__reactor *reactor = context;
    uv_close((uv_handle_t *)&reactor->keep_alive, nullptr);
    for (int end = 0; end < 2; end++) {
        if (reactor->wakeup_pipe[end] >= 0) close(reactor->wakeup_pipe[end]);
    }
    uv_mutex_destroy(&reactor->pause_lock);
    uv_cond_destroy(&reactor->pause_ended);
}

int ms__reactor_start(ms__platform *platform, void **handle) {
    ms__uv_platform *uv_platform = (ms__uv_platform *)platform;
    ms__reactor *reactor = &uv_platform->reactor;
    int error =
        atomic_load(&uv_platform->is_stopping) ? UV_ECANCELED : ms__check_loop_descriptors();
    if (!error) error = uv_loop_init(&reactor->loop);
    if (error) return ms__fail_with_errno(error);
    error = uv_async_init(&reactor->loop, &reactor->keep_alive, nullptr);
    if (error) {
        uv_loop_close(&reactor->loop);
        return ms__fail_with_errno(error);
    }
    uv_mutex_init(&reactor->pause_lock);
    uv_cond_init(&reactor->pause_ended);
    reactor->wakeup_pipe[0] = reactor->wakeup_pipe[1] = -1;
    error = uv_pipe(reactor->wakeup_pipe, UV_NONBLOCK_PIPE, UV_NONBLOCK_PIPE);
    if (!error) error = ms__start_libuv_pool(&reactor->loop, &reactor->first_work);
    if (!error) error = uv_thread_create(&reactor->thread, run_reactor, uv_platform);
    if (error) {
        close_reactor(reactor);
        uv_run(&reactor->loop, UV_RUN_DEFAULT);
        uv_loop_close(&reactor->loop);
        return ms__fail_with_errno(error);
    }
    ms__handle_broken_pipes();
    ms_loop_on_close(uv_platform->system, close_reactor, reactor);
    *handle = &reactor->loop;
    atomic_store(&reactor->is_started, true);
    return MS_OK;
}

void ms__reactor_wake(ms__platform *platform) {
    ms__reactor *reactor = &((ms__uv_platform *)platform)->reactor;
    /* Setting `is_used_by_others` here would make the reactor thread pause on account of its own
     * call. Other threads call this function again when they release the lock. */
    if (ms__holds_loop) {
        reactor->is_woken_under_lock = true;
        return;
    }
    if (!atomic_load(&reactor->is_used_by_others)) atomic_store(&reactor->is_used_by_others, true);
    if (atomic_load(&reactor->is_sleeping) && atomic_exchange(&reactor->is_sleeping, false)) {
        write_wakeup(reactor);
    }
}

void ms__reactor_poll(ms__uv_platform *uv_platform, ms__worker *worker) {
    uv_mutex_t *lock = &uv_platform->system->loop.lock;
    if (!atomic_load_explicit(&uv_platform->reactor.is_started, memory_order_acquire) ||
        uv_mutex_trylock(lock)) {
        return;
    }
    run_loop_once(uv_platform, worker);
    uv_mutex_unlock(lock);
    ms__reactor_wake(&uv_platform->platform);
}

void ms__reactor_release(ms__uv_platform *uv_platform) {
    ms__reactor *reactor = &uv_platform->reactor;
    if (!atomic_load(&reactor->is_started) || atomic_load(&reactor->is_sleeping)) return;
    uv_mutex_lock(&reactor->pause_lock);
    reactor->is_polling_released = true;
    uv_cond_signal(&reactor->pause_ended);
    uv_mutex_unlock(&reactor->pause_lock);
}

void ms__reactor_stop(ms__uv_platform *uv_platform) {
    ms__reactor *reactor = &uv_platform->reactor;
    if (!atomic_exchange(&reactor->is_started, false)) return;
    atomic_store(&reactor->should_stop, true);
    write_wakeup(reactor);
    uv_thread_join(&reactor->thread);
}
