/* The probe that explains a timed-out ask to an entity. See entity_ask.h. */
#include "routing/entity_ask.h"

#include "message/format.h"
#include "message/reader.h"
#include "routing/diagnostics.h"
#include "routing/drain_probe.h"
#include "routing/entities.h"
#include "runtime/actor/path.h"

#include "runtime/actor/send.h"
#include "runtime/observe/stats.h"

enum { MAX_CHAIN_LENGTH = 16, MAX_REPORT_BYTES = 600, MAX_ID_DESCRIPTION_BYTES = 100 };
/* The probe is sent this long before the deadline, or for the last quarter of a shorter wait. */
constexpr int64_t MAX_PROBE_LEAD = 250 * MS_MILLISECOND;

/* The first value of a probe, whose `from` and `token` identify the request. A chain is the ref and
 * the path of each actor that was visited, starting with the one that asks. */
typedef enum {
    VISIT,           /* To a node: the target's ref, the entity's id as a string, the chain. */
    FOLLOW,          /* To an actor: the chain. */
    REPORT_ACTIVITY, /* To the actor that asks: a text. */
    REPORT_CYCLE
} probe_operation;

typedef struct {
    ms_reply_to request;
    ms_reader chain;
} probe_state;

ms__entity_ask *ms__entity_ask_record(ms_domain *domain, const ms__send_policy *policy,
                                      const ms_msg *ask) {
    ms_id router = MS_LOAD_RELAXED(policy->owner);
    if (ask->kind != MS__ASK || ask->from != ms_self(domain)) return nullptr;
    ms__actor_resource *request = ms__resource_find(domain, ask->token);
    if (!request || request->kind != MS__REQUEST || request->as.request.target != router ||
        request->entity_ask)
        return nullptr;
    ms_reader values = ms_msg_reader(ask);
    bool has_id = !policy->entities.region || !policy->entities.region->is_singleton;
    if (has_id && !ms_skip(&values)) return nullptr;
    ms_reader id = {ask->data, values.at};
    ms_writer normalized; /* The router keeps a whole float as an integer. */
    int64_t integer;
    if (ms_read_integer(&(ms_reader){id.at, id.end}, &integer)) {
        ms_writer_init(&normalized, domain);
        ms_write_integer(&normalized, integer);
        id = (ms_reader){normalized.base, normalized.at};
    }
    size_t id_size = (size_t)(id.end - id.at);
    ms__entity_ask *record = malloc(sizeof *record + id_size);
    if (!record) return nullptr;
    *record = (ms__entity_ask){.router = router, .id_size = id_size};
    memcpy(record->id, id.at, id_size);
    return request->entity_ask = record;
}

void ms__entity_ask_free(ms__entity_ask *record) {
    free(record->activity);
    free(record->cycle);
    free(record);
}

static ms_reader get_id(const ms__entity_ask *record) {
    return (ms_reader){record->id, record->id + record->id_size};
}

int64_t ms__entity_ask_schedule_probe(ms_domain *domain, ms__actor_resource *request,
                                      int64_t deadline) {
    ms__entity_ask *record = request->entity_ask;
    if (request->kind == MS__REQUEST && record->entity)
        MS_STORE_RELAXED(request->owner->waits_on, record->entity);
    if (deadline == MS_FOREVER) return deadline;
    ms__platform *platform = domain->system->platform;
    int64_t lead = ms__min((deadline - platform->now_or_later(platform)) / 4, MAX_PROBE_LEAD);
    record->deadline = lead > 0 ? deadline : 0;
    return deadline - ms__max(lead, 0);
}

static void begin_probe(ms_writer *writer, ms_domain *domain, probe_operation operation) {
    ms_writer_init(writer, domain);
    ms_write_integer(writer, operation);
}

static void send_probe(ms_domain *domain, ms_writer *writer, ms_id to, ms_reply_to request) {
    ms_msg *probe = ms_writer_finish(writer);
    if (!probe) return;
    probe->kind = MS__WAIT_PROBE;
    probe->from = request.asker;
    probe->token = request.token;
    ms__deliver(domain, to, probe);
}

static void send_report(ms_domain *domain, ms_reply_to request, probe_operation operation,
                        const char *report) {
    ms_writer writer;
    begin_probe(&writer, domain, operation);
    ms_write_text(&writer, report);
    send_probe(domain, &writer, request.asker, request);
}

static void write_link(ms_writer *writer, ms_system *system, ms_id actor) {
    char path[MS__PATH_BYTES];
    ms_path(system, actor, path, sizeof path);
    ms_write_ref(writer, actor);
    ms_write_text(writer, path);
}

static bool read_link(ms_domain *domain, ms_reader *chain, ms_id *actor, ms_value *path) {
    return ms_read_actor(domain, chain, actor) && ms_read(chain, path) && path->type == MS_STRING;
}

/* Returns the number of links. */
static size_t copy_chain(ms_writer *writer, ms_domain *domain, ms_reader chain) {
    size_t length = 0;
    ms_id actor;
    for (ms_value path; read_link(domain, &chain, &actor, &path); length++) {
        ms_write_ref(writer, actor);
        ms_write_string(writer, path.as.string.data, path.as.string.size);
    }
    return length;
}

/* Reports the cycle, if the chain already contains the local actor `next`. */
static bool report_cycle(ms_domain *domain, probe_state probe, ms_id next) {
    char buffer[MAX_REPORT_BYTES];
    ms__text text = ms__text_init(buffer, sizeof buffer);
    bool is_in_cycle = false;
    ms_id actor;
    for (ms_value path; read_link(domain, &probe.chain, &actor, &path);) {
        is_in_cycle |= actor == next;
        if (is_in_cycle)
            ms__text_print(&text, "%.*s -> ", (int)path.as.string.size, path.as.string.data);
    }
    if (!is_in_cycle) return false;
    ms__text_add_path(&text, domain->system, next);
    send_report(domain, probe.request, REPORT_CYCLE, buffer);
    return true;
}

/* Passes the probe to `actor`, or to its node along with the `id` that it is to resolve. */
static void forward_probe(ms_domain *domain, probe_state probe, ms_id actor, ms_reader id) {
    bool is_remote = ms__is_remote(actor);
    if (!actor || (!is_remote && report_cycle(domain, probe, actor))) return;
    ms_writer writer;
    begin_probe(&writer, domain, is_remote ? VISIT : FOLLOW);
    if (is_remote) {
        ms_write_ref(&writer, actor);
        ms_write_string(&writer, (const char *)id.at, (size_t)(id.end - id.at));
    }
    if (copy_chain(&writer, domain, probe.chain) >= MAX_CHAIN_LENGTH) {
        ms_writer_discard(&writer);
        return;
    }
    if (!is_remote) write_link(&writer, domain->system, actor);
    send_probe(domain, &writer, is_remote ? ms_get_node_service(actor) : actor, probe.request);
}

/* Passes the probe to the actor that is to answer `request`. */
static void follow_request(ms_domain *domain, probe_state probe,
                           const ms__actor_resource *request) {
    const ms__entity_ask *record = request->entity_ask;
    static const uint8_t no_id[1];
    ms_reader id = record ? get_id(record) : (ms_reader){no_id, no_id};
    ms_id target =
        record ? ms__entity_locate(domain, record->router, id) : request->as.request.target;
    forward_probe(domain, probe, target, id);
}

bool ms__entity_ask_send_probe(ms_domain *domain, ms__actor_resource *request) {
    if (!request->entity_ask->deadline) return false;
    ms__resource_arm(domain, request, request->entity_ask->deadline);
    request->entity_ask->deadline = 0;
    ms_writer chain;
    ms_writer_init(&chain, domain);
    /* An actor that has piped its request does not wait, and so is in no cycle. */
    ms_id asker = ms__get_actor_id(request->owner);
    write_link(&chain, domain->system, request->kind == MS__REQUEST ? asker : MS_NO_ACTOR);
    if (!chain.status)
        follow_request(domain, (probe_state){{asker, request->token}, {chain.base, chain.at}},
                       request);
    ms_writer_discard(&chain);
    return true;
}

/* Appends what the entity is doing, given a local result of ms__entity_locate. */
static void describe_entity(ms__text *text, ms_system *system, ms_id router, ms_id entity) {
    if (entity) {
        ms__text_add_state(text, system, entity);
    } else if (!ms__text_add_buffering_cause(text, system, router)) {
        ms__text_print(text, "it is not running");
    }
}

static void handle_visit(ms_domain *domain, probe_state probe) {
    ms_id target, asker;
    ms_value encoded_id, asker_path;
    if (!ms_read_actor(domain, &probe.chain, &target) || ms__is_remote(target) ||
        !ms_read(&probe.chain, &encoded_id) || encoded_id.type != MS_STRING)
        return;
    const uint8_t *id_start = (const uint8_t *)encoded_id.as.string.data;
    ms_reader id = {id_start, id_start + encoded_id.as.string.size}, rest = probe.chain;
    ms_id actor = ms__entity_locate(domain, target, id);
    if (ms__is_remote(actor)) actor = 0; /* The two nodes disagree while the shard moves. */
    bool is_first_visit = read_link(domain, &rest, &asker, &asker_path) && rest.at == rest.end;
    if (is_first_visit) {
        char buffer[MAX_REPORT_BYTES];
        ms__text text = ms__text_init(buffer, sizeof buffer);
        describe_entity(&text, domain->system, target, actor);
        send_report(domain, probe.request, REPORT_ACTIVITY, buffer);
    }
    forward_probe(domain, probe, actor, id);
}

static void store_report(ms_domain *domain, probe_state probe, probe_operation operation) {
    const ms__actor_resource *request = ms__resource_find(domain, probe.request.token);
    const char *report;
    size_t size;
    if (!request || !ms__is_request(request) || !request->entity_ask ||
        !ms__read_string(probe.chain, &report, &size))
        return;
    ms__entity_ask *record = request->entity_ask;
    char **field = operation == REPORT_CYCLE ? &record->cycle : &record->activity;
    free(*field);
    *field = strndup(report, (size_t)ms__min((int64_t)size, MAX_REPORT_BYTES));
}

void ms__entity_ask_handle_probe(ms_domain *domain, ms__actor *actor, ms_msg *probe) {
    if (probe->subtype == MS__IS_DRAIN_PROBE) {
        ms__drain_probe_handle(domain, actor, probe);
        return;
    }
    probe_state state = {{probe->from, probe->token}, ms_msg_reader(probe)};
    int64_t operation = -1;
    ms_read_integer(&state.chain, &operation);
    if (!actor) {
        if (operation == VISIT) handle_visit(domain, state);
    } else if (operation == FOLLOW && ms__get_state(actor) == MS__WAIT_REPLY) {
        follow_request(domain, state, ms__resource_get_by_index(domain, actor->wait_resource));
    } else if (operation == REPORT_ACTIVITY || operation == REPORT_CYCLE) {
        store_report(domain, state, (probe_operation)operation);
    }
    ms__msg_free(&domain->pool, probe);
}

static void describe_destination(ms__text *text, ms_system *system, const ms__entity_ask *record) {
    char id[MAX_ID_DESCRIPTION_BYTES];
    ms_describe(system, get_id(record), id, sizeof id);
    ms__send_policy *policy = ms__send_policy_lock(system, record->router);
    const ms__shard_region *service = policy ? policy->entities.region : nullptr;
    if (record->id_size && !(service && service->is_singleton))
        ms__text_print(text, "the entity %s of ", id);
    if (service) {
        ms__text_print(text, "the %s \"%s\"",
                       service->is_singleton ? "singleton" : "sharded service", service->name);
    }
    if (policy) uv_mutex_unlock(&policy->lock);
    if (!service) ms__text_add_path(text, system, record->router);
}

static void append_node_name(void *text, const char *node_name, const char *) {
    ms__text_print(text, "on node %s, ", node_name);
}

void ms__entity_ask_explain(ms__text *text, ms_domain *domain, const ms__actor_resource *request,
                            int64_t waited) {
    ms_system *system = domain->system;
    const ms__entity_ask *record = request->entity_ask;
    ms__text_print(text, "no reply from ");
    describe_destination(text, system, record);
    ms__text_print(text, " within %g s: ", (double)waited / MS_SECOND);
    ms_id entity = ms__entity_locate(domain, record->router, get_id(record));
    if (ms__is_remote(entity)) {
        system->remote.visit_path(system, entity, append_node_name, text);
        ms__text_print(text, "%s",
                       record->activity ? record->activity : "which has not reported its state");
    } else {
        describe_entity(text, system, record->router, entity);
    }
    if (record->cycle)
        ms__text_print(text, "; these wait for each other in a cycle: %s", record->cycle);
}
