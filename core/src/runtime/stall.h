/* Stalls: handlers that occupy their domain and cannot be preempted.
 *
 * The watchdog charges each stall to the actor's behaviour. A behaviour that stalls too much is
 * *contained*: placement puts its later instances in domains that other behaviours do not use. */
#ifndef MS_RUNTIME_STALL_H
#define MS_RUNTIME_STALL_H

#include "base/base.h"
#include "moonstage/engine.h"

enum { MS__STALL_REASON_SIZE = 200, MS__STALL_ACCOUNT_COUNT = 64 };

/* Why the engine could not preempt the current handler. The domain's thread writes it and the
 * watchdog reads it, both relaxed: a torn text only garbles one log record. */
typedef struct {
    _Atomic uint64_t
        end_turn; /* The reason is valid while the domain's `turn_count` is less than this. */
    _Atomic char text[MS__STALL_REASON_SIZE];
} ms__stall_reason;

typedef struct {
    _Atomic bool any_contained;
    _Atomic uint64_t contained[(UINT16_MAX + 1) / 64]; /* One bit for each behaviour key. */
    /* Leaky buckets of stall time, indexed by the low bits of the key. Only the watchdog uses them.
     */
    struct {
        uint16_t behaviour_key;
        int64_t stall_time, update_time;
    } accounts[MS__STALL_ACCOUNT_COUNT];
} ms__stalls;

/* Whether the engine has reported that the current handler cannot be preempted. Any thread. */
bool ms__stall_has_reason(const ms_domain *domain);
/* Copies that reason into `text`, or "" if there is none. Any thread. */
void ms__stall_copy_reason(const ms_domain *domain, char text[static MS__STALL_REASON_SIZE]);

/* Adds `duration` to the stall time of a behaviour. Returns true if that exceeds its allowance.
 * Only the watchdog calls this. */
bool ms__stall_charge(ms__stalls *stalls, uint16_t behaviour_key, int64_t duration, int64_t now);
/* Returns false if the behaviour was already contained. `behaviour_key` is not 0. */
bool ms__stall_contain(ms__stalls *stalls, uint16_t behaviour_key);
/* Whether the behaviour in the start message `start` is contained. Any thread. */
bool ms__stall_is_contained(const ms__stalls *stalls, const ms_engine *engine, const ms_msg *start);

#endif
