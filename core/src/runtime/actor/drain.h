/* Draining: an actor continues handling messages until it is quiescent, and then stops. The
 * messages that it has not handled go to its successor: the next instance of an entity, or else its
 * parent, which is a pool. Only a deadline ends a drain early, and the log then names what is lost.
 */
#ifndef MS_RUNTIME_ACTOR_DRAIN_H
#define MS_RUNTIME_ACTOR_DRAIN_H

#include "runtime/system.h"

/* If an actor is drained for several causes, the last in this list applies. */
typedef enum {
    MS__DRAIN_FOR_PASSIVATION,
    MS__DRAIN_FOR_RESIZE,
    MS__DRAIN_FOR_MOVE,
    MS__DRAIN_FOR_SHUTDOWN
} ms__drain_cause;

typedef struct {
    ms__drain_cause cause;
    int64_t timeout; /* 0 for the default. */
    /* How many instances in a row were started only to serve an actor that was itself draining. */
    uint8_t depth;
    const ms_msg *stop_message; /* Copied. If it is set, the actor gets it and stops itself. */
} ms__drain_options;

/* Any thread, under any lock. The drain begins after the messages already sent to `id`. */
void ms__drain_request(ms_domain *domain, ms_id id, ms__drain_options options);
/* Any thread; takes domain locks. 1 + the depth of `id` or its nearest draining ancestor, or 0. */
uint8_t ms__get_drain_level(ms_system *system, ms_id id);
/* Call before passing `msg` on to `target`, on another node. If it is the ask of a third node, it
 * then fails when the node of `target` is lost, and not when this one leaves. */
void ms__retarget_remote_ask(ms_domain *domain, const ms_msg *msg, ms_id target);

/* The rest run in the actor's domain. */
/* Takes the signal of ms__drain_request or ms_drain. The caller may hold a policy's lock. */
void ms__drain_begin(ms_domain *domain, ms__actor *actor, ms_msg *signal);
/* For an actor with MS__DRAINING, under no lock: stops it if it is quiescent or out of time. */
void ms__drain_step(ms_domain *domain, ms__actor *actor);
/* Moves the actor's queued and stashed messages to those kept for its successor. */
void ms__drain_collect(ms_domain *domain, ms__actor *actor);
/* Ends the drain of an actor that has terminated, and returns the collected messages. */
ms__queue ms__drain_finish(ms_domain *domain, ms__actor *actor);
/* Routes a terminated worker's `messages` again, ahead of those that its pool has buffered. They
 * stay in the queue if the pool is stopping, or has already sent them to every worker. */
void ms__drain_return_to_pool(ms_domain *domain, ms_id pool, ms__queue *messages);

/* Logs the piped futures that a shutdown has waited for in vain, unless a drain has done so. */
void ms__log_lost_pipes(ms_domain *domain, const ms__actor *actor);
/* Logs `heading` and the values of each tell and ask in the list that starts at `first`, if any. */
void ms__log_lost_messages(ms_domain *domain, ms_id actor, const char *heading,
                           const ms_msg *first);

#endif
