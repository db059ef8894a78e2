/* The queue of log records for stderr, and its writer thread. */
#include "base/stderr_queue.h"

#include "base/text.h"
#include "base/thread.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <unistd.h>
#include <uv.h>

/* Above BACKPRESSURE_BYTES, threads that may wait are limited to the rate of stderr's reader. */
enum { BACKPRESSURE_BYTES = 1 << 20, MAX_QUEUED_BYTES = 2 * BACKPRESSURE_BYTES };
/* How long a thread waits for its own record before the queue is considered congested. */
constexpr int64_t RECORD_TIMEOUT = 100 * MS_MILLISECOND;
/* Backpressure ends when stderr has accepted nothing for this long. */
constexpr int64_t STALL_TIMEOUT = MS_SECOND;
constexpr int64_t EXIT_STALL_TIMEOUT = 3 * MS_SECOND;
constexpr int64_t EXIT_TIMEOUT = 30 * MS_SECOND;

typedef struct queued_record {
    struct queued_record *next;
    size_t size, written_size;
    char text[];
} queued_record;

/* Invariant: only the thread that set `has_writer` removes or modifies `head`. */
static struct stderr_queue {
    uv_mutex_t lock;
    uv_cond_t progress;
    queued_record *head, *tail;
    size_t queued_bytes;
    uint64_t enqueued_count, written_count, dropped_count;
    int64_t progress_time;
    bool has_writer;
    bool is_congested; /* Until the queue is empty, no thread waits for its own record. */
} queue;

static int64_t get_time() { return (int64_t)uv_hrtime(); }

/* In a forked child, the queued records and the writer thread are the parent's. */
static void reset_queue() {
    queue = (struct stderr_queue){};
    uv_mutex_init(&queue.lock);
    uv_cond_init(&queue.progress);
}

__attribute__((constructor)) static void initialize_queue() {
    reset_queue();
    pthread_atfork(nullptr, nullptr, reset_queue);
}

static bool append_record(const char *text, size_t size) {
    queued_record *record = malloc(sizeof *record + size);
    if (!record) return false;
    *record = (queued_record){.size = size};
    memcpy(record->text, text, size);
    if (!queue.head) queue.progress_time = get_time();
    *(queue.head ? &queue.tail->next : &queue.head) = record;
    queue.tail = record;
    queue.queued_bytes += size;
    queue.enqueued_count++;
    return true;
}

static void report_dropped_records() {
    if (!queue.dropped_count || queue.queued_bytes > BACKPRESSURE_BYTES) return;
    char buffer[160];
    ms__text text = ms__text_init(buffer, sizeof buffer);
    uv_timeval64_t now = {};
    uv_gettimeofday(&now);
    ms__text_add_timestamp(&text, now.tv_sec * 1'000'000 + now.tv_usec);
    ms__text_print(&text,
                   " warn  %" PRIu64 " log records were dropped: stderr was not being read\n",
                   queue.dropped_count);
    if (append_record(text.data, text.size)) queue.dropped_count = 0;
}

void ms__stderr_enqueue(const char *record, size_t size) {
    uv_mutex_lock(&queue.lock);
    report_dropped_records();
    /* Records are dropped until the report is queued, so that it marks a single gap. */
    if (queue.dropped_count || queue.queued_bytes + size > MAX_QUEUED_BYTES ||
        !append_record(record, size)) {
        queue.dropped_count++;
    }
    uv_mutex_unlock(&queue.lock);
}

static bool poll_stderr(int timeout_ms) {
    struct pollfd descriptor = {.fd = STDERR_FILENO, .events = POLLOUT};
    return poll(&descriptor, 1, timeout_ms) == 1 && descriptor.revents == POLLOUT;
}

/* Makes one write call for the first record, with the lock released. If not `may_block`, returns
 * false instead unless stderr is ready for the whole record. A write error discards the record. */
static bool write_first_record(bool may_block) {
    MS_ASSERT(queue.has_writer && queue.head);
    queued_record *record = queue.head;
    size_t size = record->size - record->written_size;
    uv_mutex_unlock(&queue.lock);
    bool is_ready = may_block || (size <= PIPE_BUF && poll_stderr(0));
    ssize_t result = is_ready ? write(STDERR_FILENO, record->text + record->written_size, size) : 0;
    if (result < 0) {
        bool is_transient = errno == EINTR || errno == EAGAIN;
        if (is_transient && may_block) poll_stderr(-1);
        result = is_transient ? 0 : (ssize_t)size;
    }
    uv_mutex_lock(&queue.lock);
    if (result) queue.progress_time = get_time();
    record->written_size += (size_t)result;
    if (record->written_size < record->size) return result > 0;
    queue.head = record->next;
    queue.queued_bytes -= record->size;
    queue.written_count++;
    free(record);
    report_dropped_records();
    if (!queue.head) queue.is_congested = false;
    uv_cond_broadcast(&queue.progress);
    return true;
}

static void *run_writer(void *) {
    uv_mutex_lock(&queue.lock);
    while (queue.head) write_first_record(true);
    queue.has_writer = false;
    uv_mutex_unlock(&queue.lock);
    return nullptr;
}

/* If no thread can be created, the next dispatch tries again. */
static void ensure_writer() {
    if (queue.head && !queue.has_writer)
        queue.has_writer = !ms__start_detached_thread(run_writer, nullptr);
}

/* Writes on this thread or waits for the writer. Returns false once `deadline` has passed. */
static bool advance_queue(int64_t deadline) {
    int64_t remaining = deadline - get_time();
    if (remaining <= 0) return false;
    if (!queue.has_writer) {
        queue.has_writer = true;
        bool has_written = write_first_record(false);
        queue.has_writer = false;
        if (has_written) return true;
        ensure_writer();
    }
    uv_cond_timedwait(&queue.progress, &queue.lock, (uint64_t)remaining);
    return true;
}

void ms__stderr_dispatch(bool may_wait) {
    uv_mutex_lock(&queue.lock);
    uint64_t target_count = queue.enqueued_count;
    int64_t deadline = get_time() + RECORD_TIMEOUT;
    while (may_wait && !queue.is_congested && queue.written_count < target_count) {
        if (!advance_queue(deadline)) queue.is_congested = true;
    }
    while (may_wait && queue.queued_bytes > BACKPRESSURE_BYTES &&
           advance_queue(queue.progress_time + STALL_TIMEOUT)) {
    }
    ensure_writer();
    uv_mutex_unlock(&queue.lock);
}

/* The priority puts it after the exit handlers and the other destructors, which may log. */
__attribute__((destructor(101))) static void flush_at_exit() {
    uv_mutex_lock(&queue.lock);
    int64_t start = get_time();
    while (queue.head &&
           advance_queue(ms__min(ms__max(queue.progress_time, start) + EXIT_STALL_TIMEOUT,
                                 start + EXIT_TIMEOUT))) {
    }
    uv_mutex_unlock(&queue.lock);
}
