/* Statistics and descriptions of actors' states. They read existing fields, so they cost nothing
 * until they are requested. */
#include "runtime/observe/stats.h"
#include "runtime/actor/path.h"
#include "runtime/actor/tree.h"
#include "runtime/placement.h"

#include <inttypes.h>

enum { MAX_CYCLE_LENGTH = 16 };

static const struct {
    const char *state, *waiting, *phrase;
} STATES[] = {
    [MS__DEAD] = {"stopping", nullptr, "stopping"},
    [MS__NEW] = {"starting", nullptr, "not started yet"},
    [MS__REMOTE_CHILD_PROXY] = {"running", nullptr, "on another node"},
    [MS__IDLE] = {"idle", nullptr, "idle"},
    [MS__RUNNING] = {"running", nullptr, "running a handler"},
    [MS__WOKEN] = {"running", nullptr, "running a handler"},
    [MS__WAIT_SLEEP] = {"waiting", "sleep", "sleeping"},
    [MS__WAIT_REPLY] = {"waiting", "reply", "waiting for a reply from "},
    [MS__WAIT_CAPACITY] = {"waiting", "room", "suspended by backpressure from "},
    [MS__WAIT_MESSAGE] = {"waiting", "mail", "waiting in a receive"},
    [MS__WAIT_IO] = {"waiting", "io", "waiting for I/O"},
    [MS__WAIT_PEER] = {"waiting", "peer", "waiting for input from outside"},
    [MS__WAIT_CHILDREN] = {"stopping", "children", "waiting for its children to stop"},
    [MS__WAIT_PARENT] = {"restarting", "supervisor", "waiting for its supervisor"},
    [MS__WAIT_PARENT_WITH_MESSAGES] = {"restarting", "supervisor", "waiting for its supervisor"},
    [MS__BACKOFF] = {"restarting", "backoff", "waiting to restart"},
    [MS__BACKOFF_WITH_MESSAGES] = {"restarting", "backoff", "waiting to restart"},
};

bool ms_actor_inspect(ms_system *system, ms_id id, ms_actor_stats *stats) {
    ms__actor *actor = ms__find_actor(system, id);
    if (!actor) return false;
    ms__state state = ms__get_state(actor);
    uint64_t mailbox_size = ms__get_mailbox_size(actor);
    unsigned shared_flags = MS_LOAD_RELAXED(actor->shared_flags);
    *stats = (ms_actor_stats){.state = shared_flags & MS__STOPPING     ? "stopping"
                                       : shared_flags & MS__RESTARTING ? "restarting"
                                                                       : STATES[state].state,
                              .waiting = STATES[state].waiting,
                              .waiting_on = MS_LOAD_RELAXED(actor->waits_on),
                              .mailbox = ms__size_get_count(mailbox_size),
                              .mailbox_bytes = ms__size_get_bytes(mailbox_size),
                              .handled = MS_LOAD_RELAXED(actor->handled_count),
                              .restarts = MS_LOAD_RELAXED(actor->restart_count),
                              .domain = ms__get_page(system, id)->owner_domain->index};
    stats->refused = system->routing.get_state(system, id).rejected_count;
    return ms__has_id(actor, id);
}

static void add_cycle(ms__text *text, ms_system *system, ms_id caller, ms_id target) {
    ms_id chain[MAX_CYCLE_LENGTH] = {caller};
    size_t length = 1;
    for (ms_id id = target; id && length < MAX_CYCLE_LENGTH;) {
        for (size_t first = 0; first < length; first++) {
            if (chain[first] != id) continue;
            ms__text_print(text, "; these wait for each other in a cycle: ");
            for (size_t i = first; i < length; i++) {
                ms__text_add_path(text, system, chain[i]);
                ms__text_print(text, " -> ");
            }
            ms__text_add_path(text, system, id);
            return;
        }
        chain[length++] = id;
        ms__actor *actor = ms__find_actor(system, id);
        id = actor ? MS_LOAD_RELAXED(actor->waits_on) : 0;
    }
}

/* Returns the actor that the text is about: `target`, one of its routees, or 0. */
static ms_id describe_state(ms__text *text, ms_system *system, ms_id target, bool was_asked) {
    ms__actor *actor = ms__find_actor(system, target);
    if (!actor) {
        ms__text_print(text, ms__is_remote(target) ? "it is on another node" : "it has stopped");
        return 0;
    }
    if (system->routing.add_buffering_cause(text, system, target)) return 0;
    ms__state state = ms__get_state(actor);
    ms_id awaited = MS_LOAD_RELAXED(actor->waits_on);
    uint64_t waiting = ms__size_get_count(ms__get_mailbox_size(actor));
    ms_domain *owner_domain = ms__get_page(system, target)->owner_domain;
    ms__actor *blocking_actor =
        MS_LOAD_RELAXED(owner_domain->stuck) ? ms__get_current_actor(owner_domain) : nullptr;
    ms_id routee = state == MS__IDLE ? system->routing.find_busiest_routee(system, target) : 0;
    if (routee) {
        ms__text_print(text, "it routes to ");
        ms__text_add_path(text, system, routee);
        ms__text_print(text, " among others, and ");
        return describe_state(text, system, routee, was_asked);
    }
    ms__text_print(text, "it is %s", STATES[state].phrase);
    if (state == MS__WAIT_REPLY || state == MS__WAIT_CAPACITY) {
        if (awaited) ms__text_add_path(text, system, awaited);
        if (!awaited) ms__text_print(text, "another actor");
    }
    if (waiting) {
        ms__text_print(text, ", with %" PRIu64 " message%s waiting", waiting,
                       waiting > 1 ? "s" : "");
    } else if (state == MS__IDLE && was_asked) {
        ms__text_print(text, ", so it deferred, forwarded or routed the ask");
    }
    if (blocking_actor && blocking_actor != actor) {
        ms__text_print(text, ", and its VM is blocked by ");
        ms__text_add_path(text, system, ms__get_actor_id(blocking_actor));
    }
    return target;
}

void ms__text_add_state(ms__text *text, ms_system *system, ms_id target) {
    describe_state(text, system, target, true);
}

void ms__text_add_activity(ms__text *text, ms_system *system, ms_id caller, ms_id target) {
    add_cycle(text, system, caller, describe_state(text, system, target, caller));
}

bool ms_domain_inspect(ms_system *system, unsigned index, ms_domain_stats *stats) {
    if (index >= atomic_load(&system->domain_count)) return false;
    ms_domain *domain = system->domains[index];
    *stats = (ms_domain_stats){
        .actors = MS_LOAD_RELAXED(domain->actor_count),
        .turns = MS_LOAD_RELAXED(domain->turn_count),
        .memory = MS_LOAD_RELAXED(domain->memory),
        .dispatcher =
            domain->attached ? nullptr : ms__get_dispatcher_name(system, domain->dispatcher),
        .isolated = domain->isolated,
        .stuck = MS_LOAD_RELAXED(domain->stuck)};
    return true;
}

ms_system_stats ms_system_inspect(ms_system *system) {
    ms_system_stats stats = {
        .message_bytes = (uint64_t)ms__max(MS_LOAD_RELAXED(system->free_list.bytes_in_use), 0),
        .threads = MS_LOAD_RELAXED(system->platform->thread_count)};
    for (unsigned i = 0, count = atomic_load(&system->domain_count); i < count; i++) {
        stats.dead_letters += MS_LOAD_RELAXED(system->domains[i]->dead_letter_count);
        stats.failures += MS_LOAD_RELAXED(system->domains[i]->failure_count);
    }
    return stats;
}

void ms_report_memory(ms_domain *domain, uint64_t bytes) {
    MS_STORE_RELAXED(domain->memory, bytes);
}
