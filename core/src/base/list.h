/* Intrusive circular doubly linked lists. */
#ifndef MS_BASE_LIST_H
#define MS_BASE_LIST_H

#include <stddef.h>

/* A list head or a member. An unlinked member and an empty head point to themselves. */
typedef struct ms__link {
    struct ms__link *next, *previous;
} ms__link;

#define MS__CONTAINER_OF(pointer, type, field) ((type *)((char *)(pointer) - offsetof(type, field)))

static inline void ms__link_init(ms__link *link) { link->next = link->previous = link; }
static inline bool ms__link_is_unlinked(const ms__link *link) { return link->next == link; }

static inline void ms__link_remove(ms__link *link) {
    link->previous->next = link->next;
    link->next->previous = link->previous;
    ms__link_init(link);
}

/* Removes and returns the first member of a non-empty list. */
static inline ms__link *ms__link_pop_front(ms__link *list) {
    ms__link *first = list->next;
    list->next = first->next;
    first->next->previous = list;
    ms__link_init(first);
    return first;
}

static inline void ms__link_append(ms__link *list, ms__link *link) {
    *link = (ms__link){list, list->previous};
    list->previous->next = link;
    list->previous = link;
}

#endif
