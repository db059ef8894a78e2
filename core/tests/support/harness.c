#include "support/harness.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { MAX_TESTS = 64, LOG_BYTES = 64 * 1024, TEXT_BYTES = 1024, TEST_TIMEOUT_SECONDS = 600 };

typedef struct {
    const char *name;
    void (*body)();
    unsigned settings;
} test;

ms_system *sys;
ms_domain *user;
uint64_t seed;

static test tests[MAX_TESTS];
static size_t test_count;
static ms_sim *sim;
static unsigned threads; /* 0 for the simulator. */
static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static char log_text[LOG_BYTES];
static size_t log_size;

void add_test(const char *name, void (*body)(void), unsigned settings) {
    if (test_count == MAX_TESTS) abort();
    tests[test_count++] = (test){name, body, settings};
}

void fail_test(const char *file, int line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s:%d: ", file, line);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fprintf(stderr, "\n%s", get_log());
    _exit(EXIT_FAILURE);
}

void check_equal(const char *file, int line, const char *expression, int64_t expected,
                 int64_t actual) {
    if (expected == actual) return;
    fail_test(file, line, "%s is %" PRId64 ", not %" PRId64, expression, actual, expected);
}

void check_text(const char *file, int line, const char *expected, const char *actual, bool whole) {
    if (whole ? strcmp(expected, actual) == 0 : strstr(actual, expected) != nullptr) return;
    fail_test(file, line, "expected [%s], got [%s]", expected, actual);
}

static void append_log(void *, const char *text, size_t size) {
    pthread_mutex_lock(&log_lock);
    if (size < LOG_BYTES - log_size) {
        memcpy(log_text + log_size, text, size);
        log_size += size;
    }
    pthread_mutex_unlock(&log_lock);
}

const char *get_log() {
    static char copy[LOG_BYTES];
    pthread_mutex_lock(&log_lock);
    memcpy(copy, log_text, LOG_BYTES);
    pthread_mutex_unlock(&log_lock);
    return copy;
}

static void destroy_system() {
    if (sys) CHECK(ms_system_destroy(sys));
    ms_sim_destroy(sim);
}

void restart_system(ms_config config) {
    destroy_system();
    config.threads = threads;
    config.simulator = sim = threads ? nullptr : ms_sim_create(seed);
    config.log_sink = append_log;
    OK(ms_system_create(&config, &sys));
    user = ms_system_main(sys);
}

ms_msg *build_message(ms_domain *domain, const char *format, ...) {
    ms_writer writer;
    ms_writer_init(&writer, domain);
    va_list values;
    va_start(values, format);
    for (; *format; format++) {
        if (*format == 's') ms_write_text(&writer, va_arg(values, const char *));
        if (*format == 'i') ms_write_integer(&writer, va_arg(values, int));
        if (*format == 'r') ms_write_ref(&writer, va_arg(values, ms_id));
    }
    va_end(values);
    return ms_writer_finish(&writer);
}

int64_t ask_with(ms_domain *domain, ms_id to, ms_msg *msg) {
    ms_msg *reply;
    int64_t result = ms_ask(domain, to, msg, WAIT_TIMEOUT, &reply);
    if (result == MS_OK) {
        ms_reader values = ms_msg_reader(reply);
        ms_read_integer(&values, &result);
    }
    ms_msg_free(domain, reply);
    return result;
}

ms_reader expect_prefix(const char *file, int line, ms_msg *prefix) {
    char expected_text[TEXT_BYTES];
    ms_reader expected = ms_msg_reader(prefix), actual;
    ms_describe(sys, expected, expected_text, sizeof expected_text);
    int status = ms_receive(user, WAIT_TIMEOUT, &actual);
    if (status < 0) fail_test(file, line, "expected %s: %s", expected_text, ms_status_name(status));
    ptrdiff_t size = expected.end - expected.at;
    if (actual.end - actual.at < size || memcmp(actual.at, expected.at, (size_t)size) != 0) {
        fail_test(file, line, "expected %s, got %s", expected_text, describe_values(actual));
    }
    ms_msg_free(user, prefix);
    actual.at += size;
    return actual;
}

void expect_nothing(const char *file, int line) {
    ms_reader actual;
    if (ms_receive(user, sim ? WAIT_TIMEOUT : 5 * MS_MILLISECOND, &actual) == MS_ETIMEOUT) return;
    fail_test(file, line, "expected no message, got %s", describe_values(actual));
}

int64_t next_integer(ms_reader *values) {
    int64_t integer = 0;
    CHECK(ms_read_integer(values, &integer));
    return integer;
}

ms_id next_ref(ms_reader *values) {
    ms_id id = 0;
    CHECK(ms_read_ref(values, &id));
    return id;
}

const char *describe_values(ms_reader values) {
    static char text[TEXT_BYTES];
    ms_describe(sys, values, text, sizeof text);
    return text;
}

const char *get_path(ms_id id) {
    static char text[TEXT_BYTES];
    ms_path(sys, id, text, sizeof text);
    return text;
}

void sleep_for(int64_t time) {
    int status = ms_wait_until(user, ms_now(sys) + time);
    while (status == MS_PENDING) status = ms_block(user, MS_FOREVER);
    OK(status);
}

/* Each run has a process of its own, so that a crash, a hang or a leak fails only that one. */
static bool run_test(const test *each, unsigned thread_count) {
    fflush(stdout);
    pid_t child = fork();
    if (child == 0) {
        alarm(TEST_TIMEOUT_SECONDS);
        threads = thread_count;
        if (each->settings != WITHOUT_SYSTEM) restart_system(ms_config_default());
        each->body();
        destroy_system();
        exit(EXIT_SUCCESS);
    }
    int status = -1;
    if (child > 0) waitpid(child, &status, 0);
    if (status == 0) return true;
    printf("FAILED %s on %u threads (wait status %d, MOONSTAGE_SEED=%" PRIu64 ")\n", each->name,
           thread_count, status, seed);
    return false;
}

/* An argument selects the tests whose names contain it. */
int main(int argc, char **argv) {
    static const unsigned thread_counts[] = {0, 1, 2, 16};
    const char *seed_text = getenv("MOONSTAGE_SEED");
    seed = seed_text ? strtoull(seed_text, nullptr, 10) : (uint64_t)time(nullptr);
    unsigned passed = 0, failed = 0;
    for (const test *each = tests; each < tests + test_count; each++) {
        if (argc > 1 && !strstr(each->name, argv[1])) continue;
        bool has_passed = true;
        for (size_t i = 0; i < COUNT(thread_counts); i++) {
            unsigned required_settings =
                thread_counts[i] ? ON_THREADS : WITHOUT_SYSTEM | ON_SIMULATOR;
            if (each->settings & required_settings) has_passed &= run_test(each, thread_counts[i]);
        }
        passed += has_passed;
        failed += !has_passed;
    }
    printf("%u passed, %u failed\n", passed, failed);
    return failed || !passed ? EXIT_FAILURE : EXIT_SUCCESS;
}
