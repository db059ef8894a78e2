/* Stopping entities, and passing their messages to their successors. */
#ifndef MS_ROUTING_ENTITY_STOP_H
#define MS_ROUTING_ENTITY_STOP_H

#include "routing/entities.h"
#include "routing/send_policy.h"

/* These are called under the policy's lock, and put dead letters in `deferred`. */
/* Takes `msg`, whose key has been removed, for an entry that is not running. */
void ms__entity_buffer_message(ms_domain *domain, ms__send_policy *policy, ms__entry *entry,
                               ms_msg *msg, ms__queue *deferred);
/* Has the buffered asks of `asker`, if any, delivered to the entity's old instance. */
void ms__entity_mark_blocking_asker(const ms__entry *entry, ms_id asker);
/* Drains the entities whose shards have another owner. */
void ms__entities_evict(ms_domain *domain, ms__send_policy *policy);
void ms__entities_kill(ms_domain *domain, ms__send_policy *policy);
/* Passivates the entities whose fencing token is below `minimum_token`, and returns their count. */
size_t ms__entities_passivate_stale(ms_domain *domain, ms__send_policy *policy,
                                    uint64_t minimum_token);
/* Starts, forwards or drops what is parked. Returns true if it sent messages to another node, which
 * it does only if `may_forward` is set. */
bool ms__entities_release_parked(ms_domain *domain, ms__send_policy *policy, bool may_forward,
                                 ms__queue *deferred);
/* Under no lock. Delivers to a draining entity its buffered messages up to the last ask that a
 * draining actor depends on, or all of them if `is_stalled`. Returns true if there were any. */
bool ms__entity_deliver_buffered(ms_domain *domain, ms__actor *actor, bool is_stalled);
/* Returns false if the actor is no entity or, with `only_if_idle`, is not idle. */
bool ms__entity_passivate(ms_domain *domain, ms__actor *actor, bool only_if_idle);
/* From now on, messages for the entity are buffered for its successor. */
void ms__entity_on_ending(ms_domain *domain, ms__actor *actor);
/* Takes the messages of `unhandled` for the successor, unless there can be none. */
void ms__entity_on_ended(ms_domain *domain, ms__actor *actor, ms__queue *unhandled);
/* For a router that is exiting, under no lock. Moves its shards to other nodes or drains its
 * entities, and returns true until that is done. The router then gets an MS__WAKEUP. */
bool ms__entities_drain_for_stop(ms_domain *domain, ms__actor *router);
/* Removes the entries, and moves their buffered messages to the policy's `buffered`. */
void ms__entities_clear(ms__pool *pool, ms__send_policy *policy);

/* Under no policy's lock. Drains every entity of `router` and adds it to `draining`. An entity that
 * a later message starts is drained immediately. Returns whether one of them was started to handle
 * the stash of its predecessor. */
bool ms__entities_shut_down(ms_domain *domain, ms_id router, ms__id_list *draining);
/* Under no policy's lock. Returns false if `router` has no entities. Otherwise sets `*rank`: a
 * shutdown stops the entities of higher ranks first. */
bool ms__entities_get_shutdown_rank(ms_system *system, ms_id router, uint64_t *rank);

#endif
