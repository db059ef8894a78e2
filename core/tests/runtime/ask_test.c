#include "support/test_actor.h"

static ms_token start_request(ms_id to, const char *tag) {
    ms_token token;
    OK(ms_request(user, to, build_message(user, "s", tag), &token));
    return token;
}

TEST(an_ask_is_handled_after_earlier_tells) {
    ms_id counter = SPAWN(&test_actor, 0);
    for (int i = 1; i <= 1000; i++) {
        TELL(counter, "si", "add", 1);
        EQUAL(i, ASK(counter, "s", "get"));
    }
}

TEST(a_handler_that_does_not_reply_returns_an_empty_reply) {
    ms_msg *reply;
    OK(ms_ask(user, SPAWN(&test_actor, 0), build_message(user, "si", "add", 1), WAIT_TIMEOUT,
              &reply));
    CHECK(ms_msg_reader(reply).at == ms_msg_reader(reply).end);
    ms_msg_free(user, reply);
}

TEST(a_failed_ask_returns_the_cause) {
    ms_id actor = SPAWN(&test_actor, 0);
    EQUAL(MS_EUNHANDLED, ASK(actor, "s", "nonsense"));
    EQUAL(MS_EFAILED, ASK(actor, "s", "fail"));
    ms_stop(user, actor, 0);
    EQUAL(MS_EDEAD, ASK(actor, "s", "get"));
    EQUAL(MS_EDEAD, ASK(987654, "s", "get"));
    EQUAL(MS_EDEADLOCK, ASK(ms_self(user), "s", "get"));
}

TEST(a_timeout_is_never_early_and_names_the_target) {
    ms_id actor = SPAWN(&test_actor, NAMED("silent"));
    int64_t start = ms_now(sys), timeout = 20 * MS_MILLISECOND;
    ms_msg *reply;
    EQUAL(MS_ETIMEOUT, ms_ask(user, actor, build_message(user, "s", "ignore"), timeout, &reply));
    CHECK(ms_now(sys) - start >= timeout);
    CONTAINS("/user/silent", describe_values(ms_msg_reader(reply)));
    ms_msg_free(user, reply);
}

TEST(the_reply_to_a_cancelled_request_is_dropped) {
    ms_id actor = SPAWN(&test_actor, 0);
    ms_token token = start_request(actor, "get");
    CHECK(ms_cancel(user, token) && !ms_cancel(user, token));
    TELL(actor, "si", "add", 7);
    EQUAL(7, ASK(actor, "s", "get"));
    EXPECT_NOTHING();
}

TEST(a_forwarded_ask_is_answered_by_its_new_target) {
    ms_id proxy = SPAWN(&test_actor, 0), target = SPAWN(&test_actor, 0);
    OK(ASK(target, "si", "add", 9));
    EQUAL(9, ASK(proxy, "srs", "forward", target, "get"));
}

TEST(a_pipe_delivers_the_reply_as_a_message) {
    OK(ms_pipe(user, start_request(SPAWN(&test_actor, 0), "get"), build_message(user, "s", "got"),
               WAIT_TIMEOUT));
    SAME_TEXT("true, 0", describe_values(EXPECT("s", "got")));
}

TEST(a_pipe_delivers_its_timeout) {
    ms_token token = start_request(SPAWN(&test_actor, 0), "ignore");
    OK(ms_pipe(user, token, build_message(user, "s", "got"), MS_MILLISECOND));
    const char *outcome = describe_values(EXPECT("s", "got"));
    CONTAINS("false", outcome);
    CONTAINS("no reply from", outcome);
}

TEST(a_deferred_ask_fails_when_its_actor_stops) {
    ms_id actor = SPAWN(&test_actor, 0);
    OK(ms_pipe(user, start_request(actor, "ignore"), build_message(user, "s", "got"), MS_FOREVER));
    ms_stop(user, actor, 0);
    CONTAINS("stopped before it answered", describe_values(EXPECT("s", "got")));
}

TEST(a_thread_replies_to_an_ask_that_it_deferred) {
    OK(ms_pipe(user, start_request(ms_self(user), "question"), build_message(user, "s", "got"),
               WAIT_TIMEOUT));
    EXPECT("s", "question");
    ms_token deferred;
    ms_reply_to caller = ms_defer(user, &deferred);
    ms_reply_later(user, caller, MS_OK, build_message(user, "i", 42));
    CHECK(ms_cancel(user, deferred));
    SAME_TEXT("true, 42", describe_values(EXPECT("s", "got")));
}
