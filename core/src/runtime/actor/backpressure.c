/* Backpressure: suspends the senders to a large mailbox.
 *
 * A suspended sender resumes when the receiver reaches a progress marker queued after its message,
 * which suits a fast receiver. It also resumes when the mailbox is smaller than it was at the send,
 * which limits any number of senders to the rate of a slow receiver. */
#include "runtime/actor/backpressure.h"
#include "runtime/actor/send.h"
#include "runtime/actor/wait.h"
#include "runtime/observe/log.h"

constexpr int64_t MAX_WAIT = MS_SECOND;
constexpr int64_t MAX_POLL_INTERVAL = 16 * MS_MILLISECOND;
/* An *episode* is a series of waits for one receiver, with no gap longer than MAX_EPISODE_GAP.
 * Backpressure is logged when one wait lasts LOGGED_WAIT, or an episode lasts LOGGED_EPISODE. */
constexpr int64_t LOGGED_WAIT = 900 * MS_MILLISECOND;
constexpr int64_t LOGGED_EPISODE = 10 * MS_SECOND;
constexpr int64_t MAX_EPISODE_GAP = 250 * MS_MILLISECOND;
enum { MAX_CYCLE_LENGTH = 64 };

/* Returns the queued bytes, without the saved and stashed ones, which do not depend on the
 * receiver's speed. */
static uint64_t get_unseen_bytes(const ms__actor *target) {
    uint64_t all = ms__size_get_bytes(ms__get_mailbox_size(target)),
             saved = ms__size_get_bytes(MS_LOAD_RELAXED(target->saved_size));
    return all > saved ? all - saved : 0;
}

static uint32_t get_progress(const ms__actor *target) {
    return MS_LOAD_RELAXED(target->handled_count) + MS_LOAD_RELAXED(target->forwarded_count);
}

static bool is_waiting_for(const ms_system *system, ms_id from, ms_id self) {
    for (int hops = 0; from && hops < MAX_CYCLE_LENGTH; hops++) {
        if (from == self) return true;
        const ms__actor *actor = ms__find_actor(system, from);
        from = actor ? atomic_load(&actor->waits_on) : 0;
    }
    return false;
}

int ms__handle_overflow(ms_domain *domain, ms_id to, uint32_t flow) {
    if (!domain->forces_delivery) return MS_EFULL;
    domain->overflow.target = domain->backpressure.target = to;
    domain->overflow.flow = domain->backpressure.flow = flow;
    domain->backpressure.must_wait = false;
    return MS_SLOW;
}

static bool exceeds_byte_limit(const ms_system *system, uint64_t mailbox_size) {
    return ms__size_get_bytes(mailbox_size) > system->config.max_mailbox_bytes &&
           ms__size_get_count(mailbox_size) > 1;
}

int ms__check_backpressure(ms_domain *domain, ms__actor *target, ms_id to) {
    if (!ms__has_id(target, to)) return MS_OK;
    uint64_t mailbox_size = ms__get_mailbox_size(target), bytes = ms__size_get_bytes(mailbox_size);
    bool congested = bytes > MS__BACKPRESSURE_THRESHOLD_BYTES;
    if (congested != !!(MS_LOAD_RELAXED(target->shared_flags) & MS__CONGESTED)) {
        atomic_fetch_xor(&target->shared_flags, MS__CONGESTED);
    }
    if (exceeds_byte_limit(domain->system, mailbox_size)) return ms__handle_overflow(domain, to, 0);
    if (get_unseen_bytes(target) <= MS__BACKPRESSURE_THRESHOLD_BYTES ||
        ms__size_get_count(mailbox_size) < 3 ||
        MS_LOAD_RELAXED(target->stalled_progress) == get_progress(target) + 1 ||
        is_waiting_for(domain->system, to, ms_self(domain))) {
        return MS_OK;
    }
    domain->backpressure.target = to;
    domain->backpressure.must_wait = false;
    return MS_SLOW;
}

int ms_wait_room(ms_domain *domain) {
    ms_system *system = domain->system;
    ms__actor *actor = ms__get_current_actor(domain),
              *target = ms__find_actor(system, domain->backpressure.target);
    ms__actor_resource *resource = target || ms__is_remote(domain->backpressure.target)
                                       ? ms__resource_new(domain, actor, MS__BACKPRESSURE_WAIT)
                                       : nullptr;
    if (!resource) return MS_OK;
    int64_t now = ms_now(system);
    resource->as.backpressure.since = now;
    if (target) {
        resource->as.backpressure.level_kb = (uint32_t)(get_unseen_bytes(target) / 1024);
        resource->as.backpressure.progress = get_progress(target);
    } else {
        resource->as.backpressure.flow = domain->backpressure.flow;
    }
    resource->must_wait = domain->backpressure.must_wait;
    actor->wait_resource = ms__get_token_index(resource->token);
    atomic_store(&actor->waits_on, domain->backpressure.target);
    ms__suspend(domain, actor, MS__WAIT_CAPACITY, now + MS_MILLISECOND);

    /* A router buffers its messages in its send policy, which a progress marker does not pass
     * through. */
    if (target && !system->routing.get_state(system, domain->backpressure.target).is_router)
        ms__send_signal(domain, domain->backpressure.target, MS__PROGRESS_MARKER, resource->token);
    return MS_PENDING;
}

/* `*progress` holds the last seen count in its low half, and the time of that in ms in its high
 * half. */
ms__congestion ms__get_congestion(ms_system *system, ms_id id, uint64_t *progress) {
    ms__actor *target = ms__find_actor(system, id);
    if (!target) return MS__UNCONGESTED;
    ms__send_policy_state policy = system->routing.get_state(system, id);
    if (exceeds_byte_limit(system, ms__get_mailbox_size(target)) ||
        MS_LOAD_RELAXED(system->free_list.exceeds_limit) || policy.rejects_sends) {
        return MS__RECEIVER_FULL;
    }
    if (get_unseen_bytes(target) <= MS__BACKPRESSURE_THRESHOLD_BYTES / 2 &&
        !policy.exceeds_capacity)
        return MS__UNCONGESTED;
    uint32_t now = (uint32_t)(ms_now(system) / MS_MILLISECOND), count = get_progress(target);
    if (!*progress || (uint32_t)*progress != count) *progress = (uint64_t)now << 32 | count;
    if (now - (uint32_t)(*progress >> 32) < MAX_WAIT / MS_MILLISECOND) return MS__RECEIVER_SLOW;
    MS_STORE_RELAXED(target->stalled_progress, count + 1);
    return MS__UNCONGESTED;
}

/* Returns the domain's record for `receiver`. A new record replaces the least recently used. */
static ms__backpressure_episode *get_episode(ms_domain *domain, ms_id receiver, int64_t since) {
    ms__backpressure_episode *episode = domain->episodes;
    for (size_t i = 1; i < MS__MAX_EPISODES && episode->receiver != receiver; i++) {
        ms__backpressure_episode *other = &domain->episodes[i];
        if (other->receiver == receiver || other->updated_at < episode->updated_at) episode = other;
    }
    if (episode->receiver != receiver || since - episode->updated_at > MAX_EPISODE_GAP)
        *episode = (ms__backpressure_episode){.receiver = receiver, .started_at = since};
    return episode;
}

static void log_long_wait(ms_domain *domain, const ms__actor_resource *resource, ms_id to,
                          int64_t now) {
    int64_t since = resource->as.backpressure.since;
    /* With MS_WAIT, a long wait is the policy that the receiver chose. */
    bool is_long_wait = now - since >= LOGGED_WAIT && !resource->must_wait;
    ms__backpressure_episode *episode = get_episode(domain, to, since);
    episode->updated_at = now;
    if (episode->is_logged || (!is_long_wait && now - episode->started_at < LOGGED_EPISODE)) return;
    episode->is_logged = true;
    ms_id cause = ms__is_remote(to) ? domain->system->remote.get_congestion_cause(
                                          domain->system, to, resource->as.backpressure.flow)
                                    : to;
    char path[MS__PATH_BYTES];
    ms_path(domain->system, cause ? cause : to, path, sizeof path);
    ms__logf(domain, is_long_wait ? MS_LOG_WARN : MS_LOG_INFO, ms__get_actor_id(resource->owner),
             "backpressure from the %s %s has slowed its senders for %.0f s",
             cause ? "mailbox of" : "link to", path,
             (double)(now - episode->started_at) / MS_SECOND);
}

void ms__poll_backpressure_wait(ms_domain *domain, ms__actor_resource *resource) {
    ms_system *system = domain->system;
    ms__actor *actor = resource->owner;
    ms_id id = MS_LOAD_RELAXED(actor->waits_on);
    ms__actor *target = ms__find_actor(system, id);
    int64_t now = ms_now(system), waited = now - resource->as.backpressure.since;
    bool is_finished = !target || is_waiting_for(system, id, ms__get_actor_id(actor));
    if (!is_finished || ms__is_remote(id)) log_long_wait(domain, resource, id, now);
    if (ms__is_remote(id)) {
        is_finished =
            !system->remote.is_congested(system, id, resource->as.backpressure.flow, waited);
    } else if (!is_finished && resource->must_wait) {
        is_finished = !system->routing.get_state(system, id).exceeds_capacity;
    } else if (!is_finished) {
        is_finished = get_unseen_bytes(target) / 1024 < resource->as.backpressure.level_kb ||
                      waited >= MAX_WAIT;
        if (waited >= MAX_WAIT && get_progress(target) == resource->as.backpressure.progress) {
            MS_STORE_RELAXED(target->stalled_progress, resource->as.backpressure.progress + 1);
        }
    }
    if (is_finished) {
        ms__wake(domain, actor);
    } else {
        ms__resource_arm(domain, resource, now + ms__min(waited, MAX_POLL_INTERVAL));
    }
}
