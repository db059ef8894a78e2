/* Asks and replies. A reply goes directly to its request's resource, not to a mailbox, so it needs
 * no search. A late reply finds no resource and is dropped. */
#include "runtime/actor/ask.h"
#include "runtime/actor/barrier.h"
#include "runtime/actor/fanout.h"
#include "runtime/actor/path.h"
#include "runtime/actor/quiescence.h"
#include "runtime/actor/send.h"
#include "runtime/actor/wait.h"
#include "runtime/domain.h"
#include "runtime/observe/event_stream.h"
#include "runtime/observe/stats.h"

constexpr int64_t ABANDONED_REPLY_TIMEOUT = 60 * MS_SECOND;
enum { MAX_EXPLANATION_BYTES = 900 };

ms_msg *ms__create_actor_error(ms_domain *domain, int status, const char *format, ms_id actor) {
    char path[MS__PATH_BYTES];
    ms_path(domain->system, actor, path, sizeof path);
    const char *placeholder = strstr(format, "%s");
    return ms_error_new(domain, status, "%.*s%s%s", (int)(placeholder - format), format, path,
                        placeholder + 2);
}

int ms_request(ms_domain *domain, ms_id to, ms_msg *msg, ms_token *request) {
    if (!msg) return MS_ENOMEM;
    ms__actor *actor = ms__get_current_actor(domain);
    ms__actor_resource *resource = ms__resource_new(domain, actor, MS__REQUEST);
    if (MS_UNLIKELY(!resource)) {
        ms__msg_free(&domain->pool, msg);
        return MS_ELIMIT;
    }
    resource->as.request.target = to;
    msg->kind = MS__ASK;
    msg->from = ms__get_actor_id(actor);
    msg->token = *request = resource->token;
    return ms__submit(domain, to, msg, false) == MS_SLOW ? MS_SLOW : MS_OK;
}

int ms_request_open(ms_domain *domain, ms_wait_kind kind, ms_reply_to *to) {
    ms__actor *actor = ms__get_current_actor(domain);
    ms__actor_resource *resource = ms__resource_new(domain, actor, MS__REQUEST);
    if (MS_UNLIKELY(!resource)) return MS_ELIMIT;
    resource->as.request.target = 0;
    resource->as.request.kind = kind;
    *to = (ms_reply_to){ms__get_actor_id(actor), resource->token};
    return MS_OK;
}

static ms_msg *create_timeout_error(ms_domain *domain, const ms__actor_resource *resource,
                                    int64_t waited) {
    if (!resource->as.request.target) {
        return ms_error_new(domain, MS_ETIMEOUT, "no answer within %g s",
                            (double)waited / MS_SECOND);
    }
    char buffer[MAX_EXPLANATION_BYTES];
    ms__text text = ms__text_init(buffer, sizeof buffer);
    if (resource->entity_ask) {
        domain->system->routing.explain_timeout(&text, domain, resource, waited);
        return ms_error_new(domain, MS_ETIMEOUT, "%s", buffer);
    }
    ms__text_print(&text, "no reply from ");
    ms__text_add_path(&text, domain->system, resource->as.request.target);
    ms__text_print(&text, " within %g s: ", (double)waited / MS_SECOND);
    ms__text_add_activity(&text, domain->system, ms__get_actor_id(resource->owner),
                          resource->as.request.target);
    return ms_error_new(domain, MS_ETIMEOUT, "%s", buffer);
}

static void finish_pipe(ms_domain *domain, ms__actor_resource *resource, ms_msg *reply) {
    bool has_timed_out = reply && reply->status == MS_ETIMEOUT;
    ms_writer flag;
    ms_writer_init(&flag, domain);
    ms_write_boolean(&flag, reply && reply->status == MS_OK);
    size_t prefix = resource->msg->size, flag_size = ms_writer_offset(&flag);
    ms_msg *outcome =
        ms__msg_new_or_abort(&domain->pool, prefix + flag_size + (reply ? reply->size : 0));
    memcpy(outcome->data, resource->msg->data, prefix);
    memcpy(outcome->data + prefix, flag.base, flag_size);
    if (reply) memcpy(outcome->data + prefix + flag_size, reply->data, reply->size);
    ms__msg_free(&domain->pool, reply);
    ms__resource_disarm(domain, resource);
    ms__count_awaited_pipe(domain, resource, -1);
    resource->kind = MS__PIPED;
    /* A long poll that is renewed after each timeout is periodic, and must not delay a shutdown. */
    if (has_timed_out && MS_LOAD_RELAXED(domain->system->draining))
        outcome->flags |= MS__CAUSED_BY_TICK;
    outcome->kind = MS__TICK;
    outcome->token = resource->token;
    ms__deliver(domain, ms__get_actor_id(resource->owner), outcome);
}

void ms__expire_pipe(ms_domain *domain, ms__actor_resource *resource) {
    finish_pipe(domain, resource,
                create_timeout_error(domain, resource, resource->as.request.timeout));
}

void ms__handle_reply(ms_domain *domain, ms_msg *reply) {
    ms__actor_resource *resource = ms__resource_find(domain, reply->token);
    if (resource && MS_UNLIKELY(reply->status)) {
        reply = ms__fanout_count_reply(domain, resource, reply);
        if (!reply) return;
    }
    if (MS_LIKELY(resource && resource->kind == MS__REQUEST && !resource->msg)) {
        resource->msg = reply;
        if (resource->owner->wait_resource == ms__get_token_index(resource->token)) {
            ms__wake(domain, resource->owner);
        }
    } else if (resource && resource->kind == MS__PIPE) {
        finish_pipe(domain, resource, reply);
    } else if (resource && resource->kind == MS__BARRIER) {
        ms__barrier_handle_reply(domain, resource, reply);
    } else {
        if (resource && resource->kind == MS__BACKPRESSURE_WAIT) ms__wake(domain, resource->owner);
        ms__msg_free(&domain->pool, reply);
    }
}

static ms__actor_resource *find_own_request(ms_domain *domain, ms_token request) {
    ms__actor_resource *resource = ms__resource_find(domain, request);
    return resource && resource->kind == MS__REQUEST &&
                   resource->owner == ms__get_current_actor(domain)
               ? resource
               : nullptr;
}

int ms_request_peek(ms_domain *domain, ms_token request, const ms_msg **reply) {
    ms__actor_resource *resource = find_own_request(domain, request);
    if (!resource) return MS_ENOENT;
    if (!resource->msg) ms__domain_poll(domain);
    *reply = resource->msg;
    return resource->msg ? MS_OK : MS_PENDING;
}

static MS_NOINLINE ms__state get_io_wait_state(ms_domain *domain,
                                               const ms__actor_resource *resource,
                                               int64_t deadline) {
    bool has_deadline_or_caller =
        ms_has_pending_reply(domain) || (deadline != MS_FOREVER && ms_is_reactive(domain));
    return resource->as.request.kind == MS_FOR_PEER && !has_deadline_or_caller ? MS__WAIT_PEER
                                                                               : MS__WAIT_IO;
}

int ms_wait_reply(ms_domain *domain, ms_token request, int64_t deadline) {
    ms__actor *actor = ms__get_current_actor(domain);
    ms__actor_resource *resource = find_own_request(domain, request);
    if (!resource) return MS_ENOENT;
    if (resource->msg) return MS_OK;
    if (MS_UNLIKELY(resource->as.request.target == ms__get_actor_id(actor))) return MS_EDEADLOCK;
    actor->wait_resource = ms__get_token_index(request);
    MS_STORE_RELAXED(actor->waits_on, resource->as.request.target);
    if (MS_UNLIKELY(resource->entity_ask))
        deadline = domain->system->routing.schedule_probe(domain, resource, deadline);
    ms__state state = MS_LIKELY(resource->as.request.target)
                          ? MS__WAIT_REPLY
                          : get_io_wait_state(domain, resource, deadline);
    return ms__suspend(domain, actor, state, deadline);
}

ms_msg *ms_request_get_timeout_error(ms_domain *domain, ms_token request, int64_t waited) {
    ms__actor_resource *resource = find_own_request(domain, request);
    if (resource && waited) resource->has_timed_out = true;
    return resource ? create_timeout_error(domain, resource, waited) : nullptr;
}

ms_msg *ms_request_end(ms_domain *domain, ms_token request, int64_t waited) {
    ms__actor_resource *resource = find_own_request(domain, request);
    if (!resource) return nullptr;
    ms_msg *reply =
        MS_LIKELY(resource->msg) ? resource->msg : create_timeout_error(domain, resource, waited);
    resource->msg = nullptr;
    ms__resource_free(domain, resource);
    return reply;
}

int ms_pipe(ms_domain *domain, ms_token request, ms_msg *prefix, int64_t timeout) {
    if (!prefix) return MS_ENOMEM;
    ms__actor_resource *resource = find_own_request(domain, request);
    if (!resource) {
        ms__msg_free(&domain->pool, prefix);
        return MS_ENOENT;
    }
    ms_msg *reply = resource->msg;
    resource->kind = MS__PIPE;
    resource->msg = prefix;
    resource->as.request.timeout = timeout;
    resource->delays_shutdown = timeout != MS_FOREVER && !ms__get_tick_flag(resource->owner);
    ms__count_awaited_pipe(domain, resource, 1);
    ms__count_pending_resource(resource, 1);
    if (reply) {
        finish_pipe(domain, resource, reply);
    } else {
        int64_t deadline = ms_deadline(domain, timeout);
        if (resource->entity_ask)
            deadline = domain->system->routing.schedule_probe(domain, resource, deadline);
        ms__resource_arm(domain, resource, deadline);
    }
    return MS_OK;
}

void ms_reply_later(ms_domain *domain, ms_reply_to to, int status, ms_msg *msg) {
    if (!to.asker || !msg) {
        ms__msg_free(&domain->pool, msg);
        return;
    }
    msg->kind = MS__REPLY;
    msg->status = (int8_t)status;
    msg->token = to.token;
    ms__deliver(domain, to.asker, msg);
}

void ms__reply_with_error(ms_domain *domain, ms_reply_to to, const ms_msg *error) {
    if (error) ms_reply_later(domain, to, error->status, ms__msg_copy(&domain->pool, error));
}

/* Returns the message of the running handler, skipping one that a plain receive has taken since. */
static MS_INLINE ms_msg *get_handled_msg(const ms_domain *domain) {
    ms_msg *msg = ms__get_current_actor(domain)->current;
    return msg && MS_UNLIKELY(msg->flags & MS__TAKEN) ? msg->next : msg;
}

static MS_INLINE bool needs_reply(const ms_msg *msg) {
    return msg && msg->kind == MS__ASK && !(msg->flags & (MS__ANSWERED | MS__STASHED));
}

/* Borrows `msg`. Marks it as answered and returns its reply address, which is zero if it needs no
 * reply. */
static ms_reply_to claim_reply_address(ms_msg *msg) {
    if (!needs_reply(msg)) return (ms_reply_to){};
    msg->flags |= MS__ANSWERED;
    return (ms_reply_to){msg->from, msg->token};
}

bool ms_has_pending_reply(const ms_domain *domain) { return needs_reply(get_handled_msg(domain)); }

void ms_reply(ms_domain *domain, int status, ms_msg *msg) {
    if (!msg) {
        status = MS_EFAILED;
        msg = ms_error_new(domain, status, "the reply is too large");
    }
    ms_reply_later(domain, claim_reply_address(get_handled_msg(domain)), status, msg);
}

ms_reply_to ms_defer(ms_domain *domain, ms_token *deferred_reply) {
    ms__actor *actor = ms__get_current_actor(domain);
    ms_reply_to to = claim_reply_address(actor->current);
    ms__actor_resource *resource =
        to.asker ? ms__resource_new(domain, actor, MS__DEFERRED_REPLY) : nullptr;
    if (resource) resource->as.deferred_reply = to;
    if (resource) ms__count_pending_resource(resource, 1);
    *deferred_reply = resource ? resource->token : 0;
    return to;
}

void ms_deferred_reply_abandon(ms_domain *domain, ms_token deferred_reply) {
    ms__actor_resource *resource = ms__resource_find(domain, deferred_reply);
    if (resource && resource->kind == MS__DEFERRED_REPLY)
        ms__resource_arm(domain, resource, ms_deadline(domain, ABANDONED_REPLY_TIMEOUT));
}

int ms_forward(ms_domain *domain, ms_id to, ms_msg *msg) {
    if (!msg) return MS_ENOMEM;
    ms_reply_to asker = claim_reply_address(ms__get_current_actor(domain)->current);
    if (!asker.asker) return ms_send(domain, to, msg);
    msg->kind = MS__ASK;
    msg->from = asker.asker;
    msg->token = asker.token;
    return ms__submit(domain, to, msg, false) == MS_SLOW ? MS_SLOW : MS_OK;
}

void ms_unhandled(ms_domain *domain) {
    ms__actor *actor = ms__get_current_actor(domain);
    ms_msg *copy = actor->current ? ms__msg_copy(&domain->pool, actor->current) : nullptr;
    if (!copy) return;
    if (!claim_reply_address(actor->current).asker) copy->kind = MS__TELL;
    ms__report_dead_letter(domain, ms__get_actor_id(actor), copy, MS_EUNHANDLED);
}
