/* The per-thread CPU-time timer that raises SIGURG, and the handler that forwards it to the
 * engine. */
#include "backend/uv/interrupt.h"

#include <signal.h>
#include <unistd.h>

enum { INTERRUPT_SIGNAL = SIGURG };

/* The initial-exec model makes the access async-signal-safe. */
static thread_local ms__worker *volatile current_worker __attribute__((tls_model("initial-exec")));
static struct sigaction host_action;

#ifdef __linux__
static bool is_own_signal(const siginfo_t *info) {
    return info->si_code == SI_TIMER && info->si_value.sival_ptr == &host_action;
}

void ms__interrupt_open(ms__worker *worker) {
    current_worker = worker;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID,
                             .sigev_signo = INTERRUPT_SIGNAL,
                             .sigev_value.sival_ptr = &host_action};
    event._sigev_un._tid = worker->thread_id = gettid();
    worker->has_timer = !timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &worker->interrupt_timer);
}

void ms__interrupt_close(ms__worker *worker) {
    current_worker = nullptr;
    if (worker->has_timer) timer_delete(worker->interrupt_timer);
}

static void raise_signal(const ms__worker *worker) {
    struct itimerspec setting;
    if (!worker->has_timer || timer_gettime(worker->interrupt_timer, &setting)) return;
    /* Setting an armed timer again would cancel its expiry if the tick also descheduled the thread.
     */
    if (setting.it_value.tv_nsec) return;
    timer_settime(worker->interrupt_timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1}, nullptr);
}
#else
/* Other systems have no timer that signals one thread. */
static bool is_own_signal(const siginfo_t *) { return current_worker; }

void ms__interrupt_open(ms__worker *worker) { current_worker = worker; }

void ms__interrupt_close(ms__worker *) { current_worker = nullptr; }

static void raise_signal(const ms__worker *worker) {
    pthread_kill(worker->thread, INTERRUPT_SIGNAL);
}
#endif

static void handle_signal(int number, siginfo_t *info, void *context) {
    if (is_own_signal(info)) {
        ms__worker *worker = current_worker;
        const ms_domain *domain = worker ? MS_LOAD_RELAXED(worker->current) : nullptr;
        const ms_engine *engine = domain ? MS_LOAD_RELAXED(domain->engine) : nullptr;
        if (engine && engine->interrupt) engine->interrupt(engine->context);
    } else if (host_action.sa_flags & SA_SIGINFO) {
        host_action.sa_sigaction(number, info, context);
    } else if (host_action.sa_handler != SIG_DFL && host_action.sa_handler != SIG_IGN) {
        host_action.sa_handler(number);
    }
}

static void install_handler() {
    struct sigaction action = {.sa_sigaction = handle_signal, .sa_flags = SA_SIGINFO | SA_RESTART};
    sigaction(INTERRUPT_SIGNAL, &action, &host_action);
}

void ms__interrupt_request(ms__worker *worker) {
    static uv_once_t once = UV_ONCE_INIT;
    uv_once(&once, install_handler);
    raise_signal(worker);
}
