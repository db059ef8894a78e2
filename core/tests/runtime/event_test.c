#include "support/test_actor.h"

static int64_t subscribe(ms_domain *domain, void *topic) {
    return ms_subscribe(domain, topic, strlen(topic));
}

static void log_text(ms_log_level level, const char *text) {
    ms_log(user, level, ms_self(user), text, strlen(text));
}

TEST(a_subscriber_gets_each_event_of_its_topic_once) {
    OK(subscribe(user, "news"));
    OK(subscribe(user, "news"));
    OK(ms_publish(user, build_message(user, "si", "sport", 1)));
    OK(ms_publish(user, build_message(user, "si", "news", 2)));
    EXPECT("si", "news", 2);
    ms_unsubscribe(user, "news", strlen("news"));
    OK(ms_publish(user, build_message(user, "si", "news", 3)));
    EXPECT_NOTHING();
}

TEST(an_event_reaches_many_subscribers_until_they_restart) {
    ms_id actors[100];
    for (size_t i = 0; i < COUNT(actors); i++) {
        actors[i] = SPAWN(&test_actor, 0);
        OK(run_in(actors[i], subscribe, "add"));
    }
    TELL(actors[0], "s", "fail");
    EQUAL(0, ASK(actors[0], "s", "get"));
    OK(ms_publish(user, build_message(user, "si", "add", 4)));
    for (size_t i = 0; i < COUNT(actors); i++) EQUAL(i ? 4 : 0, ASK(actors[i], "s", "get"));
}

TEST(dead_letters_are_published_with_their_cause) {
    OK(subscribe(user, MS_TOPIC_DEAD_LETTER));
    ms_id actor = SPAWN(&test_actor, 0);
    TELL(actor, "si", "nonsense", 1);
    EXPECT("srssi", MS_TOPIC_DEAD_LETTER, actor, "unhandled", "nonsense", 1);
    ms_stop(user, actor, 0);
    TELL(actor, "s", "get");
    EXPECT("srss", MS_TOPIC_DEAD_LETTER, actor, "dead", "get");
    EQUAL(2, ms_system_inspect(sys).dead_letters);
}

TEST(a_subscriber_that_ignores_dead_letters_creates_no_further_dead_letters) {
    ms_id actor = SPAWN(&test_actor, 0);
    OK(run_in(actor, subscribe, MS_TOPIC_DEAD_LETTER));
    TELL(actor, "s", "nonsense");
    OK(ms_shutdown(sys, user, WAIT_TIMEOUT));
    EQUAL(1, ms_system_inspect(sys).dead_letters);
}

TEST(failures_are_published_with_the_decision) {
    OK(subscribe(user, MS_TOPIC_FAILURE));
    ms_id actor = SPAWN(&test_actor, 0);
    TELL(actor, "s", "fail");
    ms_reader rest = EXPECT("sr", MS_TOPIC_FAILURE, actor);
    CHECK(ms_skip(&rest) && ms_read_tag(&rest, "restart"));
}

TEST(the_log_filters_by_level_and_includes_the_path) {
    OK(subscribe(user, MS_TOPIC_LOG));
    log_text(MS_LOG_DEBUG, "hidden");
    SAME_TEXT("", get_log());
    ms_log_set_level(sys, MS_LOG_DEBUG);
    log_text(MS_LOG_DEBUG, "one\ntwo");
    CONTAINS(" debug /user: one\n    two\n", get_log());
    EXPECT("ssss", MS_TOPIC_LOG, "debug", "/user", "one\ntwo");
}

SIMULATED(repeats_are_counted_instead_of_written) {
    for (int i = 0; i < 100; i++) log_text(MS_LOG_WARN, "again");
    int lines = 0;
    for (const char *at = get_log(); *at; at++) lines += *at == '\n';
    EQUAL(10, lines);
    OK(ms_shutdown(sys, user, WAIT_TIMEOUT));
    CONTAINS("90 more like this", get_log());
}
