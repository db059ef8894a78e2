/* Decides which side of a network partition survives. These functions have no side effects. */
#include "cluster/membership/split_brain_resolver.h"
#include "cluster/membership/view.h"

enum { BITSET_WORDS = (MS_MAX_MEMBERS + 63) / 64 };
typedef uint64_t member_bitset[BITSET_WORDS];

/* Admitted and leaving members count against a side that they are not on, but do not vote for their
 * own, because another node may see them in the next status. The side with the oldest member wins a
 * tie. */
bool ms__holds_majority(const ms__view *view, const ms__side side) {
    size_t votes = 0, opposed = 0;
    bool has_oldest = false;
    for (size_t i = 0; i < view->count; i++) {
        ms__member_status status = view->members[i]->status;
        if (side[i] && status == MS__UP) {
            has_oldest |= !opposed;
            votes++;
        }
        opposed += !side[i] && status >= MS__ADMITTED;
    }
    return !opposed || votes > opposed || (votes == opposed && has_oldest);
}

static int64_t get_grant_end(const ms__member *member, const ms__member *self) {
    return member == self ? MS_FOREVER : member->is_quarantined ? 0 : member->received_grant_end;
}

int64_t ms__get_lease_end(const ms__view *view, const ms__member *self) {
    /* A later time can only shrink the side, so each result narrows the range of times to test. */
    int64_t latest_with_majority = 0, earliest_without_majority = -1;
    for (size_t i = 0; i < view->count; i++) {
        int64_t time = get_grant_end(view->members[i], self);
        if (time <= latest_with_majority ||
            (earliest_without_majority >= 0 && time >= earliest_without_majority))
            continue;
        ms__side side;
        for (size_t j = 0; j < view->count; j++)
            side[j] = get_grant_end(view->members[j], self) >= time;
        *(ms__holds_majority(view, side) ? &latest_with_majority : &earliest_without_majority) =
            time;
    }
    return latest_with_majority;
}

static bool cannot_reach(const ms__member *from, const ms__member *to, const ms__member *self,
                         int64_t min_report_time) {
    if (from != self && ms__is_unreachable(from)) return false;
    /* A stale report is no evidence that a suspected member is reachable. */
    if (from == self || from->report.received_at < min_report_time) return ms__is_unreachable(to);
    return ms__uid_list_contains(&from->report.suspects, to->uid);
}

/* Starts from the member at index `first`, and adds each other member, oldest first, that has no
 * conflict with those already added. Returns the number of members that are up or leaving. */
static size_t build_side(const ms__view *view, member_bitset *conflicts, size_t first,
                         ms__side side) {
    member_bitset excluded = {};
    size_t size = 0;
    memset(side, 0, view->count);
    for (size_t step = 0; step <= view->count; step++) {
        size_t i = step ? step - 1 : first;
        if (side[i] || view->members[i]->is_quarantined || excluded[i / 64] >> i % 64 & 1) continue;
        side[i] = true;
        size += view->members[i]->status >= MS__UP;
        for (size_t word = 0; word < BITSET_WORDS; word++) excluded[word] |= conflicts[i][word];
    }
    return size;
}

bool ms__choose_side(const ms__view *view, const ms__member *self, int64_t min_report_time,
                     bool needs_majority, ms__side side) {
    member_bitset *conflicts = ms__calloc_or_abort(view->count * sizeof *conflicts);
    for (size_t i = 0; i < view->count; i++) {
        for (size_t j = 0; j < view->count; j++) {
            if (!cannot_reach(view->members[i], view->members[j], self, min_report_time)) continue;
            conflicts[i][j / 64] |= UINT64_C(1) << j % 64;
            conflicts[j][i / 64] |= UINT64_C(1) << i % 64;
        }
    }
    size_t max_size = 0;
    for (size_t first = 0; first < view->count; first++) {
        ms__side candidate;
        size_t size = build_side(view, conflicts, first, candidate);
        if (size <= max_size || (needs_majority && !ms__holds_majority(view, candidate))) continue;
        max_size = size;
        memcpy(side, candidate, view->count);
    }
    free(conflicts);
    return max_size != 0;
}
