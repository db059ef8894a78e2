/* Finds the descendants of child processes in /proc. Without /proc it finds none.
 *
 * A process descends from a child if its parent does, or if it did in the previous snapshot. One
 * whose parent has exited is recognised by the marker variable or an output pipe that it inherited,
 * unless it has started its own session, as a daemon does. */
#ifndef MS_IO_PROCESS_TREE_H
#define MS_IO_PROCESS_TREE_H

#include "io/process.h"

typedef struct {
    pid_t pid, parent_pid, group_id, session_id;
    unsigned long long start_time; /* Distinguishes processes that reuse a pid. */
    ms__process *root;             /* The child that it is or descends from, or nullptr. */
    bool is_orphan;                /* Its parent is not in the same tree. */
    bool is_signalled;             /* For the caller. It is carried over to the next snapshot. */
} ms__process_entry;

/* Sorted by pid, without zombies. All zero is empty. The caller frees `entries`. */
typedef struct {
    ms__process_entry *entries;
    size_t count;
} ms__process_snapshot;

/* Replaces `snapshot` with the current state. `roots` is a list of ms__process. May block. */
void ms__process_snapshot_update(ms__process_snapshot *snapshot, const ms__link *roots);

#endif
