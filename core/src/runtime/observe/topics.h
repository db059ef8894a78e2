/* Tables that map topics to the ids of their subscribers. */
#ifndef MS_RUNTIME_OBSERVE_TOPICS_H
#define MS_RUNTIME_OBSERVE_TOPICS_H

#include "runtime/system.h"

/* These three are called under `topics_lock`. The first returns the topic, or nullptr if there is
 * no memory. */
ms__entry *ms__topic_add(ms_domain *domain, ms__topics *table, const char *name, size_t size,
                         ms_id id);
void ms__topic_remove(ms_domain *domain, ms__entry *topic, ms_id id);
void ms__topic_announce(ms_domain *domain, const ms__entry *topic);
/* Subscribes the current actor through a resource, which calls ms__topic_remove_subscriber when it
 * is freed. */
int ms__topic_subscribe(ms_domain *domain, ms__topics *table, const char *name, size_t size);
void ms__topic_unsubscribe(ms_domain *domain, ms__topics *table, const char *name, size_t size);
void ms__topic_remove_subscriber(ms_domain *domain, ms__entry *topic, ms_id subscriber);
/* Sends a copy to each subscriber of the topic that is the first value. */
int ms__topic_send(ms_domain *domain, const ms__topics *table, const ms_msg *msg);
int ms__topic_send_by_name(ms_domain *domain, const ms__topics *table, const char *name,
                           size_t size, const ms_msg *msg);
void ms__topics_clear(ms__topics *table);

#endif
