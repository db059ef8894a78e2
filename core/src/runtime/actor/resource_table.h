/* A *resource* is something that an actor owns and that ends with it: a timer, a request or a
 * subscription. Its token is [fan-out depth][generation][index], so a stale token matches nothing.
 */
#ifndef MS_RUNTIME_ACTOR_RESOURCE_TABLE_H
#define MS_RUNTIME_ACTOR_RESOURCE_TABLE_H

#include "base/timer_wheel.h"
#include "runtime/actor/actor.h"

enum { MS__RESOURCE_INDEX_BITS = 24, MS__FANOUT_SHIFT = 53 };

typedef enum {
    MS__FREE_RESOURCE,
    MS__TIMER,   /* `msg` is the message to send. */
    MS__REQUEST, /* `msg` is the reply, once that has come. */
    MS__PIPE,    /* A request whose `msg` is the prefix of its outcome. */
    MS__PIPED,   /* Its outcome is in the mailbox. */
    MS__CLEANUP_HANDLER,
    MS__DEFERRED_REPLY, /* A deferred ask. */
    MS__SUBSCRIPTION,
    MS__BARRIER, /* `msg` is its marker while that waits to be repeated. */
    MS__WAIT_DEADLINE,
    MS__BACKPRESSURE_WAIT,
    MS__STOP_DEADLINE,
    MS__DRAIN_POLL,
    MS__IDLE_NOTIFICATION,
    MS__IDLE_PASSIVATION
} ms__resource_kind;

typedef struct {
    ms__wheel_node node; /* First, so that a node can be cast to its resource. */
    ms__actor *owner;
    ms_msg *msg;
    union {
        struct {
            int64_t period, due;
        } timer;
        struct {
            ms_id target; /* 0 if it is for I/O, which `kind` then describes. */
            union {
                int64_t timeout; /* Once it is piped. */
                ms_wait_kind kind;
            };
        } request;
        struct {
            void (*release)(ms_domain *domain, void *context);
            void *context;
        } cleanup;
        struct {
            int64_t since;
            uint32_t level_kb; /* The receiver's unseen bytes, in KB, when the wait began. */
            union {
                uint32_t progress; /* Of a local receiver, when the wait began. */
                uint32_t flow;     /* Within a remote receiver. */
            };
        } backpressure;
        struct {
            ms_id target; /* 0 once the barrier is passed. */
            ms_token request;
        } barrier;
        ms_reply_to deferred_reply;
        ms__entry *topic;
    } as;
    ms_token token;
    uint32_t next, previous; /* Indexes among the owner's resources, or the free ones; 0 is none. */
    union {
        /* A timer with no `msg` stores its values here, which halves its memory. */
        struct {
            uint8_t inline_size, inline_values[19];
        };
        /* Of a cleanup handler that sends ticks: called when the actor takes one. */
        struct [[gnu::packed]] {
            void (*on_tick)(ms_domain *domain, void *context);
        };
        /* Of a request. */
        struct [[gnu::packed]] {
            struct ms__entity_ask *entity_ask; /* nullptr unless it went to an entity. */
            struct [[gnu::packed]] {
                uint64_t balance;
                int8_t last_status;
            } fanout;             /* See fanout.h. */
            bool delays_shutdown; /* Of an MS__PIPE: it is in `awaited_pipe_count`. */
        };
    };
    uint8_t kind;
    union {
        bool is_tick_queued;
        bool must_wait;     /* Of a backpressure wait: only free capacity or a cycle ends it. */
        bool has_timed_out; /* Of a request: a wait for it has timed out. */
    };
    bool starts_released_chunk;
} ms__actor_resource;

/* A leak checker follows only aligned pointers. */
static_assert(offsetof(ms__actor_resource, entity_ask) % alignof(void *) == 0);

static inline bool ms__is_request(const ms__actor_resource *resource) {
    return resource->kind >= MS__REQUEST && resource->kind <= MS__PIPED;
}

typedef struct {
    ms__actor_resource **chunks;
    uint32_t count, first_free;
    uint32_t first_released, released_count; /* Released chunks: see resource_chunks.h. */
    ms__wheel wheel;
    ms__wheel_node maintenance_timer; /* Not a resource, and not in `armed_count`. */
    _Atomic uint32_t armed_count;
    bool has_overdue; /* Some resources are due, and no platform timer is set for them. */
} ms__resource_table;

/* Returns nullptr if there is no memory, or if the domain has reached its limit. */
ms__actor_resource *ms__resource_new(ms_domain *domain, ms__actor *owner, ms__resource_kind kind);
ms__actor_resource *ms__resource_get_by_index(const ms_domain *domain, uint32_t index);
ms__actor_resource *ms__resource_find(const ms_domain *domain, ms_token token);
void ms__resource_free(ms_domain *domain, ms__actor_resource *resource);
/* Replaces any earlier deadline. */
void ms__resource_arm(ms_domain *domain, ms__actor_resource *resource, int64_t deadline);
void ms__resource_disarm(ms_domain *domain, ms__actor_resource *resource);
/* Schedules MS__MAINTENANCE_DUE for `deadline`, unless an earlier deadline is pending. */
void ms__resource_table_arm_maintenance(ms_domain *domain, int64_t deadline);
/* Frees the actor's resources, runs its cleanup handlers, and fails its deferred asks with `error`.
 */
void ms__resource_table_cancel_all(ms_domain *domain, ms__actor *actor, const ms_msg *error);
/* Handles the resources that are due, and sets the domain's next deadline. */
void ms__resource_table_expire(ms_domain *domain);
void ms__resource_table_destroy(ms_domain *domain);

static inline uint32_t ms__get_token_index(ms_token token) {
    return token % (1 << MS__RESOURCE_INDEX_BITS);
}

#endif
