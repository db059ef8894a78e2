/* Starts a program with posix_spawn, whose cost, unlike fork's, does not grow with the heap. */
#ifndef MS_IO_PROCESS_SPAWN_H
#define MS_IO_PROCESS_SPAWN_H

#include "io/process.h"

/* Blocks until the program is loaded, so the caller must not hold the loop's lock. Returns 0 or a
 * libuv status. On success the caller owns `*spawned` and `pipe_fds`, which are -1 where unused.
 * It accesses `*spawned` only through the functions below. */
int ms__process_spawn(const ms_io_command *command, ms__process **spawned, pid_t *pid,
                      int pipe_fds[MS__STDIO_COUNT]);

#endif
