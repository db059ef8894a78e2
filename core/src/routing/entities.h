/* The entities of a router. entities.c starts them and routes to them. entity_stop.c buffers the
 * messages of an entity that is stopping, and passes them to its successor.
 *
 * An entry of `by_key` is in one of three states:
 *
 *   running    It has an actor and no buffer.
 *   stopping   It has both. New messages go to the buffer.
 *   parked     It has a buffer and no actor: its shard is moving, and the messages wait until the
 *              new owner may start the successor. */
#ifndef MS_ROUTING_ENTITIES_H
#define MS_ROUTING_ENTITIES_H

#include "routing/send_policy.h"
#include "routing/shard_table.h"
#include "runtime/actor/id_list.h"

/* The value of an entry in `by_key`. */
typedef struct {
    ms_id actor;
    ms__entity_buffer *buffer;
} ms__entity;

/* The value of an entry in `by_id`. */
typedef struct {
    ms__entry *entry; /* In `by_key`. */
    uint64_t fencing_token;
} ms__entity_instance;

static inline ms__entity *ms__get_entity(const ms__entry *entry) {
    return MS__GET_VALUE(ms__entity, entry);
}

static inline ms__entity_instance *ms__get_instance(const ms__entry *by_id) {
    return MS__GET_VALUE(ms__entity_instance, by_id);
}

static inline ms_reader ms__get_entity_key(const ms__entry *entry) {
    return (ms_reader){(const uint8_t *)entry->key, (const uint8_t *)entry->key + entry->key_size};
}

/* nullptr unless the router is sharded or a singleton. */
static inline ms__shard *ms__get_entity_shard(const ms__send_policy *policy,
                                              const ms__entry *entry) {
    return policy->entities.region
               ? ms__get_shard(policy->entities.region, ms__get_entity_key(entry))
               : nullptr;
}

/* Whether the shard, which may be nullptr, is moving to another node. */
static inline bool ms__is_shard_moving(const ms__send_policy *policy, const ms__shard *shard) {
    return shard && policy->entities.region->is_evicting &&
           shard->owner != policy->entities.region->router;
}

/* The first two functions are called under the policy's lock. */
/* Starts an actor for an entry that has none. */
int ms__entity_start(ms_domain *domain, ms__send_policy *policy, ms__entry *entry);
/* Frees an entry that has no actor and no buffer. */
void ms__entity_remove(ms__send_policy *policy, ms__entry *entry);
/* Under no policy's lock. Returns the local actor of an entity, or the router on its owner's node,
 * or 0 if it is not running or is moving. Returns `router` if that is not an entity router. */
ms_id ms__entity_locate(ms_domain *domain, ms_id router, ms_reader id);
/* Locks the send policy of the actor's parent and returns the actor's entry; or returns nullptr,
 * and holds no lock. */
ms__entry *ms__entity_lock(ms_domain *domain, const ms__actor *actor, ms__send_policy **policy);

/* Under the policy's lock. Routes `msg` to the entity that its first value names. */
int ms__entity_try_route(ms_domain *domain, ms__send_policy *policy, ms_msg *msg,
                         ms__queue *deferred);
/* Starts the passivation timer of an entity. */
void ms__entity_on_started(ms_domain *domain, ms__actor *actor);
bool ms__is_singleton(ms_domain *domain, const ms__actor *actor);
/* Starts a singleton, under its router's lock. */
int ms__entity_start_keyless(ms_domain *domain, ms__send_policy *policy);

#endif
