/* Routing strategies. The sender selects the routee under the policy's lock, so messages do not
 * pass through the router's actor, and a change of routees takes effect between two messages. */
#include "routing/router.h"
#include "routing/bounded_mailbox.h"
#include "routing/entities.h"
#include "routing/entity_ask.h"
#include "routing/rebalance.h"
#include "routing/shard_table.h"
#include "runtime/actor/backpressure.h"
#include "runtime/actor/drain.h"
#include "runtime/actor/fanout.h"
#include "runtime/actor/send.h"
#include "runtime/domain.h"
#include "runtime/observe/event_stream.h"

/* A ref's node differs between systems, so the hash omits it. */
static uint64_t hash_next_value(ms_reader *values) {
    const uint8_t *start = values->at;
    int64_t integer;
    ms_id id;
    if (ms_read_integer(values, &integer)) return (uint64_t)integer;
    if (ms_read_ref(values, &id)) return id;
    if (ms_skip(values)) return ms__hash(start, (size_t)(values->at - start));
    values->at = values->end;
    return 0;
}

uint64_t ms__hash_key(ms_reader key) {
    uint64_t state = hash_next_value(&key);
    return ms__next_random(&state);
}

uint64_t ms_router_hash_routee(ms_reader values) {
    uint64_t pair[2] = {};
    while (values.at < values.end) {
        pair[1] = hash_next_value(&values);
        pair[0] = ms__hash(pair, sizeof pair);
    }
    return pair[0];
}

/* Rendezvous hashing: each routee's score for the key is independent of the other routees. */
size_t ms_router_select_hashed_index(ms_reader key, const uint64_t *routee_hashes, size_t count) {
    uint64_t salt = ms__hash_key(key), highest = 0;
    size_t index = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t score = routee_hashes[i] ^ salt;
        score = (score ^ score >> 32) * (salt | 1);
        score = (score ^ score >> 32) * (salt | 1);
        if (score < highest) continue;
        highest = score;
        index = i;
    }
    return index;
}

/* Lamping and Veach's jump consistent hash: adding an index moves 1/n of the keys to it. */
size_t ms_router_select_index(ms_reader key, size_t count) {
    uint64_t state = hash_next_value(&key);
    size_t index = 0;
    for (;;) {
        double draw = (double)((ms__next_random(&state) >> 11) + 1) * 0x1p-53;
        double next = (double)(index + 1) / draw;
        if (next >= (double)count) return index;
        index = (size_t)next;
    }
}

int ms__router_try_forward(ms_domain *domain, ms_id to, ms_msg *msg, ms__queue *deferred) {
    int status;
    if (ms__is_remote(to)) return domain->system->remote.try_submit(domain, to, msg);
    if (to & MS__HAS_SEND_POLICY) {
        if (ms__bounded_mailbox_try_forward(domain, to, msg, deferred, &status)) return status;
        /* Another router is entered once this one is unlocked. */
        msg->to = to;
        ms__queue_push(deferred, msg);
        return MS_OK;
    }
    return ms__try_submit_routed(domain, to, msg);
}

int ms__router_flush_deferred(ms_domain *domain, ms_id router, ms__queue *deferred) {
    int status = MS_OK;
    for (ms_msg *msg; (msg = ms__queue_pop(deferred));) {
        if (!msg->to || domain->routing_depth == MS__MAX_ROUTING_DEPTH) {
            ms__report_dead_letter(domain, router, msg, msg->status ? msg->status : MS_EDEAD);
            continue;
        }
        domain->routing_depth++;
        int sent = ms__submit(domain, msg->to, msg, false);
        domain->routing_depth--;
        if (sent != MS_OK && status >= MS_OK) status = sent;
    }
    return status;
}

void ms__router_reject(ms_msg *msg, int status, ms__queue *deferred) {
    msg->to = 0;
    msg->status = (int8_t)status;
    ms__queue_push(deferred, msg);
}

void ms__router_forward_buffered(ms_domain *domain, ms_id to, ms_msg *msg, ms__queue *deferred) {
    bool forces_delivery = ms__force_delivery(domain, true);
    int status = ms__router_try_forward(domain, to, msg, deferred);
    ms__force_delivery(domain, forces_delivery);
    if (status < 0) ms__router_reject(msg, status, deferred);
}

static int try_broadcast(ms_domain *domain, ms__send_policy *policy, ms_msg *msg,
                         ms__queue *deferred) {
    int status = MS_OK;
    ms__fanout_split(domain, msg, policy->router.routee_count);
    for (size_t i = 0; i < policy->router.routee_count; i++) {
        ms_msg *copy = ms__msg_copy(&domain->pool, msg);
        if (!copy) {
            msg->token %= UINT64_C(1) << MS__FANOUT_SHIFT; /* Its failure ends the ask. */
            return MS_ENOMEM;
        }
        int sent = ms__router_try_forward(domain, policy->router.routees[i], copy, deferred);
        if (sent < 0) ms__router_reject(copy, sent, deferred);
        if (sent == MS_SLOW && status == MS_OK) status = MS_SLOW;
        /* As with a topic, the other routees get the message. An caller has the error as a reply.
         */
        if (sent == MS_EFULL && msg->kind == MS__TELL) status = MS_EFULL;
    }
    if (status >= MS_OK) ms__msg_free(&domain->pool, msg);
    return status;
}

/* The mailbox of an actor on another node cannot be seen, and counts as holding one message. */
static uint64_t estimate_work(const ms_system *system, ms_id id) {
    ms__actor *routee = ms__find_actor(system, id);
    if (!routee) return ms__is_remote(id) ? 1 : UINT64_MAX;
    ms__state state = ms__get_state(routee);
    return ms__size_get_count(ms__get_mailbox_size(routee)) +
           (state != MS__IDLE && state != MS__WAIT_MESSAGE);
}

static size_t select_smallest_mailbox(const ms_system *system, ms__send_policy *policy) {
    size_t best = 0;
    uint64_t min_work = UINT64_MAX;
    policy->router.next_index++; /* Rotates the choice among equal mailboxes. */
    for (size_t n = 0; n < policy->router.routee_count && min_work; n++) {
        size_t i = (policy->router.next_index + n) % policy->router.routee_count;
        uint64_t work = estimate_work(system, policy->router.routees[i]);
        if (work < min_work) {
            min_work = work;
            best = i;
        }
    }
    return best;
}

static int try_route_by_hash(ms_domain *domain, ms__send_policy *policy, ms_msg *msg,
                             ms__queue *deferred) {
    ms_reader key = ms_msg_reader(msg);
    for (unsigned i = 0; i < policy->router.key_index; i++) ms_skip(&key);
    size_t index = policy->router.routee_hashes
                       ? ms_router_select_hashed_index(key, policy->router.routee_hashes,
                                                       policy->router.routee_count)
                       : ms_router_select_index(key, policy->router.routee_count);
    if (MS_LIKELY(!ms__rebalance_must_hold(domain, policy, key, policy->router.routees[index])))
        return ms__router_try_forward(domain, policy->router.routees[index], msg, deferred);
    ms__send_policy_buffer(policy, &policy->buffered, msg);
    return MS_OK;
}

static size_t select_routee(ms_domain *domain, ms__send_policy *policy) {
    switch (policy->router.route) {
    case MS_ROUTE_RANDOM: return ms_random(domain) % policy->router.routee_count;
    case MS_ROUTE_SMALLEST: return select_smallest_mailbox(domain->system, policy);
    default:
        if (policy->router.next_index >= policy->router.routee_count) policy->router.next_index = 0;
        return policy->router.next_index++;
    }
}

static int try_route_to_idle_worker(ms_domain *domain, ms__send_policy *policy, ms_msg *msg,
                                    ms__queue *deferred) {
    ms__actor *worker = policy->router.idle_workers.newest; /* So that surplus workers stay idle. */
    if (worker) {
        ms__idle_workers_remove(&policy->router.idle_workers, worker);
        return ms__router_try_forward(domain, ms__get_actor_id(worker), msg, deferred);
    }
    ms__send_policy_buffer(policy, &policy->buffered, msg);
    if (policy->router.may_notify) {
        policy->router.may_notify = false;
        ms_id owner = MS_LOAD_RELAXED(policy->owner);
        ms_msg *notification = ms__create_notification(domain, "starved", owner, nullptr);
        notification->flags |= MS__NOTIFICATION;
        ms__deliver(domain, owner, notification);
    }
    return MS_OK;
}

static int try_apply_route(ms_domain *domain, ms__send_policy *policy, ms_msg *msg,
                           ms__queue *deferred) {
    if (policy->router.route == MS_ROUTE_ENTITY)
        return ms__entity_try_route(domain, policy, msg, deferred);
    if (policy->router.route == MS_ROUTE_IDLE)
        return try_route_to_idle_worker(domain, policy, msg, deferred);
    if (!policy->router.routee_count) {
        ms__router_reject(msg, MS_EDEAD, deferred);
        return MS_OK;
    }
    if (policy->router.route == MS_ROUTE_BROADCAST)
        return try_broadcast(domain, policy, msg, deferred);
    if (policy->router.route == MS_ROUTE_HASH)
        return try_route_by_hash(domain, policy, msg, deferred);
    return ms__router_try_forward(domain, policy->router.routees[select_routee(domain, policy)],
                                  msg, deferred);
}

int ms__router_try_route(ms_domain *domain, ms__send_policy *policy, ms_msg *msg,
                         ms__queue *deferred) {
    /* The entities of a stopping router may still need each other. */
    if (policy->router.is_closing && !(policy->entities.is_shutting_down &&
                                       ms__get_drain_level(domain->system, ms_self(domain)))) {
        ms__router_reject(msg, MS_EDEAD, deferred);
    } else if (!policy->router.is_open) {
        if (policy->router.route == MS_ROUTE_ENTITY) ms__entity_ask_record(domain, policy, msg);
        ms__send_policy_buffer(policy, &policy->buffered, msg);
    } else {
        return try_apply_route(domain, policy, msg, deferred);
    }
    return MS_OK;
}

static void route_buffered(ms_domain *domain, ms__send_policy *policy, ms__queue *deferred) {
    ms__queue buffered = policy->buffered;
    policy->buffered.head = nullptr; /* Some may be buffered again. */
    if (policy->entities.region) ms__shard_region_start_singleton(domain, policy);
    for (ms_msg *msg; (msg = ms__send_policy_unbuffer(policy, &buffered));) {
        int status = try_apply_route(domain, policy, msg, deferred);
        if (status < 0) ms__router_reject(msg, status, deferred);
    }
}

void ms__router_open(ms_domain *domain, ms__send_policy *policy) {
    bool forces_delivery = ms__force_delivery(domain, true);
    /* New messages are buffered until the earlier ones have passed any nested routers, which
     * preserves their order. */
    for (ms_id owner = MS_LOAD_RELAXED(policy->owner); !policy->router.is_open &&
                                                       !policy->router.is_closing &&
                                                       MS_LOAD_RELAXED(policy->owner) == owner;) {
        ms__queue deferred = {};
        route_buffered(domain, policy, &deferred);
        policy->router.is_open = !deferred.head;
        uv_mutex_unlock(&policy->lock);
        ms__router_flush_deferred(domain, owner, &deferred);
        uv_mutex_lock(&policy->lock);
    }
    uv_mutex_unlock(&policy->lock);
    ms__force_delivery(domain, forces_delivery);
}

void ms__router_reroute(ms_domain *domain, ms__send_policy *policy) {
    if (!policy->router.is_open || policy->router.is_closing) {
        uv_mutex_unlock(&policy->lock);
        return;
    }
    policy->router.is_open = false;
    ms__router_open(domain, policy);
}

bool ms__router_requeue(ms_domain *domain, ms_id router, ms__queue *messages) {
    ms__send_policy *policy = ms__send_policy_lock(domain->system, router);
    if (!policy) return false;
    if (!policy->router.route) {
        uv_mutex_unlock(&policy->lock);
        return false;
    }
    if (policy->router.route != MS_ROUTE_BROADCAST)
        ms__send_policy_buffer_in_front(policy, &policy->buffered, messages);
    ms__router_reroute(domain, policy);
    return true;
}

void ms__router_release_buffered(ms_domain *domain, ms__send_policy *policy) {
    if (!policy->router.is_closing || !policy->router.is_open) {
        ms__router_reroute(domain, policy);
        return;
    }
    bool forces_delivery = ms__force_delivery(domain, true);
    ms__queue deferred = {};
    route_buffered(domain, policy, &deferred);
    ms__router_unlock(domain, policy, &deferred);
    ms__force_delivery(domain, forces_delivery);
}

void ms__router_unlock(ms_domain *domain, ms__send_policy *policy, ms__queue *deferred) {
    ms_id owner = MS_LOAD_RELAXED(policy->owner);
    bool drained = policy->router.is_closing && !policy->buffered_count;
    uv_mutex_unlock(&policy->lock);
    ms__router_flush_deferred(domain, owner, deferred);
    if (drained) ms__send_signal(domain, owner, MS__WAKEUP, 0);
}

int ms_router_set(ms_domain *domain, const ms_id *routees, size_t count) {
    return ms_router_set_hashed(domain, routees, nullptr, count);
}

/* Begins a change of routees. Returns the locked send policy of the current actor, or nullptr if
 * that has no list of routees. */
static ms__send_policy *begin_change(ms_domain *domain) {
    ms__send_policy *policy = ms__send_policy_lock(domain->system, ms_self(domain));
    if (!policy) return nullptr;
    if (!policy->router.route || policy->router.route == MS_ROUTE_ENTITY) {
        uv_mutex_unlock(&policy->lock);
        return nullptr;
    }
    ms__rebalance_begin(domain, policy);
    return policy;
}

/* Replaces the routees and their hashes with a copy of the first `count` arguments. */
static int copy_routees(ms__send_policy *policy, const ms_id *routees,
                        const uint64_t *routee_hashes, size_t count, size_t capacity) {
    ms_id *block = malloc(((routee_hashes ? 2 : 1) * capacity + 1) * sizeof *block);
    if (!block) return MS_ENOMEM;
    if (count) memcpy(block, routees, count * sizeof *block);
    if (routee_hashes) memcpy(block + capacity, routee_hashes, count * sizeof *routee_hashes);
    free(policy->router.routees);
    policy->router.routees = block;
    policy->router.routee_hashes = routee_hashes ? block + capacity : nullptr;
    policy->router.routee_capacity = capacity;
    return MS_OK;
}

/* Ends a change of routees, and unlocks the send policy. */
static int finish_change(ms_domain *domain, ms__send_policy *policy, size_t count, int status) {
    if (status != MS_OK) {
        uv_mutex_unlock(&policy->lock);
        return status;
    }
    policy->router.routee_count = count;
    if (policy->router.rebalance.transitions && !policy->router.is_closing)
        policy->router.is_open = false; /* A buffered key may have moved back to its routee. */
    ms__router_open(domain, policy);
    ms__domain_poll(
        domain); /* Otherwise a stop for a former local routee could overtake its messages. */
    return MS_OK;
}

int ms_router_set_hashed(ms_domain *domain, const ms_id *routees, const uint64_t *routee_hashes,
                         size_t count) {
    ms__send_policy *policy = begin_change(domain);
    if (!policy) return MS_EINVAL;
    return finish_change(domain, policy, count,
                         copy_routees(policy, routees, routee_hashes, count, count));
}

int ms_router_add(ms_domain *domain, ms_id routee, uint64_t routee_hash) {
    ms__send_policy *policy = begin_change(domain);
    if (!policy) return MS_EINVAL;
    size_t count = policy->router.routee_count;
    int status = policy->router.routees ? MS_OK : MS_EINVAL;
    if (status == MS_OK && count == policy->router.routee_capacity)
        status = copy_routees(policy, policy->router.routees, policy->router.routee_hashes, count,
                              2 * count + 1);
    if (status == MS_OK) policy->router.routees[count] = routee;
    if (status == MS_OK && policy->router.routee_hashes)
        policy->router.routee_hashes[count] = routee_hash;
    return finish_change(domain, policy, count + 1, status);
}

int ms_router_remove(ms_domain *domain, size_t index) {
    ms__send_policy *policy = begin_change(domain);
    if (!policy) return MS_EINVAL;
    if (index >= policy->router.routee_count) return finish_change(domain, policy, 0, MS_EINVAL);
    size_t last = policy->router.routee_count - 1;
    policy->router.routees[index] = policy->router.routees[last];
    if (policy->router.routee_hashes)
        policy->router.routee_hashes[index] = policy->router.routee_hashes[last];
    return finish_change(domain, policy, last, MS_OK);
}

void ms__router_dispatch_next(ms_domain *domain, ms__actor *worker) {
    ms_id id = ms__get_actor_id(worker);
    if (worker->flags & (MS__STOP_SEEN | MS__DRAINING)) return;
    ms__send_policy *policy = ms__send_policy_lock(domain->system, worker->parent);
    if (!policy) return;
    ms__queue deferred = {};
    if (policy->buffered.head) {
        ms__idle_workers_remove(&policy->router.idle_workers, worker);
        ms__router_forward_buffered(domain, id, ms__send_policy_unbuffer(policy, &policy->buffered),
                                    &deferred);
    } else if (!(MS_LOAD_RELAXED(worker->shared_flags) & MS__REMOVED_FROM_POOL)) {
        ms__idle_workers_add(&policy->router.idle_workers, worker, ms_now(domain->system));
    }
    ms__router_unlock(domain, policy, &deferred);
}

void ms__router_withdraw(ms_domain *domain, ms__actor *worker) {
    ms__send_policy *policy = ms__send_policy_lock(domain->system, worker->parent);
    if (!policy) return;
    ms__idle_workers_remove(&policy->router.idle_workers, worker);
    uv_mutex_unlock(&policy->lock);
}

size_t ms_router_count_buffered(ms_domain *domain, bool notify) {
    ms__send_policy *policy = ms__send_policy_lock(domain->system, ms_self(domain));
    if (!policy) return 0;
    size_t buffered = policy->buffered_count;
    policy->router.may_notify = notify;
    uv_mutex_unlock(&policy->lock);
    return buffered;
}

ms_id ms_router_remove_idle_worker(ms_domain *domain, int64_t idle_time) {
    ms__send_policy *policy = ms__send_policy_lock(domain->system, ms_self(domain));
    if (!policy) return 0;
    ms__actor *worker = policy->router.idle_workers.oldest;
    ms_id id = 0;
    if (worker && ms_now(domain->system) - worker->extra->idle_link.since >= idle_time) {
        id = ms__get_actor_id(worker);
        atomic_fetch_or(&worker->shared_flags, MS__REMOVED_FROM_POOL);
        ms__idle_workers_remove(&policy->router.idle_workers, worker);
    }
    uv_mutex_unlock(&policy->lock);
    return id;
}
