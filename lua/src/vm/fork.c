/* Keeps a list of the hosts whose systems have threads, and detaches them in a forked child. */
#include "vm/fork.h"

#include <pthread.h>

typedef struct host_entry {
    struct host_entry *next;
    msl_vm *host;
    const msl_shared *shared;
    bool is_forked;
} host_entry;

static pthread_mutex_t hosts_lock = PTHREAD_MUTEX_INITIALIZER;
static host_entry *hosts;

static void lock_hosts() { pthread_mutex_lock(&hosts_lock); }
static void unlock_hosts() { pthread_mutex_unlock(&hosts_lock); }

/* A host with no domain tries to start a system at its next call, which checks msl_is_forked. */
static void detach_hosts() {
    for (host_entry *entry = hosts; entry; entry = entry->next) {
        entry->is_forked = true;
        entry->host->domain = nullptr;
        entry->host->node = 0;
        entry->host->unpacking = nullptr;
        entry->host->ffi.writer.spill = nullptr;
    }
    unlock_hosts();
}

static void install_fork_handlers() { pthread_atfork(lock_hosts, unlock_hosts, detach_hosts); }

bool msl_fork_register_host(msl_vm *host) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_fork_handlers);
    host_entry *entry = malloc(sizeof *entry);
    if (!entry) return false;
    lock_hosts();
    *entry = (host_entry){.next = hosts, .host = host, .shared = host->shared};
    hosts = entry;
    unlock_hosts();
    return true;
}

/* Under the lock. Returns the link to the entry, or the null link at the end of the list. */
static host_entry **find_link(const msl_vm *vm) {
    host_entry **link = &hosts;
    while (*link && (*link)->shared != vm->shared) link = &(*link)->next;
    return link;
}

void msl_fork_unregister_host(const msl_vm *host) {
    lock_hosts();
    host_entry **link = find_link(host), *entry = *link;
    if (entry) *link = entry->next;
    unlock_hosts();
    free(entry);
}

bool msl_is_forked(const msl_vm *vm) {
    lock_hosts();
    const host_entry *entry = *find_link(vm);
    bool is_forked = entry && entry->is_forked;
    unlock_hosts();
    return is_forked;
}
