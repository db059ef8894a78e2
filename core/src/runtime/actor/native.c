/* The engine for actors written in C. */
#include "runtime/actor/native.h"
#include "runtime/system.h"

typedef struct {
    const ms_behaviour *behaviour;
    void *argument, *state;
} native_actor;

static void fail_actor(ms_domain *domain, const native_actor *actor, ms_msg *error) {
    ms_fail(domain, error, ms_decide(domain, actor->behaviour->strategy));
}

static void handle_status(ms_domain *domain, const native_actor *actor, int status) {
    if (status == MS_EUNHANDLED && ms_is_reactive(domain)) {
        ms_unhandled(domain);
    } else if (status < 0) {
        fail_actor(domain, actor,
                   ms_error_new(domain, MS_EFAILED, "the behaviour returned '%s'",
                                ms_status_name(status)));
    }
}

static void start_behaviour(ms_domain *domain, const ms_msg *first) {
    ms_actor_data *data = ms_get_actor_data(domain);
    if (first)
        data->kept = memcpy(ms__calloc_or_abort(sizeof(native_actor)), first->data, first->size);
    native_actor *actor = data->kept;
    actor->state = actor->argument;
    int status = actor->behaviour->start ? actor->behaviour->start(domain, &actor->state) : MS_OK;
    handle_status(domain, actor, status);
    if (status < 0) return;
    ms_become_reactive(domain);
    if (actor->behaviour->stop) ms_request_cleanup(domain);
}

/* A callback cannot wait, so backpressure suspends the actor between this message and the next. */
static void handle_message(ms_domain *domain, const native_actor *actor, const ms_msg *msg) {
    domain->backpressure.target = 0;
    int status = actor->behaviour->receive(domain, actor->state, ms_msg_reader(msg));
    handle_status(domain, actor, status);
    if (domain->backpressure.target && status >= MS_OK) ms_wait_room(domain);
}

static void run_events(void *state) {
    ms_domain *domain = state;
    for (ms_event event; (event = ms_next(domain));) {
        native_actor *actor = ms_get_actor_data(domain)->kept;
        const ms_msg *msg = ms_get_event_msg(domain);
        switch (event) {
        case MS_EVENT_MESSAGE: handle_message(domain, actor, msg); break;
        case MS_EVENT_START: start_behaviour(domain, msg); break;
        case MS_EVENT_FAILURE: fail_actor(domain, actor, ms__msg_copy(&domain->pool, msg)); break;
        case MS_EVENT_CLEANUP: actor->behaviour->stop(domain, actor->state); break;
        case MS_EVENT_RELEASE: free(actor); break;
        default: break; /* A C actor has no suspended computation to resume or abort. */
        }
    }
}

static void *open_domain(void *, ms_domain *domain) { return domain; }

static void close_domain(void *) {}

ms_engine ms__get_native_engine() {
    return (ms_engine){.open = open_domain, .run = run_events, .close = close_domain};
}

int ms_spawn_native(ms_domain *domain, const ms_behaviour *behaviour, void *argument,
                    const ms_spawn_options *options, ms_id *child) {
    if (!behaviour || !behaviour->receive) return MS_EINVAL;
    native_actor actor = {behaviour, argument, nullptr};
    ms_msg *first = ms__msg_new(&domain->pool, sizeof actor);
    if (first) memcpy(first->data, &actor, sizeof actor);
    return ms_spawn(domain, &domain->system->native, first, options, child);
}
