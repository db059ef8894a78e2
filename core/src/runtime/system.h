/* The structs of a system and of its domains. */
#ifndef MS_RUNTIME_SYSTEM_H
#define MS_RUNTIME_SYSTEM_H

#include "base/list.h"
#include "platform/platform.h"
#include "runtime/actor/resource_table.h"
#include "runtime/remote_transport.h"
#include "runtime/send_policy.h"
#include "runtime/stall.h"

enum {
    MS__MAX_DOMAINS = 4096,
    MS__MAX_POOL_DOMAINS = 1024,
    MS__LOG_REPEAT_SLOTS = 256,
    MS__PATH_BYTES = 256,
    MS__RECENT_PEERS = 8,
    MS__CACHED_SERVICES = 16
};

/* Dispatcher indexes. Isolated system actors have their own dispatcher, so that users' blocking
 * calls cannot starve them. */
enum {
    MS__DEFAULT_DISPATCHER,
    MS__ISOLATED_DISPATCHER,
    MS__BACKGROUND_DISPATCHER,
    MS__FIRST_NAMED_DISPATCHER
};

/* The domains that share the actors of one engine on one dispatcher. */
typedef struct ms__domain_pool {
    struct ms__domain_pool *next;
    const ms_engine *engine;
    unsigned dispatcher;
    bool contained; /* Only for behaviours that stall their domains: see stall.h. */
    _Atomic unsigned size;
    ms_domain *domains[MS__MAX_POOL_DOMAINS];
} ms__domain_pool;

enum { MS__MIN_CONSECUTIVE_SENDS = 16, MS__MAX_BATCHED_MESSAGE_BYTES = 127 };

/* A batch of tells in progress: see outbox.c. */
typedef struct {
    _Atomic ms_id to;
    unsigned consecutive_sends; /* The number of consecutive tells to `to` in this time slice. */
    _Atomic uint32_t size;
    uint32_t flushed_size; /* Under the lock, which is also needed to decrease `size`. */
    uv_mutex_t lock;
    uint8_t data[2000]; /* Each message's size in a byte, and then its values. */
} ms__outbox;

/* The spawns that one handler has made since it last waited: see placement.c. */
typedef struct {
    const ms__actor *spawner;
    uint32_t handled_count, length;
} ms__spawn_burst;

typedef struct {
    ms_id service, router;
} ms__cached_service;

/* The bits of a domain's `interrupt_flags`. */
enum { MS__TIMERS_DUE = 1, MS__SLICE_OVER = 2, MS__POLL_NOW = 4 };

/* The value of `inbox` while a domain is neither running nor scheduled. The thread that replaces it
 * must schedule the domain. */
#define MS__INBOX_PARKED ((ms_msg *)1)

/* A period during which one receiver applies backpressure to a domain: see actor/backpressure.c. */
enum { MS__MAX_EPISODES = 4 };
typedef struct {
    ms_id receiver;
    int64_t started_at, updated_at;
    bool is_logged;
} ms__backpressure_episode;

struct ms_domain {
    /* Written only by the thread that runs the domain. */
    ms_system *system;
    _Atomic(ms__actor *) actor;
    ms__actor *ready_head, *ready_tail;
    ms__actor *last_overtaken; /* While set, no actor jumps the queue until this one has run. */
    unsigned jump_count;
    const ms_msg *event_msg;
    ms_msg *event_owned; /* `event_msg`, if the end of the turn must free it. */
    unsigned turns_until_poll, polls_left, unstarted_count, routing_depth;
    _Atomic unsigned interrupt_flags;
    _Atomic unsigned maintenance; /* See maintenance.h. */
    bool is_maintenance_scheduled;
    _Atomic uint64_t turn_count, run_count;
    /* Counts of suspended actors: those with pending work; those of them that await a reply; and
     * those that await a local reply because of a periodic tick, which `asking_count` excludes. */
    _Atomic uint32_t working_count, asking_count, polling_count;
    _Atomic uint32_t awaited_pipe_count; /* Piped futures that a shutdown waits for. */
    void *worker;                        /* Owned by the platform. */
    /* Describes the last send that returned MS_SLOW, for ms_wait_room. */
    struct {
        ms_id target;
        uint32_t flow;  /* The flow within `target`, if that is on another node. */
        bool must_wait; /* `target` has a full bounded mailbox with MS_WAIT. */
    } backpressure;
    bool (*can_wait)(void *context);
    void *can_wait_context;
    uint64_t random;
    ms__spawn_burst spawn_burst;
    ms__pool pool;
    ms__outbox outbox;
    struct {
        ms__save_queue_node **cursors, *offered;
        unsigned count, capacity, started_count;
        bool by_tag, head_offered, polled;
    } scan; /* The selective receive in progress: see actor/mailbox.c. */
    struct ms__peer *recent_peers[MS__RECENT_PEERS];
    ms__cached_service service_cache[MS__CACHED_SERVICES];
    void *engine_state;
    _Atomic uint64_t memory, dead_letter_count, failure_count;
    ms__resource_table resources;
    bool forces_delivery; /* See actor/backpressure.h. */
    /* The receiver whose limit the last forced delivery exceeded. */
    struct {
        ms_id target;
        uint32_t flow;
    } overflow;
    ms__backpressure_episode episodes[MS__MAX_EPISODES];

    /* A multi-producer stack. The domain takes the whole list and reverses it. Invariant: a sender
     * never dereferences `inbox`, so ABA is harmless. */
    alignas(MS_CACHE_LINE) _Atomic(ms_msg *) inbox;

    alignas(MS_CACHE_LINE) _Atomic(const ms_engine *) engine; /* nullptr for an attached domain. */
    ms__domain_pool *domain_pool; /* nullptr for an attached or isolated domain. */
    unsigned index, pool_index;
    unsigned dispatcher;
    _Atomic bool has_thread; /* Attached, and its thread has not detached. */
    bool isolated, attached, is_loop;
    bool is_unused; /* Under the system's lock: reusable by an isolated actor or a thread. */
    _Atomic bool background; /* Of an isolated system actor, for which no shutdown waits. */
    _Atomic bool stuck;      /* Set by the watchdog. */
    _Atomic int64_t next_deadline;
    ms_domain *next_scheduled; /* Owned by the platform. */

    /* Protects the free records, and the child lists and child names of this domain's actors. No
     * thread holds the locks of two domains. */
    alignas(MS_CACHE_LINE) uv_mutex_t lock;
    ms__actor *free_head, *free_tail;
    ms__page *newest_page, *released_pages;
    uint32_t free_count, newest_page_used_count, record_count, released_page_count;
    /* The minimum of `free_count` since the last search for free pages. */
    uint32_t scanned_free_count;
    _Atomic uint32_t actor_count;
    ms__map names;

    ms__stall_reason stall_reason;
};

typedef struct ms__close_handler {
    struct ms__close_handler *next;
    void (*close)(void *context);
    void *context;
} ms__close_handler;

typedef struct {
    uv_mutex_t lock;   /* Second in the lock order, after `shutdown_lock`. */
    ms_domain *domain; /* It has no actor. nullptr until the loop has started. */
    void *handle;
    ms__close_handler *close_handlers;
    _Atomic int external_source_count;
    struct ms__io *io; /* nullptr before the first use, and once `io_closed`. */
    bool io_closed;
} ms__loop;

/* Counts the log records that share a key within one second: see observe/log.c. */
typedef struct {
    uint64_t dedup_key;
    int64_t since;
    uint32_t count;
    ms_log_level level;
    char sample[120];
} ms__log_repeat;

struct ms_system {
    ms__platform *platform;
    _Atomic(ms__page *) *pages;
    _Atomic bool sealed;   /* See ms_system_seal. */
    _Atomic bool draining; /* A shutdown has begun. */
    _Atomic bool tracing;
    _Atomic ms_log_level log_level;
    uint64_t node;
    int64_t epoch;    /* The time of tick 0 of the timer wheels. */
    ms_id user, root; /* `/user` and `/system`. */
    ms_domain *main;  /* The domain of `/user`. */
    ms_config config;
    ms_engine native;
    ms__routing_hooks routing;
    ms__remote_transport remote;
    _Atomic(ms__domain_pool *) domain_pools;
    _Atomic unsigned domain_count;
    ms_domain *domains[MS__MAX_DOMAINS];

    uv_mutex_t lock; /* Protects the addition of domains and domain pools. */
    _Atomic uint32_t page_count;
    _Atomic unsigned attached_threads;
    ms__global_free_list free_list;

    /* The domain for threads that have none, used under `service_lock`. Its actor is `/system`. */
    uv_mutex_t service_lock;
    ms_domain *service;

    ms__loop loop;
    _Atomic(struct ms__cluster *) cluster; /* Set once. */
    _Atomic int64_t lease_until;           /* On the lease clock. */
    _Atomic uint64_t fencing_token;        /* The token for entities that start now. */
    bool crashed;                          /* In a simulation. */

    uv_mutex_t shutdown_lock; /* The first in the lock order. */
    _Atomic int64_t shutdown_deadline;
    _Atomic int64_t shutdown_started_at; /* When it first got a deadline. */
    _Atomic bool lost_work, is_past_shutdown_deadline, shut_down;
    _Atomic uint32_t start_rank, entity_router_count; /* See stop_order.h. */

    ms__stalls stalls;

    uv_mutex_t topics_lock;
    ms__topics events;
    struct {
        ms__topics subscribers, relays;
        _Atomic bool routed;
        _Atomic ms_id relay;
        _Atomic ms_id
            slow_subscribers[1024]; /* Indexed by a topic's hash: a congested subscriber, or 0. */
    } pubsub;

    uv_mutex_t log_lock;
    ms__log_repeat log_repeats[MS__LOG_REPEAT_SLOTS];
};

/* Returns the domain that was passed to ms_writer_init. */
static inline ms_domain *ms__get_writer_domain(const ms_writer *writer) {
    return MS__CONTAINER_OF(writer->pool, ms_domain, pool);
}

static inline ms__actor *ms__get_current_actor(const ms_domain *domain) {
    return MS_LOAD_RELAXED(domain->actor);
}

/* Returns nullptr for a remote id or an unallocated page. Acquire pairs with the release in tree.c.
 */
static inline ms__page *ms__get_page(const ms_system *system, ms_id id) {
    if (ms__is_remote(id)) return nullptr;
    return atomic_load_explicit(&system->pages[(id & MS__SLOT_MASK) >> MS__PAGE_BITS],
                                memory_order_acquire);
}

static inline ms__actor *ms__get_record(ms__page *page, ms_id id) {
    return &page->actors[id % MS__PAGE_ACTORS];
}

/* Returns the record of `id` if that actor is alive, or nullptr. */
static inline ms__actor *ms__find_actor(const ms_system *system, ms_id id) {
    ms__page *page = ms__get_page(system, id);
    return page && ms__has_id(ms__get_record(page, id), id) ? ms__get_record(page, id) : nullptr;
}

static inline int64_t ms__get_lease_time(ms_system *system) {
    return system->platform->lease_time(system->platform);
}

static inline bool ms__holds_lease(ms_system *system) {
    int64_t until = MS_LOAD_RELAXED(system->lease_until);
    return until == MS_FOREVER || system->platform->lease_time_or_later(system->platform) < until ||
           ms__get_lease_time(system) < until;
}

typedef enum { MS__HANDLERS, MS__HANDLERS_AND_PIPES, MS__ARMED_TIMERS } ms__activity;

/* Implements ms_system_create with the parts that the higher layers supply: see backend/create.c.
 * `create_platform` sets `system->platform`, and returns MS_OK or an error. */
int ms__system_create(const ms_config *config, int (*create_platform)(ms_system *system),
                      ms__routing_hooks routing, ms__remote_transport remote, ms_system **created);

#endif
