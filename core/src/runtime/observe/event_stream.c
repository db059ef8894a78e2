/* The local event stream, and the reporting of dead letters. */
#include "runtime/observe/event_stream.h"
#include "message/format.h"
#include "runtime/actor/backpressure.h"
#include "runtime/actor/barrier.h"
#include "runtime/observe/log.h"
#include "runtime/observe/topics.h"

enum { MAX_DESCRIPTION_BYTES = 200 };

int ms_subscribe(ms_domain *domain, const char *name, size_t size) {
    return ms__topic_subscribe(domain, &domain->system->events, name, size);
}

void ms_unsubscribe(ms_domain *domain, const char *name, size_t size) {
    ms__topic_unsubscribe(domain, &domain->system->events, name, size);
}

bool ms__has_subscribers(ms_system *system, const char *topic) {
    if (!MS_LOAD_RELAXED(system->events.count)) return false;
    uv_mutex_lock(&system->topics_lock);
    bool found = ms__map_find(&system->events.by_name, topic, strlen(topic));
    uv_mutex_unlock(&system->topics_lock);
    return found;
}

int ms_publish(ms_domain *domain, ms_msg *msg) {
    if (!msg) return MS_ENOMEM;
    int status = ms__topic_send(domain, &domain->system->events, msg);
    ms__msg_free(&domain->pool, msg);
    return status;
}

void ms__publish_notification(ms_domain *domain, ms_msg *msg) {
    if (!msg) return;
    ms_id slow_target = domain->backpressure.target; /* This may be nested in another send. */
    bool must_wait = domain->backpressure.must_wait;
    bool forces_delivery = ms__force_delivery(domain, false);
    msg->flags |= MS__NOTIFICATION;
    ms_publish(domain, msg);
    ms__force_delivery(domain, forces_delivery);
    domain->backpressure.target = slow_target;
    domain->backpressure.must_wait = must_wait;
}

static const char *describe_cause(int status) {
    if (status == MS_EUNHANDLED) return "no handler matches";
    if (status == MS_EUNREACHABLE) return "its node is unreachable";
    if (status == MS_EOVERSIZE) return "the message is too large to cross a link";
    return status == MS_EFULL ? "the mailbox is full" : "the actor has stopped";
}

/* The libraries' tags start with "$", and their protocols tolerate a receiver that has just
 * stopped. */
bool ms__is_internal_msg(const ms_msg *msg) {
    ms_reader reader = ms_msg_reader(msg);
    ms_value tag;
    return ms_read(&reader, &tag) && tag.type == MS_STRING && tag.as.string.size &&
           tag.as.string.data[0] == '$';
}

static void report_dead_letter(ms_domain *domain, ms_id to, const ms_msg *msg, int status) {
    ms_system *system = domain->system;
    char description[MAX_DESCRIPTION_BYTES], path[MS__PATH_BYTES],
        buffer[2 * MAX_DESCRIPTION_BYTES];
    /* The user chose the overflow policy, and the caller of an ask gets an error: neither needs a
     * warning. */
    bool is_expected = status == MS_EFULL || (msg->kind == MS__ASK && status != MS_EUNHANDLED) ||
                       (status == MS_EDEAD && ms__is_internal_msg(msg));
    ms_log_level level = is_expected ? MS_LOG_DEBUG : MS_LOG_WARN;
    bool logged = ms_log_enabled(system, level);
    if (logged || msg->kind == MS__ASK)
        ms_describe(system, ms_msg_reader(msg), description, sizeof description);
    if (msg->kind == MS__ASK) {
        ms_path(system, to, path, sizeof path);
        ms_reply_later(domain, (ms_reply_to){msg->from, msg->token}, status,
                       ms_error_new(domain, status, "%s did not take %s: %s", path, description,
                                    describe_cause(status)));
    }
    if (logged) {
        ms__text text = ms__text_init(buffer, sizeof buffer);
        ms__text_print(&text, "dead letter (%s): %s", describe_cause(status), description);
        ms__log(domain, level, to, (uint64_t)status, text.data, text.size);
    }
    if (!ms__has_subscribers(system, MS_TOPIC_DEAD_LETTER)) return;
    ms_writer writer;
    ms_writer_init(&writer, domain);
    ms_write_text(&writer, MS_TOPIC_DEAD_LETTER);
    ms_write_ref(&writer, to);
    ms_write_text(&writer, ms_status_name(status));
    ms_write_encoded(&writer, msg->data, msg->size);
    ms__publish_notification(domain, ms_writer_finish(&writer));
}

void ms__report_dead_letter(ms_domain *domain, ms_id to, ms_msg *msg, int status) {
    if (msg->kind == MS__PROGRESS_MARKER) {
        ms__return_marker(domain, ms__find_actor(domain->system, to), msg);
        return;
    }
    if (msg->kind <= MS__ASK && !(msg->flags & MS__NOTIFICATION)) {
        MS_ADD_SINGLE_WRITER(domain->dead_letter_count, 1);
        report_dead_letter(domain, to, msg, status);
    }
    ms__msg_free(&domain->pool, msg);
}
