/* Creates, configures and destroys a system. */
#include "runtime/actor/lifecycle.h"
#include "runtime/actor/mailbox.h"
#include "runtime/actor/native.h"
#include "runtime/actor/tree.h"
#include "runtime/domain.h"
#include "runtime/event_loop.h"
#include "runtime/observe/log.h"
#include "runtime/observe/topics.h"
#include "runtime/shutdown.h"

#include <errno.h>
#include <sys/resource.h>

enum { MIN_BYTE_LIMIT = 64 * 1024, ROOT_DOMAIN_COUNT = 2 };

ms_config ms_config_default() {
    return (ms_config){.max_threads = 256,
                       .max_actors = 20 * 1000 * UINT64_C(1000),
                       .max_mailbox_bytes = UINT64_C(256) << 20,
                       .stop_timeout = 5 * MS_SECOND,
                       .log_level = MS_LOG_INFO};
}

static bool is_valid_config(const ms_config *config) {
    if (config->dispatcher_count > MS_MAX_DISPATCHERS) return false;
    for (unsigned i = 0; i < config->dispatcher_count; i++) {
        const ms_dispatcher *named = &config->dispatchers[i];
        if (named->threads - 1 >= MS_MAX_THREADS || !memchr(named->name, 0, sizeof named->name)) {
            return false;
        }
    }
    return config->threads <= MS_MAX_THREADS && config->max_threads - 1 < MS_MAX_THREADS &&
           config->max_mailbox_bytes >= MIN_BYTE_LIMIT && config->max_mailbox_bytes <= INT32_MAX &&
           (!config->max_node_bytes || config->max_node_bytes >= MIN_BYTE_LIMIT) &&
           config->max_node_bytes <= INT64_MAX && config->stop_timeout > 0;
}

static int add_root(ms_system *system, const char *name, ms_domain **domain, ms_id *id) {
    ms__actor *actor;
    if (!(*domain = ms__domain_add(system, nullptr, MS__DEFAULT_DISPATCHER))) return MS_ENOMEM;
    ms_spawn_options options = {.name = name, .name_size = strlen(name)};
    int status = ms__tree_add(*domain, 0, &options, &actor);
    if (status != MS_OK) return status;
    MS_STORE_RELAXED(actor->state, MS__RUNNING);
    MS_STORE_RELAXED((*domain)->actor, actor);
    *id = ms__get_actor_id(actor);
    return MS_OK;
}

static void free_system(ms_system *system) {
    unsigned domain_count = MS_LOAD_RELAXED(system->domain_count);
    /* An engine's finalizers may still send, so every engine closes before anything is freed. */
    for (unsigned i = 0; i < domain_count; i++) ms__domain_close_engine(system->domains[i]);
    for (unsigned i = 0; i < domain_count; i++) {
        ms_domain *domain = system->domains[i];
        ms__actor *actor = domain->attached ? ms__get_current_actor(domain) : nullptr;
        if (!actor) continue;
        ms__domain_poll(domain);
        ms__mailbox_discard(domain, actor);
        ms__terminate(domain, actor);
    }
    if (system->loop.domain) {
        uv_mutex_lock(&system->loop.lock);
        ms__loop_close(system);
        uv_mutex_unlock(&system->loop.lock);
    }
    ms__log_flush(system);
    if (system->pages) ms__tree_free(system);
    for (unsigned i = 0; i < domain_count; i++) ms__domain_free(system->domains[i]);
    system->remote.destroy(system);
    for (ms__domain_pool *domain_pool = MS_LOAD_RELAXED(system->domain_pools), *next; domain_pool;
         domain_pool = next) {
        next = domain_pool->next;
        free(domain_pool);
    }
    ms__topics_clear(&system->events);
    ms__topics_clear(&system->pubsub.subscribers);
    ms__topics_clear(&system->pubsub.relays);
    ms__global_free_list_destroy(&system->free_list);
    uv_mutex_destroy(&system->lock);
    uv_mutex_destroy(&system->loop.lock);
    uv_mutex_destroy(&system->service_lock);
    uv_mutex_destroy(&system->shutdown_lock);
    uv_mutex_destroy(&system->topics_lock);
    uv_mutex_destroy(&system->log_lock);
    if (system->platform) system->platform->destroy(system->platform);
    free(system);
}

/* Returns the memory that the machine, the cgroups and `ulimit -v` allow. */
static uint64_t get_available_memory() {
    struct rlimit space = {.rlim_cur = RLIM_INFINITY};
    getrlimit(RLIMIT_AS, &space);
    uint64_t limit = ms_get_memory_limit();
    return space.rlim_cur < limit ? space.rlim_cur : limit;
}

static void apply_config(ms_system *system, const ms_config *config, ms_sim *simulator) {
    system->config = *config;
    system->config.simulator = simulator;
    system->free_list.max_message_bytes = config->max_mailbox_bytes;
    if (!config->threads) {
        /* A simulation must not depend on the machine. */
        unsigned cores = simulator ? 2 : ms_get_cpu_count();
        system->config.threads = (unsigned)ms__min(cores, MS_MAX_THREADS);
    }
    uint64_t memory = get_available_memory();
    if (!config->max_vm_bytes) system->config.max_vm_bytes = memory / 2;
    if (!config->max_heap_bytes) system->config.max_heap_bytes = memory / 4 * 3;
    if (!config->max_node_bytes)
        system->config.max_node_bytes = (uint64_t)ms__min((int64_t)(memory / 4), INT64_C(2) << 30);
    system->free_list.limit = (int64_t)system->config.max_node_bytes;
    MS_STORE_RELAXED(system->log_level, config->log_level);
}

int ms_system_configure(ms_system *system, const ms_config *config) {
    if (!is_valid_config(config)) return MS_EINVAL;
    if (atomic_load(&system->domain_count) > ROOT_DOMAIN_COUNT) return MS_EEXIST;
    apply_config(system, config, system->config.simulator);
    return system->platform->configure(system->platform);
}

int ms__system_create(const ms_config *config, int (*create_platform)(ms_system *system),
                      ms__routing_hooks routing, ms__remote_transport remote, ms_system **created) {
    if (!is_valid_config(config)) return MS_EINVAL;
    ms_system *system = aligned_alloc(MS_CACHE_LINE, sizeof *system);
    if (!system) return MS_ENOMEM;
    memset(system, 0, sizeof *system);
    apply_config(system, config, config->simulator);
    system->routing = routing;
    system->remote = remote;
    system->native = ms__get_native_engine();
    MS_STORE_RELAXED(system->shutdown_deadline, MS_FOREVER);
    MS_STORE_RELAXED(system->attached_threads, 1);
    uv_mutex_init(&system->lock);
    uv_mutex_init(&system->loop.lock);
    uv_mutex_init(&system->service_lock);
    uv_mutex_init(&system->shutdown_lock);
    uv_mutex_init(&system->topics_lock);
    uv_mutex_init(&system->log_lock);
    uv_mutex_init(&system->free_list.lock);

    system->pages = calloc((size_t)1 << (MS__SLOT_BITS - MS__PAGE_BITS), sizeof *system->pages);
    int status = system->pages ? create_platform(system) : MS_ENOMEM;
    if (status == MS_OK) {
        system->node = system->platform->seed(system->platform) + config->incarnation;
        system->epoch = ms_now(system) / MS_MILLISECOND * MS_MILLISECOND;
        status = add_root(system, "user", &system->main, &system->user);
    }
    if (status == MS_OK) status = add_root(system, "system", &system->service, &system->root);
    if (status != MS_OK) {
        int cause = errno;
        if (system->platform) system->platform->stop(system->platform);
        free_system(system);
        errno = cause;
        return status;
    }
    *created = system;
    return MS_OK;
}

bool ms_system_destroy(ms_system *system) {
    ms_shutdown(system, system->main, system->config.stop_timeout);
    if (ms__has_actors(system) || !system->platform->stop(system->platform)) {
        return false;
    }
    free_system(system);
    return true;
}

ms_domain *ms_system_main(ms_system *system) { return system->main; }

void ms_system_set_user(ms_system *system, ms_id actor) { system->user = actor; }

ms_system *ms_domain_system(const ms_domain *domain) { return domain->system; }

const ms_config *ms_system_config(const ms_system *system) { return &system->config; }

uint64_t ms_system_node(const ms_system *system) { return system->node; }

int64_t ms_now(ms_system *system) { return system->platform->now(system->platform); }

int64_t ms_wall_clock(ms_system *system) { return system->platform->wall_clock(system->platform); }

int64_t ms_deadline(ms_domain *domain, int64_t timeout) {
    ms__platform *platform = domain->system->platform;
    if (timeout == MS_FOREVER) return MS_FOREVER;
    return ms__add_delay(
        timeout >= MS_SECOND ? platform->now_or_later(platform) : platform->now(platform), timeout);
}

uint64_t ms_random(ms_domain *domain) { return ms__next_random(&domain->random); }
