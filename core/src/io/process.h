/* Child processes, independent of any loop or system: process_spawn.c starts them, process.c reaps
 * and terminates them, and process_tree.c finds their descendants.
 *
 * A child stays in this process's group unless it asks for its own, so that it can use the terminal
 * and receives Ctrl-C. Its descendants therefore cannot be signalled as a group. */
#ifndef MS_IO_PROCESS_H
#define MS_IO_PROCESS_H

#include "base/base.h"
#include "base/list.h"
#include "moonstage_io.h"

#include <sys/types.h>

enum { MS__STDIO_COUNT = 3 };
#define MS__PROCESS_MARKER_PREFIX "MOONSTAGE_JOB_"

typedef struct {
    ms__link link;
    pid_t pid, session_id;
    bool is_group_leader, is_reaped;
    /* Orphaned descendants are terminated with it even if it has exited already. */
    bool owns_orphans;
    int wait_status; /* From waitpid, or -1 if the host reaped the process. */

    /* What its descendants inherit: an environment variable, and output pipes (0 if none). */
    char marker[sizeof MS__PROCESS_MARKER_PREFIX "0123456789abcdef=1"];
    ino_t output_inodes[2];

    /* For the terminator thread. */
    int64_t kill_time; /* 0 until it has been sent SIGTERM. */
    size_t descendant_count;
} ms__process;

/* process.c. None of these blocks, except the last. */
/* From now on, `process` is terminated at exit. */
void ms__process_register(ms__process *process);
/* Reaps `process` if it has exited, and then returns true and sets `*wait_status`. */
bool ms__process_poll(ms__process *process, int *wait_status);
/* Signals the process, or its group if it leads one. Returns false if it has been reaped. */
bool ms__process_signal(ms__process *process, int signal_number);
/* Takes `process`. If it runs, it and its descendants get SIGTERM, and SIGKILL 2 s later.
 * `is_complete` means that its owner has seen it exit, and clears `owns_orphans`. */
void ms__process_release(ms__process *process, bool is_complete);
/* Waits, for at most 3 s, until the released processes have ended. */
void ms__process_wait_for_terminations();

#endif
