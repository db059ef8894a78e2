/* A *send policy* makes a decision in the sender's thread about each message for an actor: it is a
 * bounded mailbox or a router. A policy stays with its record's slot for the lifetime of the
 * system, and is valid for an id while `owner` equals that id. */
#ifndef MS_ROUTING_SEND_POLICY_H
#define MS_ROUTING_SEND_POLICY_H

#include "routing/idle_workers.h"
#include "runtime/actor/id_list.h"
#include "runtime/system.h"

#include <sys/queue.h>

enum { MS__MAX_ROUTING_DEPTH = 16 }; /* Of routers whose routees are routers. */

typedef struct ms__entity_buffer ms__entity_buffer;

typedef struct {
    uint32_t capacity, count; /* In messages. */
    ms_overflow overflow;
    uint64_t rejected_count; /* Messages that were rejected or dropped. */
} ms__bounded_mailbox;

typedef struct {
    ms_route route;     /* MS_ROUTE_NONE unless the owner is a router. */
    unsigned key_index; /* Of the value that MS_ROUTE_HASH hashes. */
    bool is_open;       /* Messages are buffered until this is set. */
    bool is_closing;    /* The owner is stopping, so new messages are dead letters. */
    bool may_notify;    /* The next buffered message sends the owner "starved". */
    ms_id *routees;
    uint64_t *routee_hashes; /* In the block of `routees`, or nullptr. */
    size_t routee_count, routee_capacity, next_index;
    struct {                      /* See rebalance.h. */
        ms__id_list used_routees; /* The routees that have had a message since the last change. */
        struct ms__rebalance_transition *transitions;
    } rebalance;
    ms__idle_workers idle_workers;
} ms__router;

/* The entities of a router with MS_ROUTE_ENTITY. See entities.h. */
typedef struct {
    struct ms__shard_region *region; /* Owned by the cluster. nullptr for local entities. */
    ms__map by_key, by_id;
    ms_msg *start; /* The start message of each entity, without its id. */
    const ms_engine *engine;
    ms_spawn_options options;
    int64_t idle_timeout;
    uint32_t spawn_count;
    uint32_t start_order; /* Among the system's entity routers. */
    bool is_shutting_down;
    LIST_HEAD(, ms__entity_buffer) parked;
} ms__entity_table;

struct ms__send_policy {
    /* Lock order: a router's policy, then a bounded mailbox's policy, then a domain. */
    uv_mutex_t lock;
    _Atomic ms_id owner;
    ms__actor *record;
    ms__queue buffered;
    size_t buffered_count;   /* Includes the messages in the entities' buffers. */
    _Atomic bool is_bounded; /* Selects `mailbox` or `router`. May be read without the lock. */
    ms__bounded_mailbox mailbox;
    ms__router router;
    ms__entity_table entities;
};

/* Initializes the policy of a slot, before its id is published. */
void ms__send_policy_install(ms__page *page, ms_id id, const ms_spawn_options *options);
/* Locks and returns the policy of `id`. Returns nullptr if `id` has none or is dead. */
ms__send_policy *ms__send_policy_lock(ms_system *system, ms_id id);
/* Returns the policy in the slot of `id`, unlocked, or nullptr. It may belong to another id. */
ms__send_policy *ms__send_policy_find(const ms_system *system, ms_id id);
ms__send_policy_state ms__send_policy_get_state(ms_system *system, ms_id id);
/* Implements ms__submit for an id that has a send policy. */
int ms__send_policy_submit(ms_domain *domain, ms_id to, ms_msg *msg, bool direct);
/* Add to and remove from `queue`, whose messages count towards the owner's mailbox size. */
void ms__send_policy_buffer(ms__send_policy *policy, ms__queue *queue, ms_msg *msg);
ms_msg *ms__send_policy_unbuffer(ms__send_policy *policy, ms__queue *queue);
/* Moves `messages` to the front of `queue` in the same way, and returns their count. */
size_t ms__send_policy_buffer_in_front(ms__send_policy *policy, ms__queue *queue,
                                       ms__queue *messages);
/* Called when the owner ends a run. Returns true while a router that stops gracefully still has
 * buffered messages. */
bool ms__send_policy_prepare_stop(ms_domain *domain, ms__actor *actor);
/* Invalidates the policy of a terminated actor, and turns its buffered messages into dead letters.
 */
void ms__send_policy_remove(ms_domain *domain, ms_id id);
void ms__send_policy_free(ms__send_policy *policy);

#endif
