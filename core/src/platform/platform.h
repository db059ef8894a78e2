/* The interface between the runtime and a backend: clocks, random seeds, threads and the network.
 * backend/uv implements it on the operating system, and backend/sim in a simulation. */
#ifndef MS_PLATFORM_PLATFORM_H
#define MS_PLATFORM_PLATFORM_H

#include "base/text.h"

struct ms__cluster;
struct ms__network_setup;
struct ms__file_request;

typedef struct ms__platform {
    int64_t (*now)(struct ms__platform *);
    /* A cheaper clock: never earlier than `now`, and at most 30 ms later. */
    int64_t (*now_or_later)(struct ms__platform *);
    int64_t (*wall_clock)(struct ms__platform *);
    uint64_t (*seed)(struct ms__platform *);
    /* Schedules a call of ms__domain_run for `domain`, or unblocks its thread if it is attached. */
    void (*schedule)(struct ms__platform *, ms_domain *from, ms_domain *domain);
    /* Schedules a call of ms__run_expired_timers no later than `time`. */
    void (*set_timer)(struct ms__platform *, int64_t time);
    /* Blocks until the time `until`, or until the attached `domain`, which may be nullptr, is
     * scheduled. */
    void (*block)(struct ms__platform *, ms_domain *domain, int64_t until);
    /* Applies the system's configuration. No domain has been scheduled yet. */
    int (*configure)(struct ms__platform *);
    /* Starts the I/O loop, and sets `*handle` to its uv_loop_t if it has one. */
    int (*start_loop)(struct ms__platform *, void **handle);
    /* Schedules a loop iteration, followed by ms__loop_run_pending, within a millisecond. */
    void (*wake_loop)(struct ms__platform *);
    /* Under the loop's lock, after `prepare_network`. nullptr on failure. */
    struct ms__network *(*open_network)(struct ms__platform *, struct ms__cluster *,
                                        const struct ms__network_setup *setup,
                                        ms__text *error_text);
    /* Stops running domains. Returns false if a thread is stuck in a handler. */
    bool (*stop)(struct ms__platform *);
    void (*destroy)(struct ms__platform *);
    bool is_virtual;
    _Atomic unsigned thread_count;
    /* The clock of leases and of the cluster. Unlike `now`, it runs while the host is suspended. */
    int64_t (*lease_time)(struct ms__platform *);
    /* A cheaper upper bound of `lease_time`. */
    int64_t (*lease_time_or_later)(struct ms__platform *);
    /* See state_file.h. */
    void (*submit_file_request)(ms_system *, struct ms__file_request *);
    /* Optional. Does the part of opening a network that may block, without the loop's lock. */
    bool (*prepare_network)(struct ms__network_setup *setup, ms__text *error_text);
    /* TCP for actors in a simulation; nullptr on a real platform. See io/io.h. */
    const struct ms__simulated_tcp *simulated_tcp;
} ms__platform;

#endif
