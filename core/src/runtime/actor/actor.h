/* The actor record, and the layout of ids.
 *
 * A record belongs to one *owner domain* for the lifetime of the system and is never freed, so any
 * thread may read its atomic fields, even through a stale id. Only the owner domain accesses the
 * other fields, except for the tree links, which a domain's `lock` protects. */
#ifndef MS_RUNTIME_ACTOR_ACTOR_H
#define MS_RUNTIME_ACTOR_ACTOR_H

#include "base/hash_map.h"
#include "base/text.h"
#include "message/message.h"

/* The layout of an id:
 *
 *   63           62..49  48..27      26               25..8  7..0
 *   terminated | peer  | generation | has send policy | page | index in the page
 *
 * The page and the index form the *slot*. The peer is 0 for a local actor. A record keeps its last
 * id, with MS__TERMINATED_BIT, until it is reused. */
enum {
    MS__PEER_BITS = 14,
    MS__ID_BITS = 49,
    MS__SLOT_BITS = 26,
    MS__PAGE_BITS = 8,
    MS__PAGE_ACTORS = 1 << MS__PAGE_BITS
};
constexpr uint64_t MS__SLOT_MASK = (UINT64_C(1) << MS__SLOT_BITS) - 1;
constexpr uint64_t MS__HAS_SEND_POLICY = UINT64_C(1) << MS__SLOT_BITS;
constexpr uint64_t MS__GENERATION = MS__HAS_SEND_POLICY << 1;
constexpr uint64_t MS__ID_LIMIT = UINT64_C(1) << MS__ID_BITS;
constexpr uint64_t MS__TERMINATED_BIT = UINT64_C(1) << 63;

/* The id, on each node, that answers lookups from other nodes. It has no record. */
enum { MS__NODE_SERVICE = 2 };

typedef enum {
    MS__DEAD,
    MS__NEW,                /* Its start message has not arrived yet. */
    MS__REMOTE_CHILD_PROXY, /* Represents `remote_child` among its parent's children. */
    MS__IDLE,
    MS__RUNNING,
    /* The engine holds a suspended computation. */
    MS__WOKEN,
    MS__WAIT_SLEEP,
    MS__WAIT_REPLY,
    MS__WAIT_CAPACITY,
    MS__WAIT_IO,
    MS__WAIT_MESSAGE,
    MS__WAIT_PEER, /* For I/O that may never complete: see MS_FOR_PEER. */
    /* Between two runs of the behaviour. */
    MS__WAIT_CHILDREN,
    MS__WAIT_PARENT,
    MS__WAIT_PARENT_WITH_MESSAGES,
    MS__BACKOFF,
    MS__BACKOFF_WITH_MESSAGES
} ms__state;

/* A lifecycle transition, which is applied at the next safe point. A higher value overrides a
 * lower. */
typedef enum {
    MS__NO_TRANSITION,
    MS__FAIL,
    MS__RESTART,
    MS__SUSPEND,
    MS__EXIT
} ms__transition_kind;

/* The bits of `flags`, which only the owner domain accesses. */
enum {
    MS__QUEUED = 1 << 0,    /* In its domain's ready queue. */
    MS__UNSTARTED = 1 << 1, /* This run of the behaviour has not begun. */
    MS__REACTIVE = 1 << 2,  /* It has message handlers. Otherwise it is sequential code. */
    MS__ENDING = 1 << 3,    /* This run is ending: see lifecycle.c. */
    MS__ABORT = 1 << 4,     /* Discard the computation in progress. */
    MS__KILLED = 1 << 5,
    MS__RECEIVED = 1 << 6,         /* This run has taken a message. */
    MS__EXPIRED = 1 << 7,          /* The last wait timed out. */
    MS__MANAGED = 1 << 8,          /* Its supervisor decides what follows a failure. */
    MS__START_UNREPORTED = 1 << 9, /* Managed, and "child_up" is still to be sent. */
    MS__CLEANUP_FIRST = 1 << 10,
    MS__CLEANING = 1 << 11, /* Its cleanup is running. */
    MS__IDLE_TIMERS = 1 << 12,
    MS__PULLS_WORK = 1 << 13, /* A worker of a router with MS_ROUTE_IDLE. */
    MS__ENTITY = 1 << 14,
    MS__HAS_SAVE_QUEUE = 1 << 15,     /* Selective receive has skipped messages. */
    MS__STOP_SEEN = 1 << 16,          /* A stop marker is in the mailbox or the save queue. */
    MS__DEPTH_FIRST = 1 << 17,        /* Its children run first, in its domain: see placement.c. */
    MS__TRANSITION_PENDING = 1 << 18, /* `pending_transition` is set. */
    MS__LEASED = 1 << 19,             /* Runs only while its node holds its lease. */
    MS__POLLS = 1 << 20, /* Awaits a reply while it handles a message that is MS__CAUSED_BY_TICK. */
    MS__POLLS_HERE = 1 << 21,      /* Also, that reply is from this node. */
    MS__SPAWNED_BY_TICK = 1 << 22, /* Its start message was MS__CAUSED_BY_TICK. */
    MS__DRAINING = 1 << 23,        /* Stops once it is quiescent: see drain.h. */
    MS__OVERDUE = 1 << 24, /* Killed at a deadline, so the log names the messages that it loses. */
    MS__STOPPED_IN_ORDER = 1 << 25 /* Stopped ahead of its parent: see stop_order.h. */
};

/* The `start_mode` of a start message. */
enum { MS__STARTS_ENTITY = 1, MS__STARTS_LEASED_ENTITY };

/* The bits of `shared_flags`, which other threads read. */
enum {
    MS__CONGESTED = 1,
    MS__AWAITS_CHILDREN = 2,
    MS__CLEANUP_REQUESTED = 4,
    MS__STOPPING = 8,
    MS__RESTARTING = 16,
    MS__SPAWN_CLOSED = 32, /* May have no more children. */
    MS__HAS_SPAWNED = 64,
    MS__REMOVED_FROM_POOL = 128 /* Its pool sends it no more work. */
};

/* Exit reasons that need no allocated message. */
typedef enum { MS__NORMAL, MS__SHUTDOWN, MS__KILLED_REASON } ms__reason_code;

typedef struct ms__save_queue ms__save_queue;
typedef struct ms__child_stop ms__child_stop;
typedef struct ms__drain ms__drain;
typedef struct ms__send_policy ms__send_policy;

/* Under the lock of the parent's send policy: see routing/idle_workers.h. */
typedef struct {
    struct ms__actor *older, *newer;
    int64_t since;
    bool is_listed;
} ms__idle_link;

/* State that most actors never need, allocated on demand. */
typedef struct {
    ms__idle_link idle_link;
    ms__save_queue *save_queue;
    ms__queue stash;
    ms__drain *drain;
    ms__child_stop *child_stop;
    ms__map watchers, watching;
    int64_t stop_timeout, restart_delay;
    struct {
        int64_t time;
        uint32_t handled_count;
    } last_probe; /* See drain_probe.h. */
    ms_token stop_deadline, idle_timers[2];
    ms_id remote_parent;
    ms_id stop_sender; /* The sender of the first stop marker, or 0 for a shutdown. */
    struct {
        int64_t *times; /* Of recent restarts, from `first` to `count`. */
        uint32_t first, count, capacity, consecutive_failures;
        int64_t backoff_reset_at;
        uint32_t load_failure_count; /* Consecutive failures of an entity's start. */
    } history;
    struct {
        int64_t since;
        uint32_t handled_count;
    } long_handler;
} ms__extra;

typedef struct ms__actor {
    /* Accessed for every message. */
    _Atomic ms_id id;
    ms__queue mailbox;
    struct ms__actor *next; /* In the ready queue, or among the free records. */
    ms_msg *current;        /* A stack of the messages being handled. */
    /* The mailbox size is `remote_enqueued + local_delta`: other domains add to the first, and only
     * the owner domain writes the second. Neither is ever reset, because messages for an earlier
     * actor in this record may still be in transit. */
    _Atomic uint64_t local_delta;
    _Atomic uint32_t handled_count;
    uint32_t flags;
    uint32_t wait_resource; /* The index of the resource that it waits on, or 0. */
    _Atomic uint8_t state;
    uint8_t pending_transition, reason_code;
    ms_actor_data data;

    ms__extra *extra;
    ms_msg *reason; /* Under the owner domain's lock after termination. */
    union {
        _Atomic ms_id waits_on;     /* The actor whose reply or capacity it waits for, or 0. */
        _Atomic ms_id remote_child; /* In state MS__REMOTE_CHILD_PROXY. */
    };
    ms_id parent;    /* Set under the owner domain's lock. */
    ms__entry *name; /* Likewise. In the `names` of the parent's domain while the actor is alive. */
    _Atomic uint64_t remote_enqueued;
    _Atomic uint64_t saved_size; /* The part of that size in the save queue and the stash. */
    uint32_t newest_child, older_sibling, newer_sibling; /* Slots; 0 is none. */
    _Atomic uint32_t child_count; /* Live children. Written under the owner domain's lock. */
    uint32_t first_resource, spawn_count;
    _Atomic uint32_t restart_count;
    union {
        _Atomic uint32_t forwarded_count; /* Buffered messages that a router has forwarded. */
        _Atomic uint32_t reported_nonce;  /* Of an MS__REMOTE_CHILD_PROXY: see quiescence.c. */
    };
    /* Its progress plus one, when a backpressure wait for it last timed out. */
    _Atomic uint32_t stalled_progress;
    _Atomic uint32_t start_rank; /* See stop_order.h. */
    /* These expose its pending work to other domains: see quiescence.h. */
    _Atomic uint32_t pending_reply_count, one_shot_timer_count;
    union {
        _Atomic bool is_start_queued;
        _Atomic bool remote_child_has_timer; /* Of an MS__REMOTE_CHILD_PROXY. */
    };
    _Atomic bool awaits_each_child; /* See child_stop.h. */
    _Atomic uint8_t drain_level;    /* See ms__get_drain_level. */
    _Atomic uint8_t shared_flags;
} ms__actor;

typedef struct ms__page {
    ms_domain *owner_domain;
    _Atomic(_Atomic(ms__send_policy *) *) send_policies;
    /* Under the owner domain's lock: see record_pages.h. */
    uint32_t number, first_index, releasable_count;
    ms_id generation; /* The highest that a record had when the page was last released. */
    struct ms__page *next_released;
    alignas(MS_CACHE_LINE) ms__actor actors[MS__PAGE_ACTORS];
} ms__page;

/* A mailbox size packs a message count in its low MS__COUNT_BITS, and a byte count above them. */
enum { MS__COUNT_BITS = 28, MS__MSG_OVERHEAD = 64, MS__BACKPRESSURE_THRESHOLD_BYTES = 512 * 1024 };

static inline bool ms__is_user_message(const ms_msg *msg) { return msg->kind <= MS__TERMINATED; }

static inline uint64_t ms__get_msg_charge(const ms_msg *msg) {
    return ((uint64_t)msg->size + MS__MSG_OVERHEAD) << MS__COUNT_BITS | 1;
}

static inline uint64_t ms__get_mailbox_size(const ms__actor *actor) {
    uint64_t mailbox_size =
        MS_LOAD_RELAXED(actor->local_delta) + MS_LOAD_RELAXED(actor->remote_enqueued);
    return (int64_t)mailbox_size < 0
               ? 0
               : mailbox_size; /* Another thread reads the two at different times. */
}

static inline uint64_t ms__size_get_bytes(uint64_t mailbox_size) {
    return mailbox_size >> MS__COUNT_BITS;
}
static inline uint64_t ms__size_get_count(uint64_t mailbox_size) {
    return mailbox_size % (1 << MS__COUNT_BITS);
}

static inline ms_id ms__get_actor_id(const ms__actor *actor) {
    return MS_LOAD_RELAXED(actor->id) & ~MS__TERMINATED_BIT;
}
static inline ms__state ms__get_state(const ms__actor *actor) {
    return MS_LOAD_RELAXED(actor->state);
}

/* Acquire pairs with the release that publishes a new actor in ms__tree_add. */
static inline bool ms__has_id(const ms__actor *actor, ms_id id) {
    return atomic_load_explicit(&actor->id, memory_order_acquire) == id;
}

static inline bool ms__is_suspended(const ms__actor *actor) {
    return ms__get_state(actor) >= MS__WOKEN && ms__get_state(actor) <= MS__WAIT_PEER;
}

/* MS__CAUSED_BY_TICK if the message that the actor is handling has that flag, or 0. */
static inline uint8_t ms__get_tick_flag(const ms__actor *actor) {
    if (!actor) return 0;
    if (actor->current) return actor->current->flags & MS__CAUSED_BY_TICK;
    return actor->flags & MS__SPAWNED_BY_TICK ? MS__CAUSED_BY_TICK : 0;
}

static inline bool ms__is_remote(ms_id id) { return MS_UNLIKELY(id >= MS__ID_LIMIT); }

/* Returns the child's id, or for a proxy the id of the remote child. */
static inline ms_id ms__get_child_id(const ms__actor *child) {
    return MS_UNLIKELY(atomic_load(&child->state) == MS__REMOTE_CHILD_PROXY)
               ? MS_LOAD_RELAXED(child->remote_child)
               : ms__get_actor_id(child);
}

/* Returns the actor's supervisor, which may be on another node. */
static inline ms_id ms__get_supervisor(const ms__actor *actor) {
    return actor->extra && actor->extra->remote_parent ? actor->extra->remote_parent
                                                       : actor->parent;
}

static inline ms__extra *ms__get_extra(ms__actor *actor) {
    if (!actor->extra) actor->extra = ms__calloc_or_abort(sizeof *actor->extra);
    return actor->extra;
}

typedef struct ms__save_queue_node ms__save_queue_node;

typedef struct {
    ms__map by_name;
    _Atomic unsigned count; /* May be read without the lock. */
    ms_id coordinator; /* Notified when a topic gains its first subscriber or loses its last. */
} ms__topics;

#endif
