/* Watches and their "terminated" notifications. The public functions are in moonstage/actor.h. */
#ifndef MS_RUNTIME_ACTOR_WATCH_H
#define MS_RUNTIME_ACTOR_WATCH_H

#include "runtime/system.h"

/* Handles an MS__WATCH or an MS__UNWATCH. `record` is nullptr if the id has no local record. */
void ms__handle_watch_signal(ms_domain *domain, ms__actor *record, ms_msg *signal);
void ms__unwatch_all(ms_domain *domain, ms__actor *actor);
/* Sends "terminated" to the actor's watchers. */
void ms__watch_notify(ms_domain *domain, ms__actor *actor);
/* If the parent is a watcher, sends the notification to its stash, so that it starts no
 * replacement. */
void ms__watch_defer_parent_notification(ms_domain *domain, ms__actor *actor);

#endif
