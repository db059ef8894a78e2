#include "support/test_actor.h"

#include <pthread.h>

enum { THREADS = 8, ROUNDS = 20, ASKS = 25 };

static void *attach_and_ask(void *counter) {
    for (int round = 0; round < ROUNDS; round++) {
        ms_domain *domain = ms_attach(sys);
        CHECK(domain);
        for (int i = 0; i < ASKS; i++) {
            OK(ask_with(domain, *(ms_id *)counter, build_message(domain, "si", "add", 1)));
        }
        ms_id child = spawn_in(domain, &test_actor, (ms_spawn_options){});
        ms_send(domain, child, build_message(domain, "srs", "forward", ms_self(domain), "late"));
        ms_detach(domain);
    }
    return nullptr;
}

THREADED(many_threads_attach_ask_and_detach) {
    ms_id counter = SPAWN(&test_actor, 0);
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        OK(pthread_create(&threads[i], nullptr, attach_and_ask, &counter));
    for (int i = 0; i < THREADS; i++) OK(pthread_join(threads[i], nullptr));
    EQUAL(THREADS * ROUNDS * ASKS, ASK(counter, "s", "get"));
}

TEST(detaching_stops_the_children_and_ends_the_actor) {
    ms_domain *domain = ms_attach(sys);
    ms_id attached = ms_self(domain),
          child = spawn_in(domain, &reporting_test_actor, (ms_spawn_options){});
    CONTAINS("/system/", get_path(attached));
    EXPECT("sr", "started", child);
    OK(ms_watch(user, attached));
    ms_detach(domain);
    EXPECT("sr", "stopped", child);
    EXPECT("srs", "terminated", attached, "normal");
    EQUAL(MS_EDEAD, ASK(attached, "s", "get"));
}

TEST(repeated_attaching_leaks_no_domains) {
    for (int i = 0; i < 5000; i++) {
        ms_domain *domain = ms_attach(sys);
        CHECK(domain);
        ms_detach(domain);
    }
}
