#include "support/test_actor.h"

#include <stdlib.h>

static struct {
    int64_t (*action)(ms_domain *, void *);
    void *argument;
} pending_call;

ms_id find_user(ms_domain *domain) {
    return ms_lookup(ms_domain_system(domain), 0, "/user", strlen("/user"));
}

static void report(ms_domain *domain, const char *tag) {
    ms_send(domain, find_user(domain), build_message(domain, "sr", tag, ms_self(domain)));
}

static ms_msg *copy_values(ms_domain *domain, ms_reader values) {
    ms_writer writer;
    ms_writer_init(&writer, domain);
    ms_write_encoded(&writer, values.at, (size_t)(values.end - values.at));
    return ms_writer_finish(&writer);
}

static void reply_with(ms_domain *domain, int64_t result) {
    ms_writer writer;
    ms_writer_init(&writer, domain);
    ms_write_integer(&writer, result);
    ms_reply(domain, MS_OK, ms_writer_finish(&writer));
}

static int start(ms_domain *, void **state) {
    *state = calloc(1, sizeof(int64_t));
    return *state ? MS_OK : MS_ENOMEM;
}

static int receive(ms_domain *domain, void *state, ms_reader values) {
    int64_t *total = state;
    if (ms_read_tag(&values, "add")) {
        *total += next_integer(&values);
    } else if (ms_read_tag(&values, "get")) {
        reply_with(domain, *total);
    } else if (ms_read_tag(&values, "echo")) {
        ms_send(domain, find_user(domain), copy_values(domain, values));
    } else if (ms_read_tag(&values, "who")) {
        report(domain, "routed");
    } else if (ms_read_tag(&values, "fail")) {
        return MS_EINVAL;
    } else if (ms_read_tag(&values, "exit")) {
        ms_exit(domain, copy_values(domain, values));
    } else if (ms_read_tag(&values, "ignore")) {
        ms_token deferred;
        ms_defer(domain, &deferred);
    } else if (ms_read_tag(&values, "forward")) {
        ms_id to = next_ref(&values);
        ms_forward(domain, to, copy_values(domain, values));
    } else if (ms_read_tag(&values, "run")) {
        reply_with(domain, pending_call.action(domain, pending_call.argument));
    } else {
        return MS_EUNHANDLED;
    }
    return MS_OK;
}

static void stop(ms_domain *, void *state) { free(state); }

static int start_reporting(ms_domain *domain, void **state) {
    report(domain, "started");
    return start(domain, state);
}

static void stop_reporting(ms_domain *domain, void *state) {
    report(domain, "stopped");
    stop(domain, state);
}

const ms_behaviour test_actor = {start, receive, stop, nullptr};
const ms_behaviour reporting_test_actor = {start_reporting, receive, stop_reporting, nullptr};

ms_id spawn_in(ms_domain *domain, const ms_behaviour *behaviour, ms_spawn_options options) {
    ms_id id = 0;
    OK(ms_spawn_native(domain, behaviour, nullptr, &options, &id));
    return id;
}

int64_t run_in(ms_id actor, int64_t (*action)(ms_domain *, void *), void *argument) {
    pending_call.action = action;
    pending_call.argument = argument;
    return ASK(actor, "s", "run");
}

typedef struct {
    const ms_behaviour *behaviour;
    ms_spawn_options options;
} child_spec;

static int64_t spawn_child(ms_domain *domain, void *argument) {
    child_spec *spec = argument;
    return (int64_t)spawn_in(domain, spec->behaviour, spec->options);
}

ms_id spawn_under(ms_id parent, const ms_behaviour *behaviour, ms_spawn_options options) {
    return (ms_id)run_in(parent, spawn_child, &(child_spec){behaviour, options});
}
