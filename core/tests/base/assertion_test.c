/* Each test violates one invariant in a child process, which must abort. */
#include "runtime/actor/invariants.h"
#include "runtime/actor/mailbox.h"
#include "runtime/domain.h"
#include "runtime/system.h"
#include "support/harness.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static void expect_abort(void (*violate)(), const char *expected_output) {
    int descriptors[2], status;
    char output[1024] = "";
    EQUAL(0, pipe(descriptors));
    pid_t child = fork();
    CHECK(child >= 0);
    if (!child) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){});
        dup2(descriptors[1], STDERR_FILENO);
        violate();
        _exit(0);
    }
    close(descriptors[1]);
    EQUAL(child, waitpid(child, &status, 0));
    CHECK(read(descriptors[0], output, sizeof output - 1) >= 0);
    close(descriptors[0]);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
    CONTAINS(expected_output, output);
}

static ms_msg *send_to_self() {
    ms_msg *msg = build_message(user, "s", "hello");
    OK(ms_send(user, ms_self(user), msg));
    return msg;
}

static void free_after_send() { ms_msg_free(user, send_to_self()); }

static void send_twice() { ms_send(user, ms_self(user), send_to_self()); }

static void enqueue_twice() { ms__queue_push(&(ms__queue){}, send_to_self()); }

static void read_posted_message() {
    ms_msg *msg = build_message(user, "s", "hello");
    ms__domain_post(user, user, msg);
    ms_msg_reader(msg);
}

SIMULATED(use_of_a_sent_message_aborts) {
    expect_abort(free_after_send, "ownership");
    expect_abort(send_twice, "ownership");
    expect_abort(enqueue_twice, "ownership");
    expect_abort(read_posted_message, "ownership");
}

static void lock_nested(uv_mutex_t *outer, uv_mutex_t *inner) {
    uv_mutex_lock(outer);
    uv_mutex_lock(inner);
    uv_mutex_unlock(inner);
    uv_mutex_unlock(outer);
}

static void lock_in_a_cycle() {
    uv_mutex_t first, second, third;
    uv_mutex_init(&first);
    uv_mutex_init(&second);
    uv_mutex_init(&third);
    lock_nested(&first, &second);
    lock_nested(&second, &third);
    lock_nested(&third, &first);
}

static void lock_two_domains() { lock_nested(&user->lock, &sys->service->lock); }

SIMULATED(a_cycle_in_the_lock_order_aborts) {
    expect_abort(lock_in_a_cycle, "locking &first in assertion_test.c while holding &third");
    expect_abort(lock_two_domains, "lock order violation");
}

static void arm_timer_twice() {
    static ms__wheel wheel;
    ms__wheel_node node = {};
    ms__wheel_add(&wheel, &node, 1);
    ms__wheel_add(&wheel, &node, 2);
}

UNIT(adding_a_linked_wheel_node_aborts) { expect_abort(arm_timer_twice, "node->next"); }

static void enqueue_from_another_domain() {
    ms__mailbox_put(sys->service, ms__get_current_actor(user), build_message(user, "s", "hello"));
}

static void take_unaccounted_message() {
    ms__mailbox_put(user, ms__get_current_actor(user), build_message(user, "s", "hello"));
    ms__mailbox_take(user, ms__get_current_actor(user));
}

SIMULATED(invalid_mailbox_use_aborts) {
    expect_abort(enqueue_from_another_domain, "ms__is_owner_domain");
    expect_abort(take_unaccounted_message, "ms__size_includes");
}
