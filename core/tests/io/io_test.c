#include "moonstage_io.h"
#include "support/test_actor.h"

#include <signal.h>

static ms_token request;

/* Waits for the reply to the latest request of `domain`. The result is valid until the next call.
 */
static ms_reader await_reply(ms_domain *domain, int start_status) {
    static uint8_t copy[1024];
    OK(start_status);
    int status = ms_wait_reply(domain, request, ms_deadline(domain, WAIT_TIMEOUT));
    while (status == MS_PENDING) status = ms_block(domain, MS_FOREVER);
    OK(status);
    ms_io_settle(domain, request, WAIT_TIMEOUT);
    ms_msg *reply = ms_request_end(domain, request, WAIT_TIMEOUT);
    ms_reader values = ms_msg_reader(reply);
    size_t size = (size_t)(values.end - values.at);
    CHECK(size <= sizeof copy);
    memcpy(copy, values.at, size);
    ms_msg_free(domain, reply);
    return (ms_reader){copy, copy + size};
}

static ms_handle await_handle(ms_domain *domain, int start_status) {
    ms_reader values = await_reply(domain, start_status);
    return (ms_handle)next_integer(&values);
}

static const char *read_line(ms_domain *domain, ms_handle stream) {
    return describe_values(
        await_reply(domain, ms_io_take(domain, stream, (ms_io_want){MS_IO_LINE, 100}, &request)));
}

SIMULATED(the_systems_of_a_simulation_share_their_sockets_but_not_their_handles) {
    ms_config config = *ms_system_config(sys);
    ms_system *other;
    OK(ms_system_create(&config, &other));
    ms_domain *other_user = ms_system_main(other);

    ms_handle server = await_handle(user, ms_io_listen(user, "0.0.0.0", 7000, &request));
    CONTAINS("already in use", describe_values(await_reply(
                                   other_user, ms_io_listen(other_user, "::", 7000, &request))));
    ms_handle client =
        await_handle(other_user, ms_io_connect(other_user, "127.0.0.1", 7000, &request));
    ms_handle accepted = await_handle(user, ms_io_take(user, server, (ms_io_want){}, &request));
    await_reply(other_user, ms_io_write(other_user, client, "across\n", 7, &request));
    SAME_TEXT("\"across\"", read_line(user, accepted));
    CONTAINS("closed", read_line(user, client));

    CHECK(ms_system_destroy(other));
    SAME_TEXT("nil", read_line(user, accepted));
}

static void report_cleanup(ms_domain *domain, void *context) {
    ms_send(domain, ms_own_parent(domain), build_message(domain, "s", context));
}

static int add_two_cleanup_handlers(ms_domain *domain, void **) {
    ms_token kept, cancelled;
    OK(ms_add_cleanup_handler(domain, report_cleanup, "kept", &kept));
    OK(ms_add_cleanup_handler(domain, report_cleanup, "cancelled", &cancelled));
    CHECK(ms_cancel(domain, cancelled));
    return MS_OK;
}

static int always_fail(ms_domain *, void *, ms_reader) { return MS_EFAILED; }

TEST(a_cleanup_handler_runs_at_each_restart_and_at_the_stop_unless_it_was_cancelled) {
    static const ms_behaviour holder = {.start = add_two_cleanup_handlers, .receive = always_fail};
    ms_id actor = SPAWN(&holder, 0);
    TELL(actor, "s", "fail");
    EXPECT("s", "kept");
    ms_stop(user, actor, 0);
    EXPECT("s", "kept");
    EXPECT_NOTHING();
}

TEST(an_open_request_receives_its_reply_from_the_loop_and_drops_a_late_one) {
    ms_reply_to late, timely;
    OK(ms_request_open(user, MS_FOR_WORK, &late));
    ms_msg *error = ms_request_end(user, late.token, MS_SECOND);
    EQUAL(MS_ETIMEOUT, ms_msg_status(error));
    ms_msg_free(user, error);

    OK(ms_request_open(user, MS_FOR_PEER, &timely));
    CHECK(ms_loop_enter(user));
    ms_domain *loop = ms_loop_domain(sys);
    ms_reply_later(loop, late, MS_OK, build_message(loop, "i", 1));
    ms_reply_later(loop, timely, MS_OK, build_message(loop, "i", 2));
    ms_loop_leave(user);
    request = timely.token;
    SAME_TEXT("2", describe_values(await_reply(user, MS_OK)));
}

UNIT(a_system_kills_its_child_although_the_host_has_reset_sigchld) {
    ms_config config = ms_config_default();
    ms_system *system;
    OK(ms_system_create(&config, &system));
    ms_domain *host = ms_system_main(system);
    ms_io_command command = {.arguments = (const char *[]){"sleep", "60", nullptr}};
    ms_reader reply = await_reply(host, ms_io_spawn(host, &command, &request));
    next_integer(&reply);
    pid_t child = (pid_t)next_integer(&reply);
    signal(SIGCHLD, SIG_DFL);
    CHECK(ms_system_destroy(system));
    EQUAL(-1, kill(child, 0));
}
