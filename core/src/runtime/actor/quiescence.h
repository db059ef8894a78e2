/* Quiescence: whether an actor and its descendants have any work in progress. This is the one
 * definition that passivation, moves, pool resizes and shutdown use; drain.h stops an actor by it.
 */
#ifndef MS_RUNTIME_ACTOR_QUIESCENCE_H
#define MS_RUNTIME_ACTOR_QUIESCENCE_H

#include "runtime/system.h"

/* What keeps an actor from being quiescent. The first that applies is reported. Stashed messages
 * are not work: the actor cannot handle them until another message arrives. */
typedef enum {
    MS__QUIESCENT,
    MS__WORK_HANDLER,       /* It is starting, restarting, or in a handler. */
    MS__WORK_REQUEST,       /* An ask or a piped future awaits its reply. */
    MS__WORK_DESCENDANT,    /* A child, a stream, or one of their descendants has work. */
    MS__WORK_MESSAGE,       /* A message is queued, or on its way from another domain. */
    MS__WORK_DEFERRED_REPLY /* It has not sent a reply that it deferred. */
} ms__work;

/* These run in the actor's domain, and take domain locks. */
/* `busy_descendant` caches the result of the search between calls, and starts as 0. */
ms__work ms__get_pending_work(ms_domain *domain, ms__actor *actor, ms_id *busy_descendant);
/* Whether the actor is quiescent, has stashed nothing, and neither it nor a descendant has a
 * pending one-shot timer. */
bool ms__is_idle(ms_domain *domain, ms__actor *actor);
/* Whether a pending request, a one-shot timer or a descendant will send the actor a message. */
bool ms__has_background_work(ms_domain *domain, ms__actor *actor);
bool ms__has_deferred_reply(const ms_domain *domain, const ms__actor *actor);
/* The `subtype` of an MS__WAIT_PROBE that asks a remote child whether it has work, or answers. */
enum { MS__IS_WORK_PROBE = -2 };
/* Handles such a probe, and takes ownership of it. */
void ms__work_probe_handle(ms_domain *domain, ms__actor *actor, ms_msg *probe);

/* A future whose await has timed out does not count: the actor has gone on without the reply. */
bool ms__is_pending_request(const ms__actor_resource *resource);

/* Counts messages that are still in a domain's inbox, but not stashed or saved ones. */
static inline bool ms__has_unseen_messages(const ms__actor *actor) {
    return ms__size_get_count(ms__get_mailbox_size(actor)) >
           ms__size_get_count(MS_LOAD_RELAXED(actor->saved_size));
}

/* A piped wait for a peer with no timeout, such as a server's accept, may never end. */
static inline bool ms__is_piped_work(const ms__actor_resource *resource) {
    return (resource->kind == MS__PIPE || resource->kind == MS__PIPED) &&
           (resource->as.request.target || resource->as.request.timeout != MS_FOREVER);
}

/* Adds `change` to the counter through which other domains see a resource of this kind. */
static inline void ms__count_pending_resource(const ms__actor_resource *resource, int change) {
    if (resource->kind == MS__DEFERRED_REPLY || ms__is_piped_work(resource)) {
        MS_ADD_SINGLE_WRITER(resource->owner->pending_reply_count, change);
    } else if (resource->kind == MS__TIMER && !resource->as.timer.period) {
        MS_ADD_SINGLE_WRITER(resource->owner->one_shot_timer_count, change);
    }
}

static inline void ms__count_awaited_pipe(ms_domain *domain, const ms__actor_resource *resource,
                                          int change) {
    if (resource->kind == MS__PIPE && resource->delays_shutdown)
        MS_ADD_SINGLE_WRITER(domain->awaited_pipe_count, change);
}

#endif
