/* Reaps and terminates child processes. A process may exit without destroying its systems, so this
 * state is process-wide. Terminating reads /proc and waits, so it runs on a background thread. */
#include "base/thread.h"
#include "io/process_tree.h"

#include <signal.h>
#include <sys/wait.h>
#include <uv.h>

constexpr int64_t GRACE_PERIOD = 2 * MS_SECOND;
constexpr int64_t TERMINATION_TIMEOUT = GRACE_PERIOD + MS_SECOND;
constexpr int64_t MIN_SCAN_INTERVAL = MS_MILLISECOND;
constexpr int64_t MAX_SCAN_INTERVAL = 100 * MS_MILLISECOND;

/* `lock` guards these fields and the processes in both lists. It is never held while blocking. */
static struct process_registry {
    uv_mutex_t lock;
    uv_cond_t changed;
    ms__link owned;    /* Processes that have an open handle. */
    ms__link released; /* Processes that await the terminator thread. */
    bool has_terminator;
    bool is_exiting; /* The terminator has all processes, and handles no longer access theirs. */
} registry;

static int64_t get_time() { return (int64_t)uv_hrtime(); }

/* In a forked child, the registered processes are the parent's. */
static void reset_registry() {
    registry = (struct process_registry){};
    uv_mutex_init(&registry.lock);
    uv_cond_init(&registry.changed);
    ms__link_init(&registry.owned);
    ms__link_init(&registry.released);
}

__attribute__((constructor)) static void initialize_registry() {
    reset_registry();
    pthread_atfork(nullptr, nullptr, reset_registry);
}

static void send_signal(const ms__process *process, int signal_number) {
    if (!process->is_reaped)
        kill(process->is_group_leader ? -process->pid : process->pid, signal_number);
}

static bool try_reap(ms__process *process) {
    if (process->is_reaped) return true;
    siginfo_t info = {};
    int result = waitid(P_PID, (id_t)process->pid, &info, WEXITED | WNOHANG | WNOWAIT);
    if (!result && !info.si_pid) return false;
    /* Before reaping, as the group's id may be reused afterwards. */
    if (!result && process->is_group_leader) send_signal(process, SIGKILL);
    if (result || waitpid(process->pid, &process->wait_status, WNOHANG) <= 0)
        process->wait_status = -1;
    return process->is_reaped = true;
}

/* After the first scan, a new process with a live parent is not signalled until the grace period
 * ends: it may be part of that parent's clean-up. */
static void signal_descendant(ms__process_entry *entry, int64_t now) {
    ms__process *root = entry->root;
    if (kill(entry->pid, 0)) { /* It has exited, or belongs to another user. */
        entry->root = nullptr;
        return;
    }
    root->descendant_count++;
    bool is_first_scan = root->kill_time == now + GRACE_PERIOD;
    if (now >= root->kill_time) {
        kill(entry->pid, SIGKILL);
    } else if (!entry->is_signalled && (is_first_scan || entry->is_orphan)) {
        entry->is_signalled = true;
        bool is_signalled_with_root =
            !root->is_reaped && (root->is_group_leader ? entry->group_id : entry->pid) == root->pid;
        if (is_first_scan && is_signalled_with_root) return;
        kill(entry->pid, SIGTERM);
        kill(entry->pid, SIGCONT);
    }
}

/* Scans once, signals the trees of `processes`, and frees those whose trees have ended. */
static void advance_terminations(ms__link *processes, ms__process_snapshot *snapshot) {
    /* Reaping precedes the scan, so that the scan sees whatever a reaped process has started. */
    for (ms__link *link = processes->next; link != processes; link = link->next) {
        try_reap(MS__CONTAINER_OF(link, ms__process, link));
    }
    ms__process_snapshot_update(snapshot, processes);
    int64_t now = get_time();
    for (ms__link *link = processes->next; link != processes; link = link->next) {
        ms__process *process = MS__CONTAINER_OF(link, ms__process, link);
        process->descendant_count = 0;
        if (!process->kill_time) {
            process->kill_time = now + GRACE_PERIOD;
            send_signal(process, SIGTERM);
            send_signal(process, SIGCONT);
        } else if (now >= process->kill_time) {
            send_signal(process, SIGKILL);
        }
    }
    for (size_t i = 0; i < snapshot->count; i++) {
        if (snapshot->entries[i].root) signal_descendant(&snapshot->entries[i], now);
    }
    for (ms__link *link = processes->next, *next; link != processes; link = next) {
        ms__process *process = MS__CONTAINER_OF(link, ms__process, link);
        next = link->next;
        if (!process->is_reaped || process->descendant_count) continue;
        ms__link_remove(link);
        free(process);
    }
}

static void *run_terminator(void *) {
    ms__link processes;
    ms__link_init(&processes);
    ms__process_snapshot snapshot = {};
    int64_t interval = MIN_SCAN_INTERVAL;
    uv_mutex_lock(&registry.lock);
    for (;;) {
        for (; !ms__link_is_unlinked(&registry.released); interval = MIN_SCAN_INTERVAL) {
            ms__link_append(&processes, ms__link_pop_front(&registry.released));
        }
        if (ms__link_is_unlinked(&processes)) break;
        uv_mutex_unlock(&registry.lock);
        advance_terminations(&processes, &snapshot);
        uv_mutex_lock(&registry.lock);
        if (!ms__link_is_unlinked(&processes) && ms__link_is_unlinked(&registry.released))
            uv_cond_timedwait(&registry.changed, &registry.lock, (uint64_t)interval);
        interval = ms__min(2 * interval, MAX_SCAN_INTERVAL);
    }
    free(snapshot.entries);
    registry.has_terminator = false;
    uv_cond_broadcast(&registry.changed);
    uv_mutex_unlock(&registry.lock);
    return nullptr;
}

/* Under the lock. If no thread can be created, the released processes are killed at once, and a
 * later terminator reaps them. */
static void wake_terminator() {
    if (ms__link_is_unlinked(&registry.released)) return;
    uv_cond_broadcast(&registry.changed);
    if (!registry.has_terminator)
        registry.has_terminator = !ms__start_detached_thread(run_terminator, nullptr);
    if (registry.has_terminator) return;
    for (ms__link *link = registry.released.next; link != &registry.released; link = link->next) {
        send_signal(MS__CONTAINER_OF(link, ms__process, link), SIGKILL);
    }
}

/* Under the lock. */
static void release_process(ms__process *process) {
    ms__link_remove(&process->link);
    if (try_reap(process) && !process->owns_orphans) {
        free(process);
    } else {
        ms__link_append(&registry.released, &process->link);
    }
}

void ms__process_register(ms__process *process) {
    uv_mutex_lock(&registry.lock);
    ms__link_append(&registry.owned, &process->link);
    if (registry.is_exiting) send_signal(process, SIGKILL);
    uv_mutex_unlock(&registry.lock);
}

bool ms__process_poll(ms__process *process, int *wait_status) {
    uv_mutex_lock(&registry.lock);
    bool has_exited = !registry.is_exiting && try_reap(process);
    if (has_exited) *wait_status = process->wait_status;
    uv_mutex_unlock(&registry.lock);
    return has_exited;
}

bool ms__process_signal(ms__process *process, int signal_number) {
    uv_mutex_lock(&registry.lock);
    bool is_running = !registry.is_exiting && !process->is_reaped;
    if (is_running) send_signal(process, signal_number);
    uv_mutex_unlock(&registry.lock);
    return is_running;
}

void ms__process_release(ms__process *process, bool is_complete) {
    uv_mutex_lock(&registry.lock);
    if (!registry.is_exiting) {
        if (is_complete) process->owns_orphans = false;
        release_process(process);
        wake_terminator();
    }
    uv_mutex_unlock(&registry.lock);
}

void ms__process_wait_for_terminations() {
    int64_t deadline = get_time() + TERMINATION_TIMEOUT;
    uv_mutex_lock(&registry.lock);
    wake_terminator();
    for (int64_t remaining; registry.has_terminator && (remaining = deadline - get_time()) > 0;) {
        uv_cond_timedwait(&registry.changed, &registry.lock, (uint64_t)remaining);
    }
    uv_mutex_unlock(&registry.lock);
}

/* A destructor, so that it follows the exit handlers that shut the actors down. */
__attribute__((destructor)) static void terminate_at_exit() {
    uv_mutex_lock(&registry.lock);
    registry.is_exiting = true;
    for (ms__link *link = registry.owned.next, *next; link != &registry.owned; link = next) {
        next = link->next;
        release_process(MS__CONTAINER_OF(link, ms__process, link));
    }
    uv_mutex_unlock(&registry.lock);
    ms__process_wait_for_terminations();
}
