/* Creating, configuring and shutting down a system; its clocks and its node. moonstage.h states the
 * conventions. */
#ifndef MOONSTAGE_SYSTEM_H
#define MOONSTAGE_SYSTEM_H

#include "status.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { MS_LOG_DEBUG, MS_LOG_INFO, MS_LOG_WARN, MS_LOG_ERROR, MS_LOG_OFF } ms_log_level;

#define MS_MAX_DISPATCHERS 16
#define MS_MAX_THREADS 1024

/* A named group of threads. */
typedef struct {
    char name[32];
    unsigned threads;
} ms_dispatcher;

typedef struct {
    unsigned threads; /* The size of the default dispatcher. 0 is one for each core. */
    unsigned
        max_threads; /* The size to which a dispatcher may grow while its threads are blocked. */
    ms_dispatcher dispatchers[MS_MAX_DISPATCHERS];
    unsigned dispatcher_count;
    bool one_domain; /* Use one domain for each dispatcher and engine, not several for each thread.
                      */
    uint64_t max_actors;
    uint64_t max_mailbox_bytes; /* Also limits the size of one message. */
    uint64_t max_node_bytes;    /* For all messages. 0 is a quarter of the memory, up to 2 GB. */
    uint64_t
        max_vm_bytes; /* The heap limit for an engine in one domain. 0 is half of the memory. */
    uint64_t max_heap_bytes; /* The limit for all domains. 0 is three quarters of the memory. */
    int64_t stop_timeout;    /* Limits a graceful stop, and then again the cleanup. */
    ms_log_level log_level;
    /* Receives one complete record at a time, and must not call the system. NULL writes to stderr.
     */
    void (*log_sink)(void *context, const char *text, size_t size);
    void *log_context;
    /* The source of time, randomness and scheduling. NULL uses the operating system. */
    ms_sim *simulator;
    uint64_t incarnation; /* Distinguishes systems that a simulator creates from equal seeds. */
} ms_config;

/* Return the bytes of memory and the CPUs that the machine and the process's cgroups allow. */
MS_API uint64_t ms_get_memory_limit(void);
MS_API unsigned ms_get_cpu_count(void);

MS_API ms_config ms_config_default(void);
/* After MS_ELIMIT, errno has the cause. */
MS_API int ms_system_create(const ms_config *config, ms_system **system);

/* Replaces the configuration, except for `simulator`. Call it from the thread that created the
 * system, before the first spawn or attach; later it returns MS_EEXIST. */
MS_API int ms_system_configure(ms_system *system, const ms_config *config);

/* The domain of `/user`, which belongs to the thread that created the system. */
MS_API ms_domain *ms_system_main(ms_system *system);
/* Creates an actor under `/system` for the calling thread. Returns NULL at the domain limit. */
MS_API ms_domain *ms_attach(ms_system *system);
/* Terminates that actor once its children have stopped. `domain` is invalid afterwards. */
MS_API void ms_detach(ms_domain *domain);

/* Waits for queued work, then stops every actor, children first. After `timeout` it logs the busy
 * actors, kills the remaining ones and returns MS_ETIMEOUT. `caller` is the calling thread's
 * attached domain, or NULL. An actor must not call it. Later calls return the first result. */
MS_API int ms_shutdown(ms_system *system, ms_domain *caller, int64_t timeout);
/* Any thread. Returns true once a shutdown has run the script's stop hooks. */
MS_API bool ms_is_shutting_down(const ms_system *system);
/* Sets a deadline for a current or later shutdown. */
MS_API void ms_shutdown_set_deadline(ms_system *system, int64_t timeout);
/* Makes sends and spawns from `/user` fail with MS_ECLOSED, so that they cannot prolong a shutdown.
 */
MS_API void ms_system_seal(ms_system *system);
/* Frees a system after ms_shutdown, from the thread that created it. If a thread is stuck in an
 * actor it returns false and frees nothing: everything that the engines use must then stay valid.
 */
MS_API bool ms_system_destroy(ms_system *system);

MS_API ms_system *ms_domain_system(const ms_domain *domain);
MS_API const ms_config *ms_system_config(const ms_system *system);
/* Returns the random number that identifies this system in refs. */
MS_API uint64_t ms_system_node(const ms_system *system);
/* An id that no actor has: messages sent to it are dead letters. */
#define MS_NO_ACTOR ((ms_id)1)
/* The node in a ref to a singleton or a sharded service. Such a ref is valid on every node. */
#define MS_SERVICE_NODE UINT64_C(1)
/* Converts a ref's node and id to an id of this system, which is dead if no such actor exists. The
 * next two functions convert it back. */
MS_API ms_id ms_resolve(ms_domain *domain, uint64_t node, ms_id id);
MS_API uint64_t ms_id_node(const ms_system *system, ms_id id);
MS_API ms_id ms_id_on_node(ms_id id);
MS_API int64_t ms_now(ms_system *system);
/* Microseconds since 1970. A simulation starts at the first instant of 2030. */
MS_API int64_t ms_wall_clock(ms_system *system);
/* Returns the time `timeout` from now: never early, and up to 2% late if a cheaper clock suffices.
 */
MS_API int64_t ms_deadline(ms_domain *domain, int64_t timeout);
MS_API uint64_t ms_random(ms_domain *domain);

#ifdef __cplusplus
}
#endif
#endif
