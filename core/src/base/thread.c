/* Starts detached threads with their signals blocked. */
#include "base/thread.h"

#include <pthread.h>
#include <signal.h>

int ms__start_detached_thread(void *(*run)(void *context), void *context) {
    sigset_t blocked, previous;
    sigfillset(&blocked);
    /* With these blocked, terminal I/O in a background job would bypass job control. */
    sigdelset(&blocked, SIGTTIN);
    sigdelset(&blocked, SIGTTOU);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    pthread_t thread;
    int error = pthread_create(&thread, nullptr, run, context);
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    if (!error) pthread_detach(thread);
    return error;
}
