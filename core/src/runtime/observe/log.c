/* The log. Of the records that share a deduplication key, ten a second are written and the rest are
 * counted. */
#include "runtime/observe/log.h"
#include "base/stderr_queue.h"
#include "moonstage_log.h"
#include "runtime/event_loop.h"
#include "runtime/observe/event_stream.h"
#include "runtime/system.h"

#include <inttypes.h>

enum { MAX_REPEATS_PER_SECOND = 10, MAX_RECORD_BYTES = 16 * 1024, MAX_SHORT_RECORD_BYTES = 1024 };

static const char *const LEVEL_NAMES[] = {"debug", "info", "warn", "error"};

bool ms_log_enabled(const ms_system *system, ms_log_level level) {
    return level >= MS_LOAD_RELAXED(system->log_level);
}

void ms_log_set_level(ms_system *system, ms_log_level level) {
    MS_STORE_RELAXED(system->log_level, level);
}

static void add_time(ms__text *line, ms_system *system) {
    if (system->platform->is_virtual) {
        ms__text_print(line, "%.3fs", (double)ms_now(system) / MS_SECOND);
        return;
    }
    ms__text_add_timestamp(line, ms_wall_clock(system));
}

void ms_log_to_stderr(const char *text, size_t size) { ms__stderr_enqueue(text, size); }

/* Under the log's lock. Continuation lines are indented, so that no text can forge a record. */
static void write_record(ms_system *system, ms_log_level level, const char *path, const char *text,
                         size_t size) {
    char buffer[MAX_RECORD_BYTES + 1];
    ms__text line = ms__text_init(buffer, MAX_RECORD_BYTES);
    add_time(&line, system);
    ms__text_print(&line, " %-5s %s%s", LEVEL_NAMES[level], path, *path ? ": " : "");
    ms__text_escape(&line, text, size, "\n    ");
    buffer[line.size++] = '\n';
    if (system->config.log_sink) {
        system->config.log_sink(system->config.log_context, buffer, line.size);
    } else {
        ms_log_to_stderr(buffer, line.size);
    }
}

static void close_window(ms_system *system, ms__log_repeat *repeat) {
    if (repeat->count > MAX_REPEATS_PER_SECOND) {
        char buffer[MAX_SHORT_RECORD_BYTES];
        ms__text text = ms__text_init(buffer, sizeof buffer);
        ms__text_print(&text, "%" PRIu32 " more like this were not shown: %s",
                       repeat->count - MAX_REPEATS_PER_SECOND, repeat->sample);
        write_record(system, repeat->level, "", text.data, text.size);
    }
    repeat->count = 0;
}

void ms__log_flush(ms_system *system) {
    uv_mutex_lock(&system->log_lock);
    for (int i = 0; i < MS__LOG_REPEAT_SLOTS; i++) close_window(system, &system->log_repeats[i]);
    uv_mutex_unlock(&system->log_lock);
    ms__stderr_dispatch(!ms__holds_loop);
}

static void publish_record(ms_domain *domain, ms_log_level level, const char *path,
                           const char *text, size_t size) {
    /* A record logged while handling an event is not published, or a subscriber could loop
     * indefinitely. */
    ms__actor *actor = ms__get_current_actor(domain);
    if (actor && actor->current && actor->current->flags & MS__NOTIFICATION) return;
    if (!ms__has_subscribers(domain->system, MS_TOPIC_LOG)) return;
    ms_writer writer;
    ms_writer_init(&writer, domain);
    ms_write_text(&writer, MS_TOPIC_LOG);
    ms_write_text(&writer, LEVEL_NAMES[level]);
    ms_write_text(&writer, path);
    ms_write_string(&writer, text, size);
    ms__publish_notification(domain, ms_writer_finish(&writer));
}

void ms__log(ms_domain *domain, ms_log_level level, ms_id actor, uint64_t dedup_key,
             const char *text, size_t size) {
    ms_system *system = domain->system;
    if (!ms_log_enabled(system, level)) return;
    char path[MS__PATH_BYTES] = "";
    if (actor) ms_path(system, actor, path, sizeof path);
    int64_t now = ms_now(system);
    ms__log_repeat *repeat =
        &system->log_repeats[ms__hash(&dedup_key, sizeof dedup_key) % MS__LOG_REPEAT_SLOTS];

    uv_mutex_lock(&system->log_lock);
    if (repeat->dedup_key != dedup_key || now - repeat->since >= MS_SECOND)
        close_window(system, repeat);
    if (!repeat->count) *repeat = (ms__log_repeat){dedup_key, now, 0, level, ""};
    bool is_written = ++repeat->count <= MAX_REPEATS_PER_SECOND;
    if (is_written) write_record(system, level, path, text, size);
    if (repeat->count == MAX_REPEATS_PER_SECOND + 1) {
        const char *newline = memchr(text, '\n', size);
        ms__text sample = ms__text_init(repeat->sample, sizeof repeat->sample);
        ms__text_print(&sample, "%s%s", path, *path ? ": " : "");
        ms__text_add(&sample, text, newline ? (size_t)(newline - text) : size);
    }
    uv_mutex_unlock(&system->log_lock);
    if (!is_written) return;
    /* The loop sends the heartbeats, and the service domain's lock is shared with the timer thread.
     */
    ms__stderr_dispatch(!ms__holds_loop && domain != system->service);
    publish_record(domain, level, path, text, size);
}

void ms_log(ms_domain *domain, ms_log_level level, ms_id actor, const char *text, size_t size) {
    ms__log(domain, level, actor, ms__hash(text, size) ^ actor, text, size);
}

void ms__logf(ms_domain *domain, ms_log_level level, ms_id actor, const char *format, ...) {
    char buffer[MAX_SHORT_RECORD_BYTES];
    ms__text text = ms__text_init(buffer, sizeof buffer);
    va_list arguments;
    va_start(arguments, format);
    ms__text_vprint(&text, format, arguments);
    va_end(arguments);
    ms_log(domain, level, actor, text.data, text.size);
}
