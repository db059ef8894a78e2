/* Paths, the actor tree and statistics. moonstage.h states the conventions. */
#ifndef MOONSTAGE_INSPECT_H
#define MOONSTAGE_INSPECT_H

#include "status.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Writes the path, or its suffix if it does not fit, and returns its full length. `size` is at
 * least 8. The path of an actor that stopped long ago starts with "/dead". */
MS_API size_t ms_path(ms_system *system, ms_id id, char *text, size_t size);
/* The same for the last slash and segment of a local path, in a time that is independent of its
 * depth. */
MS_API size_t ms_get_path_segment(ms_system *system, ms_id id, char *text, size_t size);
/* Returns the live actor at `path`, which may be relative to `base`, or 0. */
MS_API ms_id ms_lookup(ms_system *system, ms_id base, const char *path, size_t size);
MS_API ms_id ms_parent(ms_system *system, ms_id id);
/* Stores the children, oldest first, and returns their count. If that exceeds `capacity`, the
 * oldest are omitted. */
MS_API size_t ms_children(ms_system *system, ms_id id, ms_id *children, size_t capacity);

typedef struct {
    const char *state;   /* "starting", "idle", "running", "waiting", "restarting", "stopping" */
    const char *waiting; /* NULL, "reply", "mail", "sleep", "room", "children", "backoff", ... */
    ms_id waiting_on;
    uint64_t mailbox, mailbox_bytes, handled, restarts, refused;
    unsigned domain;
} ms_actor_stats;
/* Returns false if the actor is dead. The fields are not an atomic snapshot. */
MS_API bool ms_actor_inspect(ms_system *system, ms_id id, ms_actor_stats *stats);

typedef struct {
    uint64_t actors, turns, memory;
    const char *dispatcher; /* NULL for a domain that belongs to a thread. */
    bool isolated, stuck;
} ms_domain_stats;
/* Returns false if there is no domain at `index`. */
MS_API bool ms_domain_inspect(ms_system *system, unsigned index, ms_domain_stats *stats);

typedef struct {
    uint64_t dead_letters, failures, message_bytes;
    unsigned threads;
} ms_system_stats;
MS_API ms_system_stats ms_system_inspect(ms_system *system);

#ifdef __cplusplus
}
#endif
#endif
