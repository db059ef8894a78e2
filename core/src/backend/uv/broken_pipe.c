/* The SIGPIPE handler. On threads that belong to the host, it restores the default action. */
#include "backend/uv/broken_pipe.h"

#include "runtime/event_loop.h"
#include "runtime/system.h"

#include <signal.h>

/* The initial-exec model does not allocate on first access, so a signal handler may use it. */
static thread_local volatile sig_atomic_t ignores_broken_pipes
    __attribute__((tls_model("initial-exec")));

static void on_broken_pipe(int signal_number) {
    if (ignores_broken_pipes || ms__holds_loop) return;
    signal(signal_number, SIG_DFL);
    raise(signal_number);
}

void ms__handle_broken_pipes() {
    struct sigaction current, action = {.sa_handler = on_broken_pipe, .sa_flags = SA_RESTART};
    sigaction(SIGPIPE, nullptr, &current);
    if (current.sa_handler == SIG_DFL) sigaction(SIGPIPE, &action, nullptr);
}

void ms__ignore_broken_pipes_on_this_thread() {
    ignores_broken_pipes = true;
    ms__handle_broken_pipes();
}
