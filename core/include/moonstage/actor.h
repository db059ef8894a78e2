/* Spawning, messaging, supervising and stopping actors. moonstage.h states the conventions. */
#ifndef MOONSTAGE_ACTOR_H
#define MOONSTAGE_ACTOR_H

#include "message.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Supervision ---- */

typedef enum {
    MS_RESUME,
    MS_RESTART,
    MS_STOP,
    MS_ESCALATE,
    MS_DELEGATE /* Suspend the actor until its parent decides: see `managed`. */
} ms_directive;

typedef struct {
    ms_directive directive;
    ms_directive past_limit; /* Applies after more than `max_restarts` in `within`. */
    uint32_t max_restarts;
    int64_t within; /* 0 for no limit. */
    int64_t backoff_min, backoff_max;
    double jitter; /* A delay grows by up to this fraction. */
} ms_strategy;

typedef struct {
    ms_directive directive;
    int64_t delay;
    bool past_limit;
} ms_decision;

/* ---- Spawning ---- */

typedef enum { MS_REJECT, MS_DROP_NEW, MS_DROP_OLD, MS_WAIT } ms_overflow;

typedef enum {
    MS_ROUTE_NONE,
    MS_ROUTE_ROUND_ROBIN,
    MS_ROUTE_RANDOM,
    MS_ROUTE_BROADCAST, /* An ask gets the first reply, and fails only if every routee fails. */
    MS_ROUTE_HASH,
    MS_ROUTE_SMALLEST,
    MS_ROUTE_IDLE,  /* Buffers each message until a child spawned with `fed` is idle. */
    MS_ROUTE_ENTITY /* The first value names a child, which is started on demand. */
} ms_route;

/* Zeroed options are the defaults. */
typedef struct {
    const char *name;
    size_t name_size;
    const char *dispatcher; /* NULL inherits the parent's. */
    ms_id near;             /* Share this actor's domain. */
    bool isolated;          /* Run in a dedicated domain, on a thread that may block. */
    bool spread;            /* Anti-affinity: place consecutive siblings in different domains. */
    uint32_t capacity;      /* In messages. 0 is no bound. */
    ms_overflow overflow;
    int64_t stop_timeout;
    /* The parent receives "child_up", ref when the actor has started, and "child_down", ref, error
     * when it is suspended. It responds with ms_send_child_command. */
    bool managed;
    bool cleanup_first;  /* Clean up before the children stop, to stop them in order. */
    ms_route route;      /* Messages sent to the actor go to its routees instead. */
    unsigned route_key;  /* For MS_ROUTE_HASH: the zero-based index of the value to hash. */
    bool fed;            /* Pulls its work from its parent, which has MS_ROUTE_IDLE. */
    bool system;         /* A child of `/system`, which stops after the actors under `/user`. */
    ms_id remote_parent; /* An actor on another node that acts as the supervisor. */
    /* From ms_reserve_start_rank, for a child that is added to a running supervisor or pool. A
     * shutdown stops it at that position, ahead of its parent, which must not replace it then. */
    uint32_t start_rank;
} ms_spawn_options;

/* Any thread. Returns a position in the start order that follows every actor started so far. */
MS_API uint32_t ms_reserve_start_rank(ms_system *system);

/* An actor written in C. It must outlive its actors. Callbacks must not block, and return MS_OK,
 * MS_EUNHANDLED or, to fail, any other negative status. Only `receive` is required. */
typedef struct {
    /* Runs at each start. `*state` holds the argument of ms_spawn_native, and may be replaced. */
    int (*start)(ms_domain *domain, void **state);
    int (*receive)(ms_domain *domain, void *state, ms_reader message);
    /* Runs on stop and before a restart, if `start` succeeded. */
    void (*stop)(ms_domain *domain, void *state);
    const ms_strategy *strategy; /* NULL is the default. */
} ms_behaviour;

/* Starts a child of the current actor. `options` may be NULL. Fails with MS_EEXIST for a name in
 * use, MS_ENOENT for an unknown dispatcher, MS_ELIMIT, MS_ECLOSED, or MS_EINVAL for a bad `near`.
 */
MS_API int ms_spawn_native(ms_domain *domain, const ms_behaviour *behaviour, void *argument,
                           const ms_spawn_options *options, ms_id *child);

/* ---- Sending ---- */

/* The reply address of an ask. `asker` is 0 for a tell. */
typedef struct {
    ms_id asker;
    ms_token token;
} ms_reply_to;

/* Never blocks. Returns MS_OK, MS_SLOW, MS_EFULL or MS_ECLOSED. A message to a dead actor is a
 * dead letter, not an error. */
MS_API int ms_send(ms_domain *domain, ms_id to, ms_msg *msg);
/* Like ms_send, but a router's own actor receives the message. */
MS_API int ms_send_direct(ms_domain *domain, ms_id to, ms_msg *msg);
/* Sends an ask. The caller owns `*request` until ms_cancel, ms_pipe or ms_request_end. An ask
 * that is rejected gets the error as its reply. */
MS_API int ms_request(ms_domain *domain, ms_id to, ms_msg *msg, ms_token *request);
/* Forwards the current ask to `to`, with the values of `msg`. This actor then does not reply. */
MS_API int ms_forward(ms_domain *domain, ms_id to, ms_msg *msg);
/* Sets `*reply`, which the request still owns. Returns MS_OK, MS_PENDING or MS_ENOENT. */
MS_API int ms_request_peek(ms_domain *domain, ms_token request, const ms_msg **reply);
/* Ends a request. The caller owns the result: the reply, or an error that explains why there is
 * none after `waited`. Returns NULL if there is no memory. */
MS_API ms_msg *ms_request_end(ms_domain *domain, ms_token request, int64_t waited);
/* Delivers the outcome as a message: the values of `prefix`, true or false, then the reply. */
MS_API int ms_pipe(ms_domain *domain, ms_token request, ms_msg *prefix, int64_t timeout);

/* Whether the running handler has an ask that it has not answered, deferred or stashed. */
MS_API bool ms_has_pending_reply(const ms_domain *domain);
/* Replies to that ask. With a negative `status`, `msg` is an error. The default reply is empty. */
MS_API void ms_reply(ms_domain *domain, int status, ms_msg *msg);
/* Defers the current ask, for ms_reply_later. Until `*deferred_reply` is cancelled, the ask fails
 * if this actor stops or restarts. */
MS_API ms_reply_to ms_defer(ms_domain *domain, ms_token *deferred_reply);
MS_API void ms_reply_later(ms_domain *domain, ms_reply_to to, int status, ms_msg *msg);
/* Makes the current message a dead letter, and fails its ask. */
MS_API void ms_unhandled(ms_domain *domain);
/* Moves the current message to the stash. Returns false if there is no current message. */
MS_API bool ms_stash(ms_domain *domain);
MS_API void ms_unstash(ms_domain *domain);

/* ---- Requests for I/O ---- */

typedef enum {
    MS_FOR_WORK, /* Always completes, like a write. A stop and a shutdown wait for it. */
    /* May never complete, like a read. A stop aborts it and a shutdown ignores it, as they do a
     * wait for a message, unless the actor has a pending reply or waits in a handler with a
     * deadline. */
    MS_FOR_PEER
} ms_wait_kind;

/* Opens a request that is sent to no actor. The code that receives `*to` completes it with
 * ms_reply_later, and `to->token` is the request, as from ms_request. Code that will reply from
 * outside the system calls ms_loop_expect with 1 first, and with -1 after it has replied. */
MS_API int ms_request_open(ms_domain *domain, ms_wait_kind kind, ms_reply_to *to);
/* Opens a request that is answered once `to` has finished the messages that it was sent before, or
 * is dead or unreachable. */
MS_API int ms_request_barrier(ms_domain *domain, ms_id to, ms_token *request);
/* Registers `release`, which runs with no lock held after the cleanup of the current actor, when
 * that restarts or stops. ms_cancel on `*handler` unregisters it. It does not run for an actor that
 * is still alive when its system is destroyed: use ms_loop_on_close for that. */
MS_API int ms_add_cleanup_handler(ms_domain *domain,
                                  void (*release)(ms_domain *domain, void *context), void *context,
                                  ms_token *handler);

/* ---- Lifecycle, watchers and timers ---- */

MS_API ms_id ms_self(const ms_domain *domain);
MS_API ms_id ms_own_parent(const ms_domain *domain);
/* Stops the current actor after this handler. `reason` is one value, or NULL for "normal". */
MS_API void ms_exit(ms_domain *domain, ms_msg *reason);
/* Stops `id` after the messages sent earlier, or kills it after `timeout`. 0 uses its
 * `stop_timeout`. */
MS_API void ms_stop(ms_domain *domain, ms_id id, int64_t timeout);
/* Stops the pool worker `id` once it is quiescent. Its parent routes again the messages that it has
 * stashed, or still has queued after `timeout` (0 is 30 s). For a remote `id` this is ms_stop. */
MS_API void ms_drain(ms_domain *domain, ms_id id, int64_t timeout);
MS_API void ms_kill(ms_domain *domain, ms_id id);

typedef enum {
    MS_CHILD_SUSPEND, /* End this run of the behaviour, but keep the ref and the mailbox. */
    MS_CHILD_RESTART, /* Restart a suspended child. */
    MS_CHILD_STOP     /* Stop a suspended child, with its failure as the reason. */
} ms_child_command;
MS_API void ms_send_child_command(ms_domain *domain, ms_id child, ms_child_command command);

/* Delivers one "terminated", ref, reason. */
MS_API int ms_watch(ms_domain *domain, ms_id id);
MS_API void ms_unwatch(ms_domain *domain, ms_id id);

/* Sends `msg` to the current actor after `delay`, and then every `period` unless that is 0. */
MS_API int ms_timer_start(ms_domain *domain, int64_t delay, int64_t period, ms_msg *msg,
                          ms_token *timer);
/* Cancels a timer, request, cleanup handler or deferred reply. Returns true if it was active. */
MS_API bool ms_cancel(ms_domain *domain, ms_token token);
/* Delivers "idle" after each `period` without a message. 0 turns it off. */
MS_API int ms_idle(ms_domain *domain, int64_t period);

#ifdef __cplusplus
}
#endif
#endif
