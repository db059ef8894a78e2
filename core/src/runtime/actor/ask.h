/* Asks and replies. The public functions are in moonstage/actor.h. */
#ifndef MS_RUNTIME_ACTOR_ASK_H
#define MS_RUNTIME_ACTOR_ASK_H

#include "runtime/actor/resource_table.h"
#include "runtime/system.h"

/* Completes the request that `reply` names. */
void ms__handle_reply(ms_domain *domain, ms_msg *reply);
/* Answers an ask with a copy of `error`. */
void ms__reply_with_error(ms_domain *domain, ms_reply_to to, const ms_msg *error);
/* Creates an error whose text is `format` with the path of `actor` in place of its "%s". */
ms_msg *ms__create_actor_error(ms_domain *domain, int status, const char *format, ms_id actor);
/* Delivers the timeout error of a piped request. */
void ms__expire_pipe(ms_domain *domain, ms__actor_resource *resource);

#endif
