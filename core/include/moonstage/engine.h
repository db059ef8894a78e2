/* The interface for language bindings. Applications do not need it, and moonstage.h omits it. */
#ifndef MOONSTAGE_ENGINE_H
#define MOONSTAGE_ENGINE_H

#include "../moonstage.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    /* Creates the state of one domain, on the thread that first runs it. Returns NULL on failure.
     */
    void *(*open)(void *context, ms_domain *domain);
    /* Handles events until ms_next returns MS_EVENT_NONE. */
    void (*run)(void *state);
    void (*close)(void *state);
    /* Optional. Called from a signal handler, on a thread whose current handler has exceeded its
     * time slice. It must be async-signal-safe, and should make that handler call ms_checkpoint. */
    void (*interrupt)(void *context);
    void *context;
    /* Optional. Returns the `behaviour_key` that an actor with this start message will have. Any
     * thread may call it. */
    uint16_t (*get_behaviour_key)(const ms_msg *start);
    /* Optional. Releases unused memory, between two calls of `run`. If `is_urgent`, it does so in
     * one call. Otherwise it may return true, to be called again after the next `run`. */
    bool (*maintain)(void *state, bool is_urgent);
} ms_engine;

typedef enum {
    MS_EVENT_NONE,
    MS_EVENT_MESSAGE, /* Handle ms_get_event_msg. */
    MS_EVENT_RESUME,  /* The actor's wait is over. */
    MS_EVENT_START,   /* Run the behaviour. ms_get_event_msg is NULL at a restart. */
    MS_EVENT_ABORT,   /* Discard the suspended computation. */
    MS_EVENT_FAILURE, /* A child escalated ms_get_event_msg: call ms_fail. */
    MS_EVENT_CLEANUP, /* Run the cleanup, for the reason in ms_get_event_msg. It may wait. */
    MS_EVENT_RELEASE  /* The actor has terminated: free its engine data. */
} ms_event;

/* An engine's data for each actor. The pointers start as NULL, and `flag` as false. `index` starts
 * at 1, is unique among the domain's live actors, and is reused. */
typedef struct {
    void *kept, *waiting;
    uint32_t index;
    bool flag;
    /* A hash that instances of one behaviour share, or 0. If they stall their domains, later
     * instances get separate domains. The watchdog reads it, so write it with a relaxed atomic
     * store. */
    uint16_t behaviour_key;
} ms_actor_data;

/* `engine` must outlive the system. Results as for ms_spawn_native. */
MS_API int ms_spawn(ms_domain *domain, const ms_engine *engine, ms_msg *start,
                    const ms_spawn_options *options, ms_id *child);
/* Ends the current actor's turn, unless it is waiting, and picks the next event. */
MS_API ms_event ms_next(ms_domain *domain);
/* Valid until the turn ends or waits. */
MS_API const ms_msg *ms_get_event_msg(const ms_domain *domain);
MS_API ms_actor_data *ms_get_actor_data(const ms_domain *domain);
/* Declares that the behaviour has handlers. Otherwise the actor stops when its start returns. */
MS_API void ms_become_reactive(ms_domain *domain);
MS_API bool ms_is_reactive(const ms_domain *domain);
/* Asks for one MS_EVENT_CLEANUP when this run of the behaviour ends. */
MS_API void ms_request_cleanup(ms_domain *domain);
/* Whether the current computation is being aborted, in which case its error is not a failure. */
MS_API bool ms_is_aborting(const ms_domain *domain);

/* Returns the decision of `strategy`, or of the default if it is NULL, for a failure of the current
 * actor. */
MS_API ms_decision ms_decide(ms_domain *domain, const ms_strategy *strategy);
/* Reports a failure, fails the asks in progress with `error`, and carries out the decision. */
MS_API void ms_fail(ms_domain *domain, ms_msg *error, ms_decision decision);

typedef enum { MS_PREEMPT_CONTINUE, MS_PREEMPT_YIELD, MS_PREEMPT_ABORT } ms_preempt_action;
/* Call from a long-running handler. On MS_PREEMPT_YIELD, call ms_wait_turn if that is safe. On
 * MS_PREEMPT_ABORT the actor was killed: call ms_wait_turn regardless, or unwind the handler. */
MS_API ms_preempt_action ms_checkpoint(ms_domain *domain);
/* After ms_checkpoint: records why the handler cannot be preempted, for the log, as a phrase such
 * as "in a callback". NULL means that it can be. The reason lasts until the actor's turn ends. */
MS_API void ms_set_stall_reason(ms_domain *domain, const char *reason);
/* Schedules the engine's `maintain` within `delay`. An earlier call of it cancels the request. This
 * does not keep the process alive, and does nothing in a simulation. */
MS_API void ms_schedule_maintenance(ms_domain *domain, int64_t delay);
/* Schedules an urgent `maintain` in every other domain that has reported memory. */
MS_API void ms_request_reclaim(ms_domain *requester);
/* Whether such a call has yet to finish, in a domain that is not stuck in a handler. */
MS_API bool ms_is_reclaim_pending(const ms_domain *requester);
/* Returns the total number of turns of the domain's actors. */
MS_API uint64_t ms_get_turn_count(const ms_domain *domain);
/* Records the engine's heap size, for ms_domain_inspect. */
MS_API void ms_report_memory(ms_domain *domain, uint64_t bytes);

/* ---- Waits and selective receive ---- */

/* Yields to the other runnable actors. */
MS_API int ms_wait_turn(ms_domain *domain);
/* Sets the predicate that tells whether the current actor can wait. If it cannot, a full MS_WAIT
 * mailbox rejects its sends. */
MS_API void ms_set_wait_check(ms_domain *domain, bool (*can_wait)(void *context), void *context);

/* Selective receive. A scan first offers the saved messages, which earlier scans skipped, if it
 * names their tag or calls ms_scan_all. It then offers each new message, and ends with ms_scan_take
 * or a wait. */
MS_API void ms_scan_begin(ms_domain *domain);
MS_API bool ms_scan_has_saved_messages(const ms_domain *domain);
MS_API void ms_scan_tag(ms_domain *domain, const char *tag, size_t size);
MS_API void ms_scan_all(ms_domain *domain);
MS_API const ms_msg *ms_scan_next(ms_domain *domain);
/* Makes the offered message the current one: until ms_scan_finish if `for_handler`, and
 * otherwise until the next scan. */
MS_API void ms_scan_take(ms_domain *domain, bool for_handler);
MS_API void ms_scan_finish(ms_domain *domain);
/* Whether an actor that receives in a loop should call ms_wait_turn first. */
MS_API bool ms_turn_is_over(ms_domain *domain);

/* ---- Support for a binding's standard library ---- */

/* Makes `actor`, which was spawned with `system`, act as `/user` in a system without a script. */
MS_API void ms_system_set_user(ms_system *system, ms_id actor);
/* Declares that a deferred ask will get no reply. Its record is freed after 60 s, when the caller
 * has probably timed out. */
MS_API void ms_deferred_reply_abandon(ms_domain *domain, ms_token deferred_reply);
/* Returns the timeout error of ms_request_end, without ending the request. */
MS_API ms_msg *ms_request_get_timeout_error(ms_domain *domain, ms_token request, int64_t waited);
/* Like ms_exit with the reason "shutdown", but aborts the current computation at its next wait. */
MS_API void ms_exit_now(ms_domain *domain);
/* Starts MS_ROUTE_ENTITY. Each entity receives the values of `start` and then its id, in the engine
 * of the current actor, and is passivated after `idle_timeout` without a message unless that is 0.
 * Not for actors written in C. */
MS_API int ms_router_start_entities(ms_domain *domain, ms_msg *start,
                                    const ms_spawn_options *options, int64_t idle_timeout);
/* Stops the current entity without losing messages. Returns false if the actor is not an entity. */
MS_API bool ms_passivate(ms_domain *domain);
/* Makes the current actor the coordinator of the cluster-wide topics, and starts its child
 * `*relay`, which forwards other nodes' messages to the local subscribers. The coordinator receives
 * "interest", topic, boolean when a topic gains its first local subscriber or loses its last. */
MS_API int ms_topics_set_coordinator(ms_domain *domain, ms_id *relay);
/* Enables or disables the forwarding of `topic` to another node's relay. */
MS_API int ms_topic_route(ms_domain *domain, const char *topic, size_t size, ms_id relay,
                          bool enabled);
/* The coordinator sets this flag once it knows the routes, and publishers read it. */
MS_API void ms_topics_set_routed(ms_system *system);
MS_API bool ms_topics_are_routed(ms_system *system);

#ifdef __cplusplus
}
#endif
#endif
