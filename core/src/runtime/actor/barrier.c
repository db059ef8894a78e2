/* Barriers: progress markers that are repeated until the receiver has finished its earlier
 * messages. */
#include "runtime/actor/barrier.h"

#include "runtime/actor/id_list.h"
#include "runtime/actor/quiescence.h"
#include "runtime/actor/send.h"
#include "runtime/domain.h"
#include "runtime/observe/log.h"

constexpr int64_t REPEAT_INTERVAL = 5 * MS_MILLISECOND;
constexpr int64_t MAX_WAIT_SECONDS = 30;
/* The status of a returned marker that has not been passed. */
constexpr int8_t NOT_PASSED = MS_EFULL;

/* The values of a barrier's marker are its repeat count, and then the tokens of the receiver's
 * piped futures that were pending when the marker first passed its stash. */
static ms_msg *create_marker(ms_domain *domain, int64_t repeat_count, const ms__id_list *tokens) {
    ms_writer writer;
    ms_writer_init(&writer, domain);
    ms_write_integer(&writer, repeat_count);
    for (size_t i = 0; i < tokens->count; i++) ms_write_integer(&writer, (int64_t)tokens->ids[i]);
    ms_msg *marker = ms__msg_new_or_abort(&domain->pool, ms_writer_offset(&writer));
    memcpy(marker->data, writer.base, marker->size);
    ms_writer_discard(&writer);
    return marker;
}

static void send_marker(ms_domain *domain, const ms__actor_resource *barrier, ms_msg *marker) {
    marker->kind = MS__PROGRESS_MARKER;
    marker->status = MS_OK;
    marker->from = ms__get_actor_id(barrier->owner);
    marker->token = barrier->token;
    ms__deliver_after_inbox(domain, barrier->as.barrier.target, marker);
}

static int64_t get_repeat_count(const ms_msg *marker) {
    ms_reader values = ms_msg_reader(marker);
    int64_t count;
    return ms_read_integer(&values, &count) && count >= 0 && count < INT32_MAX ? count : INT32_MAX;
}

ms_token ms__barrier_start(ms_domain *domain, ms_id to, ms_token request) {
    ms__actor_resource *barrier =
        ms__resource_new(domain, ms__get_current_actor(domain), MS__BARRIER);
    if (!barrier) return 0;
    ms_token token = barrier->token;
    barrier->as.barrier.target = to;
    barrier->as.barrier.request = request;
    send_marker(domain, barrier, create_marker(domain, 0, &(ms__id_list){}));
    return token;
}

int ms_request_barrier(ms_domain *domain, ms_id to, ms_token *request) {
    ms_reply_to reply_to;
    int status = ms_request_open(domain, MS_FOR_WORK, &reply_to);
    if (status != MS_OK) return status;
    *request = reply_to.token;
    if (ms__barrier_start(domain, to, *request)) return MS_OK;
    ms_cancel(domain, *request);
    return MS_ELIMIT;
}

bool ms__barrier_take_if_passed(ms_domain *domain, ms_token token) {
    ms__actor_resource *barrier = ms__resource_find(domain, token);
    if (barrier && barrier->as.barrier.target) return false;
    if (barrier) ms__resource_free(domain, barrier);
    return true;
}

static bool must_repeat(ms_domain *domain, const ms__actor_resource *barrier, const ms_msg *reply) {
    if (reply->status != NOT_PASSED) return false;
    if (get_repeat_count(reply) < MAX_WAIT_SECONDS * MS_SECOND / REPEAT_INTERVAL) return true;
    char path[MS__PATH_BYTES];
    ms_path(domain->system, barrier->as.barrier.target, path, sizeof path);
    ms__logf(domain, MS_LOG_WARN, ms__get_actor_id(barrier->owner),
             "has waited %d s for %s to finish its earlier messages or to stop; later messages "
             "for the keys that moved may now overtake them",
             (int)MAX_WAIT_SECONDS, path);
    return false;
}

void ms__barrier_handle_reply(ms_domain *domain, ms__actor_resource *barrier, ms_msg *reply) {
    ms_id owner = ms__get_actor_id(barrier->owner);
    if (!barrier->as.barrier.target) {
        bool is_from_inbox = !reply->size;
        ms__msg_free(&domain->pool, reply);
        if (is_from_inbox) domain->system->routing.on_barrier_passed(domain, owner);
        return;
    }
    ms__resource_disarm(domain, barrier);
    ms__msg_free(&domain->pool, barrier->msg);
    barrier->msg = nullptr;
    if (must_repeat(domain, barrier, reply)) {
        barrier->msg = reply;
        ms__resource_arm(domain, barrier, ms_now(domain->system) + REPEAT_INTERVAL);
        return;
    }
    ms__msg_free(&domain->pool, reply);
    /* The caller may hold a lock, so the completion goes through the inbox. That also lets one
     * ms__rebalance_release serve all the barriers that are passed in one poll. */
    ms_msg *completion = ms__msg_new_or_abort(&domain->pool, 0);
    completion->kind = MS__REPLY;
    completion->to = owner;
    completion->token = barrier->as.barrier.request ? barrier->as.barrier.request : barrier->token;
    barrier->as.barrier.target = 0;
    if (barrier->as.barrier.request) ms__resource_free(domain, barrier);
    ms__domain_post(domain, domain, completion);
}

void ms__barrier_repeat(ms_domain *domain, ms__actor_resource *barrier) {
    ms_msg *marker = barrier->msg;
    barrier->msg = nullptr;
    send_marker(domain, barrier, marker);
}

static bool is_pending_pipe(const ms__actor_resource *resource, const ms__actor *owner) {
    return resource && resource->owner == owner &&
           (resource->kind == MS__PIPED ||
            (resource->kind == MS__PIPE && ms__is_piped_work(resource)));
}

/* Whether the actor has not finished the messages ahead of `marker`. Adds to `pipes` the tokens
 * that the marker is to wait for. Later piped futures do not count, or steady traffic would never
 * pass. */
static bool has_unfinished_messages(ms_domain *domain, ms__actor *actor, const ms_msg *marker,
                                    ms__id_list *pipes) {
    if (actor->flags & (MS__DRAINING | MS__ENDING)) return true;
    ms_reader values = ms_msg_reader(marker);
    if (ms_skip(&values) && values.at < values.end) {
        for (int64_t token; ms_read_integer(&values, &token);) {
            if (is_pending_pipe(ms__resource_find(domain, (ms_token)token), actor))
                ms__id_list_add(pipes, (ms_token)token);
        }
        return pipes->count;
    }
    if (actor->flags & MS__REACTIVE && actor->current) return true; /* It receives in a handler. */
    bool has_stash = ms__size_get_count(MS_LOAD_RELAXED(actor->saved_size));
    if (has_stash && ms__has_background_work(domain, actor)) return true;
    for (uint32_t index = actor->first_resource; index;
         index = ms__resource_get_by_index(domain, index)->next) {
        const ms__actor_resource *resource = ms__resource_get_by_index(domain, index);
        if (is_pending_pipe(resource, actor)) ms__id_list_add(pipes, resource->token);
    }
    if (!has_stash) return pipes->count;
    /* The result that will unstash them is in the mailbox. */
    bool may_unstash = pipes->count;
    pipes->count = 0;
    return may_unstash;
}

void ms__return_marker(ms_domain *domain, ms__actor *actor, ms_msg *marker) {
    MS_ASSERT(marker->kind == MS__PROGRESS_MARKER);
    ms_reply_to sender = {marker->from, marker->token};
    bool is_barrier = marker->size; /* The marker of a sender under backpressure is empty. */
    ms__id_list pipes = {};
    if (is_barrier && actor && has_unfinished_messages(domain, actor, marker, &pipes)) {
        ms_reply_later(domain, sender, NOT_PASSED,
                       create_marker(domain, get_repeat_count(marker) + 1, &pipes));
        ms__msg_free(&domain->pool, marker);
    } else {
        ms_reply_later(domain, sender, MS_OK, marker);
    }
    free(pipes.ids);
}
