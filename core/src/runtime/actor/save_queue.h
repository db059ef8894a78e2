/* The save queue: the messages that selective receive has skipped, indexed by tag. */
#ifndef MS_RUNTIME_ACTOR_SAVE_QUEUE_H
#define MS_RUNTIME_ACTOR_SAVE_QUEUE_H

#include "runtime/system.h"

void ms__save_queue_put(ms__actor *actor, ms_msg *msg, bool in_front);
ms__save_queue_node *ms__save_queue_get_first(const ms__actor *actor);
ms__save_queue_node *ms__save_queue_find_tagged(const ms__actor *actor, const char *tag,
                                                size_t size);
ms__save_queue_node *ms__save_queue_get_next(const ms__save_queue_node *node, bool same_tag);
bool ms__save_queue_is_older(const ms__save_queue_node *a, const ms__save_queue_node *b);
ms_msg *ms__save_queue_get_msg(const ms__save_queue_node *node);
ms_msg *ms__save_queue_remove(ms__actor *actor, ms__save_queue_node *node);

#endif
