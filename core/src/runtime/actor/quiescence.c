/* An actor's own work is read exactly, from its mailbox and its resources. Its descendants may run
 * in other domains, so their work is read from the atomic fields of their records.
 *
 * A descendant on another node is sent a probe with a nonce, and counts as busy until it has
 * returned that nonce. The nonce changes whenever the local subtree or a remote child has worked.
 * The proxy record of the child stores the nonce in `reported_nonce`. */
#include "runtime/actor/quiescence.h"

#include "runtime/actor/id_list.h"
#include "runtime/actor/mailbox.h"
#include "runtime/actor/send.h"

/* The `work_report` of a work probe or its report: a nonce, and these flags above it. */
constexpr uint64_t REPORT_BIT = UINT64_C(1) << 32;
constexpr uint64_t BUSY_BIT = REPORT_BIT << 1;
constexpr uint64_t TIMER_BIT = REPORT_BIT << 2;

static bool is_descendant_busy(const ms__actor *actor, bool counts_timers) {
    /* Acquire keeps the later reads of mailbox sizes from preceding this one. */
    ms__state state = atomic_load_explicit(&actor->state, memory_order_acquire);
    if (state == MS__REMOTE_CHILD_PROXY || state == MS__DEAD) return false;
    bool is_waiting = state == MS__IDLE || state == MS__WAIT_MESSAGE || state == MS__WAIT_PEER ||
                      state == MS__WAIT_PARENT || state == MS__BACKOFF;
    return !is_waiting || MS_LOAD_RELAXED(actor->is_start_queued) ||
           (state != MS__WAIT_PEER && ms__has_unseen_messages(actor)) ||
           MS_LOAD_RELAXED(actor->pending_reply_count) ||
           (counts_timers && MS_LOAD_RELAXED(actor->one_shot_timer_count));
}

/* Returns a busy descendant, or 0. `*checksum` changes when one starts, ends or takes a message.
 * Adds the proxies of remote descendants to `proxies`. */
static ms_id scan_descendants(ms_system *system, ms_id root, bool counts_timers, uint64_t *checksum,
                              ms__id_list *proxies) {
    ms__id_list pending = {};
    ms_id busy = 0;
    ms__id_list_add_children(&pending, system, root);
    while (pending.count && !busy) {
        ms_id id = pending.ids[--pending.count];
        const ms__actor *actor = ms__find_actor(system, id);
        *checksum += id;
        if (!actor) continue;
        *checksum += MS_LOAD_RELAXED(actor->handled_count) + 1;
        if (is_descendant_busy(actor, counts_timers)) busy = id;
        if (ms__get_state(actor) == MS__REMOTE_CHILD_PROXY) ms__id_list_add(proxies, id);
        if (MS_LOAD_RELAXED(actor->child_count)) ms__id_list_add_children(&pending, system, id);
    }
    free(pending.ids);
    return busy;
}

static void send_work_probe(ms_domain *domain, ms_id from, ms_id to, uint64_t work_report) {
    ms_msg *probe = ms__msg_new_or_abort(&domain->pool, 0);
    probe->kind = MS__WAIT_PROBE;
    probe->subtype = MS__IS_WORK_PROBE;
    probe->from = from;
    probe->work_report = work_report;
    ms__deliver(domain, to, probe);
}

/* Returns a proxy whose child has not reported that it is quiescent, or 0, and probes all such. */
static ms_id find_busy_remote_child(ms_domain *domain, const ms__id_list *proxies, uint32_t nonce,
                                    bool counts_timers) {
    ms_id busy = 0;
    for (size_t i = 0; i < proxies->count; i++) {
        const ms__actor *proxy = ms__find_actor(domain->system, proxies->ids[i]);
        if (!proxy || (atomic_load(&proxy->reported_nonce) == nonce &&
                       !(counts_timers && MS_LOAD_RELAXED(proxy->remote_child_has_timer))))
            continue;
        busy = proxies->ids[i];
        ms_id child = ms__get_child_id(proxy);
        if (ms__is_remote(child) && domain->system->remote.is_reachable(domain->system, child))
            send_work_probe(domain, busy, child, nonce);
    }
    return busy;
}

/* One scan can miss work that passes from one descendant to another, so there are two. Returns
 * `root` if their checksums differ. `outer_nonce` is that of the probe being answered, or 0. */
static ms_id search_descendants(ms_domain *domain, const ms__actor *root, bool counts_timers,
                                uint32_t outer_nonce) {
    if (!MS_LOAD_RELAXED(root->child_count)) return 0;
    ms_id root_id = ms__get_actor_id(root), busy = 0;
    uint64_t checksums[2] = {};
    ms__id_list proxies = {};
    for (int i = 0; i < 2 && !busy; i++) {
        proxies.count = 0;
        busy = scan_descendants(domain->system, root_id, counts_timers, &checksums[i], &proxies);
    }
    if (!busy && checksums[0] != checksums[1]) busy = root_id;
    if (!busy && proxies.count) {
        /* With the drain level, a drain does not rely on the reports of an earlier idle check. */
        uint64_t inputs[] = {checksums[0], MS_LOAD_RELAXED(root->handled_count),
                             MS_LOAD_RELAXED(root->drain_level), outer_nonce};
        uint32_t nonce = (uint32_t)ms__hash(inputs, sizeof inputs) | 1;
        busy = find_busy_remote_child(domain, &proxies, nonce, counts_timers);
    }
    free(proxies.ids);
    return busy;
}

static ms_id find_busy_descendant(ms_domain *domain, const ms__actor *root, bool counts_timers) {
    return search_descendants(domain, root, counts_timers, 0);
}

static void answer_work_probe(ms_domain *domain, const ms__actor *actor, ms_id proxy,
                              uint32_t nonce) {
    ms_id busy_id = search_descendants(domain, actor, false, nonce);
    const ms__actor *busy = ms__find_actor(domain->system, busy_id);
    /* A remote child has yet to report. BUSY_BIT would change the nonce that it is to return. */
    if (busy && ms__get_state(busy) == MS__REMOTE_CHILD_PROXY) return;
    uint64_t work_report = REPORT_BIT | nonce;
    if (busy_id || is_descendant_busy(actor, false)) {
        work_report |= BUSY_BIT;
    } else if (is_descendant_busy(actor, true) || search_descendants(domain, actor, true, nonce)) {
        work_report |= TIMER_BIT;
    }
    send_work_probe(domain, ms__get_actor_id(actor), proxy, work_report);
}

void ms__work_probe_handle(ms_domain *domain, ms__actor *actor, ms_msg *probe) {
    uint32_t nonce = (uint32_t)probe->work_report;
    bool is_proxy = actor && ms__get_state(actor) == MS__REMOTE_CHILD_PROXY;
    if (is_proxy && probe->work_report & BUSY_BIT) {
        MS_ADD_SINGLE_WRITER(actor->handled_count, 1);
    } else if (is_proxy && probe->work_report & REPORT_BIT) {
        MS_STORE_RELAXED(actor->remote_child_has_timer, probe->work_report & TIMER_BIT);
        atomic_store(&actor->reported_nonce, nonce);
    } else if (actor && !is_proxy && !(probe->work_report & REPORT_BIT)) {
        answer_work_probe(domain, actor, probe->from, nonce);
    }
    ms__msg_free(&domain->pool, probe);
}

static bool has_resource(const ms_domain *domain, const ms__actor *actor,
                         bool (*predicate)(const ms__actor_resource *)) {
    for (uint32_t index = actor->first_resource; index;
         index = ms__resource_get_by_index(domain, index)->next) {
        if (predicate(ms__resource_get_by_index(domain, index))) return true;
    }
    return false;
}

bool ms__is_pending_request(const ms__actor_resource *resource) {
    if (resource->kind == MS__PIPE) return ms__is_piped_work(resource);
    return (resource->kind == MS__REQUEST && !resource->msg && resource->as.request.target &&
            !resource->has_timed_out);
}

/* The resource is armed once its handle has been garbage-collected, and then cannot be answered. */
static bool is_deferred_reply(const ms__actor_resource *resource) {
    return resource->kind == MS__DEFERRED_REPLY && !resource->node.next;
}

bool ms__has_deferred_reply(const ms_domain *domain, const ms__actor *actor) {
    return MS_LOAD_RELAXED(actor->pending_reply_count) &&
           has_resource(domain, actor, is_deferred_reply);
}

/* Thread-style code has no handlers, so its work ends at a wait that may never end. */
static bool is_in_handler(const ms_domain *domain, const ms__actor *actor) {
    if (actor->flags & (MS__UNSTARTED | MS__TRANSITION_PENDING)) return true;
    bool is_reactive = actor->flags & MS__REACTIVE, has_received = actor->flags & MS__RECEIVED;
    switch (ms__get_state(actor)) {
    case MS__IDLE: return false;
    /* After the timeout of a receive, the code may continue to the messages that it skipped. */
    case MS__WAIT_MESSAGE:
        return is_reactive || (actor->flags & MS__HAS_SAVE_QUEUE && actor->wait_resource);
    case MS__WAIT_PEER:
        return has_received && ms__has_unseen_messages(actor) &&
               ms__resource_get_by_index(domain, actor->wait_resource)->node.next;
    case MS__WAIT_SLEEP: return is_reactive || has_received || ms__has_unseen_messages(actor);
    default: return true;
    }
}

static bool has_queued_messages(ms_domain *domain, ms__actor *actor) {
    ms__state state = ms__get_state(actor);
    if (state == MS__IDLE && ms__mailbox_has_messages(domain, actor)) return true;
    return state != MS__WAIT_PEER && ms__has_unseen_messages(actor);
}

ms__work ms__get_pending_work(ms_domain *domain, ms__actor *actor, ms_id *busy_descendant) {
    if (is_in_handler(domain, actor)) return MS__WORK_HANDLER;
    if (has_resource(domain, actor, ms__is_pending_request)) return MS__WORK_REQUEST;
    const ms__actor *cached = ms__find_actor(domain->system, *busy_descendant);
    if (cached && cached != actor && is_descendant_busy(cached, false)) return MS__WORK_DESCENDANT;
    *busy_descendant = find_busy_descendant(domain, actor, false);
    if (*busy_descendant) return MS__WORK_DESCENDANT;
    /* Last, because a descendant's final act may have been to send this actor a message. */
    if (has_queued_messages(domain, actor)) return MS__WORK_MESSAGE;
    return ms__has_deferred_reply(domain, actor) ? MS__WORK_DEFERRED_REPLY : MS__QUIESCENT;
}

bool ms__has_background_work(ms_domain *domain, ms__actor *actor) {
    return MS_LOAD_RELAXED(actor->one_shot_timer_count) ||
           has_resource(domain, actor, ms__is_pending_request) ||
           find_busy_descendant(domain, actor, true);
}

bool ms__is_idle(ms_domain *domain, ms__actor *actor) {
    return !MS_LOAD_RELAXED(actor->one_shot_timer_count) &&
           !(actor->extra && actor->extra->stash.head) &&
           !find_busy_descendant(domain, actor, true) &&
           ms__get_pending_work(domain, actor, &(ms_id){0}) == MS__QUIESCENT;
}
