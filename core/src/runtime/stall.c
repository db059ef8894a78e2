/* Records why a handler cannot be preempted, and accounts stall time to behaviours. */
#include "runtime/stall.h"
#include "runtime/system.h"

/* A behaviour may stall for a tenth of the time, plus STALL_ALLOWANCE. */
constexpr int64_t STALL_ALLOWANCE = MS_SECOND;
enum { LEAK_DIVISOR = 10 };

void ms_set_stall_reason(ms_domain *domain, const char *reason) {
    ms__stall_reason *stored = &domain->stall_reason;
    for (size_t i = 0; reason && i < MS__STALL_REASON_SIZE - 1; i++) {
        MS_STORE_RELAXED(stored->text[i], reason[i]);
        if (!reason[i]) break;
    }
    MS_STORE_RELAXED(stored->end_turn, reason ? MS_LOAD_RELAXED(domain->turn_count) + 1 : 0);
}

bool ms__stall_has_reason(const ms_domain *domain) {
    return MS_LOAD_RELAXED(domain->turn_count) < MS_LOAD_RELAXED(domain->stall_reason.end_turn);
}

void ms__stall_copy_reason(const ms_domain *domain, char text[static MS__STALL_REASON_SIZE]) {
    for (size_t i = 0; i < MS__STALL_REASON_SIZE; i++)
        text[i] = MS_LOAD_RELAXED(domain->stall_reason.text[i]);
    if (!ms__stall_has_reason(domain)) text[0] = '\0';
}

bool ms__stall_charge(ms__stalls *stalls, uint16_t behaviour_key, int64_t duration, int64_t now) {
    auto account = &stalls->accounts[behaviour_key % MS__STALL_ACCOUNT_COUNT];
    int64_t remainder = account->stall_time - (now - account->update_time) / LEAK_DIVISOR;
    if (remainder < 0 || account->behaviour_key != behaviour_key) remainder = 0;
    account->behaviour_key = behaviour_key;
    account->stall_time = remainder + duration;
    account->update_time = now;
    return account->stall_time > STALL_ALLOWANCE;
}

bool ms__stall_contain(ms__stalls *stalls, uint16_t behaviour_key) {
    MS_ASSERT(behaviour_key);
    uint64_t bit = UINT64_C(1) << behaviour_key % 64;
    bool was_contained = atomic_fetch_or(&stalls->contained[behaviour_key / 64], bit) & bit;
    atomic_store(&stalls->any_contained, true);
    return !was_contained;
}

bool ms__stall_is_contained(const ms__stalls *stalls, const ms_engine *engine,
                            const ms_msg *start) {
    if (MS_LIKELY(!MS_LOAD_RELAXED(stalls->any_contained)) || !engine->get_behaviour_key)
        return false;
    uint16_t key = engine->get_behaviour_key(start);
    return MS_LOAD_RELAXED(stalls->contained[key / 64]) >> key % 64 & 1;
}
