/* Sockets, files and child processes for actors.
 *
 * Each is identified by a *handle*, which any actor of the system may use, and has one *owner*: it
 * closes when that actor restarts or stops. The first owner is the actor that opened it.
 *
 * A function with a `request` parameter starts an asynchronous call, and fails only with MS_ENOMEM,
 * MS_ELIMIT or MS_ECLOSED. The result is the reply to that request, whose values follow "->" below.
 * An error reply has the code "timeout", "closed", "limit", or "io" with an `errno` such as
 * "ENOENT". Wait with ms_wait_reply, and then call ms_io_settle and ms_request_end. An actor makes
 * one call at a time. An actor that cannot wait receives its input as messages, with
 * ms_io_deliver. */
#ifndef MOONSTAGE_IO_H
#define MOONSTAGE_IO_H

#include "moonstage.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Below 2^53, never 0 and never reused. A handle of another system counts as closed. */
typedef uint64_t ms_handle;

/* Completes the call with a timeout error that reports `waited`, unless it has a reply. A read that
 * times out loses no input. A write or a connect closes its handle, because its progress is
 * unknown. */
MS_API void ms_io_settle(ms_domain *domain, ms_token request, int64_t waited);

/* ---- Any handle ---- */

/* Calls in progress fail. A child process and its descendants get SIGTERM, and SIGKILL two seconds
 * later. A connection still delivers the written data. Returns 0, or the errno value with which
 * close(2) reported that a file's data was not stored. */
MS_API int ms_io_close(ms_domain *domain, ms_handle handle);
/* Like ms_io_close, but resets a connection, so that its peer reads an error instead of the end of
 * the input. Any close that interrupts a write does the same. */
MS_API void ms_io_reset(ms_domain *domain, ms_handle handle);
/* For a host that exits after ms_shutdown without ms_system_destroy, from any thread. Closes all
 * connections, and waits until their peers have what was written: for at most 30 s, and for 5 s if
 * a peer accepts nothing. */
MS_API void ms_io_close_connections(ms_system *system);
/* Lets the next ms_io_claim take ownership of `handle`. Does nothing unless the current actor owns
 * it. If the owner stops first, the handle stays open for one minute. */
MS_API void ms_io_offer(ms_domain *domain, ms_handle handle);
/* Makes the current actor the owner, if the handle is offered or `is_forced`. Returns whether it
 * did. */
MS_API bool ms_io_claim(ms_domain *domain, ms_handle handle, bool is_forced);

/* ---- Input and output ---- */

typedef enum {
    MS_IO_SOME,  /* Any available bytes. */
    MS_IO_COUNT, /* `size` bytes, or the rest at the end. */
    MS_IO_LINE,  /* Up to `size` bytes, not counting the "\n" or "\r\n", which is dropped.
                    So is a UTF-8 byte order mark at the very start of the input. */
    MS_IO_ALL    /* Up to `size` bytes. */
} ms_io_unit;

typedef struct {
    ms_io_unit unit;
    size_t size;
} ms_io_want;

/* From a stream -> a string, or nil at the end. From a server -> a connection, its peer's address
 * and its own. From a process -> its exit code or nil, and the name of the signal or nil. */
MS_API int ms_io_take(ms_domain *domain, ms_handle handle, ms_io_want want, ms_token *request);

typedef struct {
    ms_io_want want;
    unsigned window; /* The maximum number of queued messages; at least 1. */
    const char *tag, *end_tag;
} ms_io_delivery;

/* Sends each result of ms_io_take to the current actor as a message: `tag`, the result, and the
 * values of `context`. A stream's last message has `end_tag`, and nil or an error. If the actor
 * closes the handle, it receives no further messages, not even queued ones. */
MS_API int ms_io_deliver(ms_domain *domain, ms_handle handle, const ms_io_delivery *delivery,
                         ms_msg *context, ms_token *request);

/* Completes once the operating system has accepted all of `data`, which need not outlive this
 * call. */
MS_API int ms_io_write(ms_domain *domain, ms_handle handle, const char *data, size_t size,
                       ms_token *request);
/* Shuts down the write side. For a file, reports the errors that closing it would. */
MS_API int ms_io_close_write(ms_domain *domain, ms_handle handle, ms_token *request);

/* ---- TCP. The systems of a simulation share one machine, whose sockets are in memory. ---- */

/* -> a list of numeric hosts. A simulation knows only "localhost". */
MS_API int ms_io_resolve(ms_domain *domain, const char *host, ms_token *request);
/* Whether `host` is an IPv4 or IPv6 address, as the next two need. */
MS_API bool ms_io_is_numeric(const char *host);
/* -> a server and its address. Port 0 is any free one. */
MS_API int ms_io_listen(ms_domain *domain, const char *host, uint16_t port, ms_token *request);
/* -> a connection, its peer's address and its own. */
MS_API int ms_io_connect(ms_domain *domain, const char *host, uint16_t port, ms_token *request);

/* ---- Files. A simulation uses the real ones, and no time passes meanwhile. ---- */

/* -> a stream. `flags` are those of open(2). */
MS_API int ms_io_open(ms_domain *domain, const char *path, int flags, ms_token *request);
/* -> the new position. `whence` is that of lseek(2). */
MS_API int ms_io_seek(ms_domain *domain, ms_handle handle, int whence, int64_t offset,
                      ms_token *request);
MS_API int ms_io_sync(ms_domain *domain, ms_handle handle, ms_token *request);
/* -> the system's one stream of standard input, which has no owner. */
MS_API int ms_io_stdin(ms_domain *domain, ms_token *request);

typedef enum {
    MS_PATH_STAT, /* -> "file", "directory" or "other", size, time of change, id; or nothing */
    MS_PATH_LIST, /* -> a sorted list of names */
    MS_PATH_MKDIR,
    MS_PATH_REMOVE,
    MS_PATH_RENAME /* The only one that uses `to`. */
} ms_path_action;
MS_API int ms_io_path(ms_domain *domain, ms_path_action action, const char *path, const char *to,
                      ms_token *request);

/* ---- Child processes. A simulation has none. ---- */

typedef enum { MS_STDIO_PIPE, MS_STDIO_INHERIT, MS_STDIO_NULL, MS_STDIO_STDOUT } ms_stdio;

typedef struct {
    const char **arguments; /* The program first, and NULL last. */
    const char **env;       /* "NAME=value" sets and "NAME" unsets. NULL last; or NULL. */
    const char *cwd;        /* May be NULL. */
    bool clear_env;
    bool group;        /* Leads a new process group, which is signalled with it. */
    ms_stdio stdio[3]; /* MS_STDIO_STDOUT is valid only for stdio[2]. */
    /* If not 0, up to this many bytes of each output are buffered without a pending read, and waits
     * count as MS_FOR_WORK. Closing the process before its exit code is read then also terminates
     * its orphaned descendants. */
    size_t collect;
} ms_io_command;

/* -> a process, its pid, and a stream or nil for each of its input, output and error output. */
MS_API int ms_io_spawn(ms_domain *domain, const ms_io_command *command, ms_token *request);
/* -> whether it was still running. `name` is one such as "TERM". */
MS_API int ms_io_signal(ms_domain *domain, ms_handle handle, const char *name, ms_token *request);

#ifdef __cplusplus
}
#endif
#endif
