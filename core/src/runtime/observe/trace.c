/* Tracing: publishes each message as an actor receives it. */
#include "runtime/observe/trace.h"
#include "runtime/observe/event_stream.h"
#include "runtime/system.h"

enum { MAX_DESCRIPTION_BYTES = 200 };

void ms_trace(ms_system *system, bool on) { MS_STORE_RELAXED(system->tracing, on); }

MS_NOINLINE void ms__trace_message(ms_domain *domain, const ms__actor *actor, const ms_msg *msg) {
    if (msg->flags & MS__NOTIFICATION) return; /* Otherwise a subscriber would loop indefinitely. */
    char path[MS__PATH_BYTES], description[MAX_DESCRIPTION_BYTES];
    ms_path(domain->system, ms__get_actor_id(actor), path, sizeof path);
    ms_describe(domain->system, ms_msg_reader(msg), description, sizeof description);
    ms_writer writer;
    ms_writer_init(&writer, domain);
    ms_write_text(&writer, MS_TOPIC_TRACE);
    ms_write_text(&writer, path);
    ms_write_text(&writer, msg->kind == MS__ASK ? "ask" : "tell");
    ms_write_text(&writer, description);
    ms__publish_notification(domain, ms_writer_finish(&writer));
}
