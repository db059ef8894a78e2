/* Messages, message queues, and the pools that allocate them.
 *
 * Ownership, throughout the core: a function that takes a non-const `ms_msg *` owns it afterwards,
 * even if it fails. There are two exceptions. A function with `try` in its name leaves the message
 * with the caller if it fails, and a function whose comment says "borrows" never takes it. */
#ifndef MS_MESSAGE_MESSAGE_H
#define MS_MESSAGE_MESSAGE_H

#include "base/base.h"

#include <uv.h>

typedef enum {
    /* User messages: these reach a handler, and count towards the size of a mailbox. */
    MS__TELL,
    MS__ASK,        /* `from` and `token` are the reply address. */
    MS__TICK,       /* Ignored if the resource `token` has been freed. */
    MS__TERMINATED, /* Ignored unless `from` is still watched. */
    /* Markers: these are queued in the mailbox, and the core handles them in order. */
    MS__STOP,            /* A graceful stop. */
    MS__PROGRESS_MARKER, /* Returned to its sender when reached: ends backpressure, or is a barrier.
                          */
    MS__PLACEHOLDER,     /* Stands for the oldest message buffered in the actor's send policy. */
    /* Signals: these take effect as they arrive. */
    MS__BATCH, /* Many small tells: see outbox.c. */
    MS__REPLY,
    MS__START,
    MS__KILL,
    MS__WATCH,
    MS__UNWATCH,
    MS__COMMAND, /* From a managed actor's supervisor. */
    MS__ESCALATE,
    MS__WAKEUP,               /* Makes a stopping actor check again what it waits for. */
    MS__RETARGET,             /* The ask `token` has been passed on to `from`, on another node. */
    MS__WAIT_PROBE,           /* See entity_ask.h. */
    MS__NODE_LOST,            /* Sent to a domain, not to an actor. */
    MS__DRAIN,                /* See ms__drain_request. */
    MS__DEFERRED_NOTIFICATION /* An MS__TERMINATED that goes to the stash. */
} ms__kind;

/* Values of `subtype`. */
enum {
    MS__IS_ACCEPTED_ASK = INT8_MIN, /* Buffered in a move, so no capacity may reject it. */
    MS__IS_STOP_MESSAGE,            /* It is for this instance of an entity only. */
    MS__IS_STOPPED_IN_ORDER,        /* Of an MS__STOP from a shutdown. */
    MS__IS_WORKER_DRAIN =
        -1 /* Of an MS__STOP from ms_drain, which unlike MS__DRAIN can cross a link. */
};

enum {
    MS__ANSWERED = 1,        /* Replied to, deferred or forwarded. */
    MS__STASHED = 2,         /* Goes to the stash when it stops being current. */
    MS__TAKEN = 4,           /* Taken by a plain receive, so no handler replies to it. */
    MS__COUNTED = 8,         /* Counts against the capacity of a bounded mailbox. */
    MS__NOTIFICATION = 16,   /* From the event stream: it causes no further event, even if lost. */
    MS__OWNER_RESOLVED = 32, /* To a remote router: for an entity that its node owns. */
    MS__DIRECT = 64,         /* To a remote router: for the router's own actor. */
    MS__CAUSED_BY_TICK = 128 /* A periodic tick during a shutdown, or sent because of one. */
};

/* Who owns a message. Only builds with assertions track it. */
typedef enum {
    MS__MSG_OWNED,  /* By the code that has the pointer, which may send, queue or free it. */
    MS__MSG_QUEUED, /* By an ms__queue or an actor's save queue. */
    MS__MSG_POSTED, /* By a domain's inbox. */
    MS__MSG_FREED   /* By a pool. */
} ms__msg_ownership;

struct ms_msg {
    ms_msg *next;
    ms_id to;
    /* In each union, `kind` selects the member. */
    union {
        ms_id from;
        uint64_t drain_depth; /* MS__DRAIN */
    };
    union {
        ms_token token;       /* Names a resource of the domain that asks, waits or ticks. */
        int64_t timeout;      /* MS__STOP and MS__DRAIN. 0 is the default. */
        uint64_t command;     /* MS__COMMAND: an ms_child_command. */
        uint64_t start_mode;  /* MS__START: 0, MS__STARTS_ENTITY or MS__STARTS_LEASED_ENTITY. */
        uint64_t hop_count;   /* An MS__WAIT_PROBE of subtype MS__IS_DRAIN_PROBE. */
        uint64_t work_report; /* An MS__WAIT_PROBE of subtype MS__IS_WORK_PROBE. */
        uint64_t peer_number; /* MS__NODE_LOST */
    };
    uint32_t size;
    uint8_t kind;
#ifdef NDEBUG
    uint8_t size_class;
#else
    uint8_t size_class : 4, ownership : 4;
#endif
    uint8_t flags;
    union {
        int8_t status;      /* Of a reply or an error, or why a router rejected the message. */
        int8_t subtype;     /* Of a tell, an ask or a signal: 0, or an MS__IS_* constant. */
        int8_t drain_cause; /* MS__DRAIN: an ms__drain_cause. */
    };
    uint8_t data[];
};

/* Asserts that the ownership of `msg` is `from`, and sets it to `to`. */
#ifdef NDEBUG
#define MS_TRANSFER_MSG(msg, from, to) ((void)0)
#else
#define MS_TRANSFER_MSG(msg, from, to)                                                             \
    (MS_ASSERT((msg)->ownership == (from)), (void)((msg)->ownership = (to)))
#endif

typedef struct {
    ms_msg *head, *tail; /* `tail` is unspecified while `head` is nullptr. */
} ms__queue;

static inline void ms__queue_push(ms__queue *queue, ms_msg *msg) {
    MS_TRANSFER_MSG(msg, MS__MSG_OWNED, MS__MSG_QUEUED);
    MS_ASSERT(!queue->head || !queue->tail->next);
    msg->next = nullptr;
    if (queue->head) {
        queue->tail->next = msg;
    } else {
        queue->head = msg;
    }
    queue->tail = msg;
}

static inline void ms__queue_push_front(ms__queue *queue, ms_msg *msg) {
    MS_TRANSFER_MSG(msg, MS__MSG_OWNED, MS__MSG_QUEUED);
    if (!queue->head) queue->tail = msg;
    msg->next = queue->head;
    queue->head = msg;
}

static inline ms_msg *ms__queue_pop(ms__queue *queue) {
    ms_msg *msg = queue->head;
    if (!msg) return nullptr;
    MS_TRANSFER_MSG(msg, MS__MSG_QUEUED, MS__MSG_OWNED);
    queue->head = msg->next;
    return msg;
}

enum { MS__SIZE_CLASSES = 6, MS__MAX_GLOBAL_BATCHES = 256 };

/* The system's batches of free blocks, which return memory from the domains that receive to those
 * that send; and its total of message bytes. */
typedef struct {
    uv_mutex_t lock;
    ms_msg *batches[MS__SIZE_CLASSES][MS__MAX_GLOBAL_BATCHES];
    _Atomic unsigned batch_count[MS__SIZE_CLASSES];
    _Atomic int64_t bytes_in_use;
    int64_t limit;              /* For `bytes_in_use`. */
    uint64_t max_message_bytes; /* For one message that a writer builds. */
    _Atomic int64_t peak_bytes; /* Of `bytes_in_use`, since `should_trim` was last set. */
    _Atomic int64_t next_trim_time;
    /* Read at every send, so it has its own cache line. */
    alignas(MS_CACHE_LINE) _Atomic bool exceeds_limit;
    _Atomic bool
        should_trim; /* Much memory has been freed, which malloc may not have returned to the OS. */
} ms__global_free_list;

/* One domain's free blocks: for each size class, a batch in use and a full spare batch. */
typedef struct ms__pool {
    ms__global_free_list *free_list;
    int64_t unreported_bytes;
    struct {
        ms_msg *active_batch, *spare_batch;
        unsigned count;
    } classes[MS__SIZE_CLASSES];
} ms__pool;

/* Allocates a tell of `size` bytes, which is less than 4 GB. Every block has a capacity of at least
 * 32 bytes. Returns nullptr if there is no memory. */
ms_msg *ms__msg_new(ms__pool *pool, size_t size);
/* Like ms__msg_new, but aborts if there is no memory. */
ms_msg *ms__msg_new_or_abort(ms__pool *pool, size_t size);
/* Copies the values and the header. Returns nullptr if there is no memory. */
ms_msg *ms__msg_copy(ms__pool *pool, const ms_msg *msg);
/* Resizes a message that is too large for the pools. If it returns nullptr, `msg` is unchanged and
 * the caller still owns it. */
ms_msg *ms__msg_resize(ms__pool *pool, ms_msg *msg, size_t size);
bool ms__msg_is_pooled(size_t size);
void ms__msg_free(ms__pool *pool, ms_msg *msg);
void ms__queue_free(ms__pool *pool, ms__queue *queue);

/* Adds the pool's `unreported_bytes` to the system's total, and updates `exceeds_limit`. */
void ms__pool_report_bytes(ms__pool *pool);
/* These two free the pooled blocks. */
void ms__pool_clear(ms__pool *pool);
void ms__global_free_list_clear(ms__global_free_list *free_list);
void ms__global_free_list_destroy(ms__global_free_list *free_list);

#endif
