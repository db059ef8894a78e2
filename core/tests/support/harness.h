/* The harness of the C tests. Each test file is a program, whose `main` is in harness.c. */
#ifndef HARNESS_H
#define HARNESS_H

#include "moonstage/engine.h"

#include <string.h>

/* The timeout of a wait that must succeed: long enough for a loaded machine under a sanitizer. */
constexpr int64_t WAIT_TIMEOUT = 60 * MS_SECOND;
#define COUNT(array) (sizeof(array) / sizeof *(array))

typedef enum { WITHOUT_SYSTEM = 1, ON_SIMULATOR = 2, ON_THREADS = 4 } test_setting;

void add_test(const char *name, void (*body)(void), unsigned settings);
[[noreturn]] void fail_test(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#define TEST_ON(settings, name)                                                                    \
    static void name();                                                                            \
    __attribute__((constructor)) static void add_##name() { add_test(#name, name, settings); }     \
    static void name()

/* A UNIT has no system. A TEST gets a new one on the simulator and on 1, 2 and 16 threads. */
#define UNIT(name) TEST_ON(WITHOUT_SYSTEM, name)
#define TEST(name) TEST_ON(ON_SIMULATOR | ON_THREADS, name)
#define SIMULATED(name) TEST_ON(ON_SIMULATOR, name)
#define THREADED(name) TEST_ON(ON_THREADS, name)

void check_equal(const char *file, int line, const char *expression, int64_t expected,
                 int64_t actual);
void check_text(const char *file, int line, const char *expected, const char *actual, bool whole);

#define CHECK(condition) ((condition) ? (void)0 : fail_test(__FILE__, __LINE__, "%s", #condition))
#define EQUAL(expected, actual)                                                                    \
    check_equal(__FILE__, __LINE__, #actual, (int64_t)(expected), (int64_t)(actual))
#define OK(call) EQUAL(MS_OK, call)
#define SAME_TEXT(expected, actual) check_text(__FILE__, __LINE__, expected, actual, true)
#define CONTAINS(part, actual) check_text(__FILE__, __LINE__, part, actual, false)

/* The running test's system, and the domain of its `/user`. */
extern ms_system *sys;
extern ms_domain *user;
/* From MOONSTAGE_SEED, or else new for each run. A failure prints it. */
extern uint64_t seed;

/* Replaces the system with one that uses `config` and the current `seed`. */
void restart_system(ms_config config);
/* Returns the system's log output so far. */
const char *get_log();

/* `format` has a letter for each value: s for a string, i for an int and r for an ms_id. */
ms_msg *build_message(ms_domain *domain, const char *format, ...);
#define TELL(to, ...) CHECK(ms_send(user, to, build_message(user, __VA_ARGS__)) >= MS_OK)
/* Returns the reply if it is an integer, or else the status. */
int64_t ask_with(ms_domain *domain, ms_id to, ms_msg *msg);
#define ASK(to, ...) ask_with(user, to, build_message(user, __VA_ARGS__))

/* The next message of `/user` must start with these values. Returns the remaining values. */
ms_reader expect_prefix(const char *file, int line, ms_msg *prefix);
#define EXPECT(...) expect_prefix(__FILE__, __LINE__, build_message(user, __VA_ARGS__))
/* Exact on the simulator. On threads it detects only a message that arrives within 5 ms. */
void expect_nothing(const char *file, int line);
#define EXPECT_NOTHING() expect_nothing(__FILE__, __LINE__)

int64_t next_integer(ms_reader *values);
ms_id next_ref(ms_reader *values);
/* These two return a static buffer that is valid until the next call. Only `/user` may call them.
 */
const char *describe_values(ms_reader values);
const char *get_path(ms_id id);
void sleep_for(int64_t time);

#endif
