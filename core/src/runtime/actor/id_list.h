/* A growable array of actor ids, for walks of the tree that must not hold two domain locks. */
#ifndef MS_RUNTIME_ACTOR_ID_LIST_H
#define MS_RUNTIME_ACTOR_ID_LIST_H

#include "runtime/actor/actor.h"
#include "runtime/actor/tree.h"

struct ms__id_list {
    ms_id *ids; /* The owner of the list frees this. */
    size_t count, capacity;
};

static inline void ms__id_list_add(ms__id_list *list, ms_id id) {
    if (list->count == list->capacity) {
        list->capacity = 2 * list->capacity + 16;
        list->ids = ms__realloc_or_abort(list->ids, list->capacity * sizeof *list->ids);
    }
    list->ids[list->count++] = id;
}

static inline void ms__id_list_add_child(void *list, ms__actor *child) {
    ms__id_list_add(list, ms__get_actor_id(child));
}

/* Appends the children of `parent`, newest first. */
static inline void ms__id_list_add_children(ms__id_list *list, ms_system *system, ms_id parent) {
    ms__tree_visit_children(system, parent, ms__id_list_add_child, list);
}

#endif
