/* An entity's id is a string or an integer. An integer and its canonical decimal string, such as 7
 * and "7" but not "07", name the same entity. Ids are passed in their encoded form. */
#ifndef MS_ROUTING_ENTITY_ID_H
#define MS_ROUTING_ENTITY_ID_H

#include "base/hash_map.h"

/* Equal for both forms of an id, and on every node. */
uint64_t ms__entity_id_hash(ms_reader id);
/* The entry of `entities` whose key is either form of the id, or nullptr. */
ms__entry *ms__entity_id_find(ms_domain *domain, const ms__map *entities, const void *id,
                              size_t size);

#endif
