#include "support/test_actor.h"

static ms_id find_actor(ms_id base, const char *path) {
    return ms_lookup(sys, base, path, strlen(path));
}

static int try_spawn(ms_spawn_options options) {
    ms_id id;
    return ms_spawn_native(user, &test_actor, nullptr, &options, &id);
}

static unsigned get_domain_index(ms_id id) {
    ms_actor_stats stats;
    CHECK(ms_actor_inspect(sys, id, &stats));
    return stats.domain;
}

static void stop_and_wait(ms_id id) {
    OK(ms_watch(user, id));
    ms_stop(user, id, 0);
    EXPECT("sr", "terminated", id);
}

TEST(paths_follow_the_hierarchy) {
    ms_id a = SPAWN(&test_actor, NAMED("a"));
    ms_id b = spawn_under(a, &test_actor, (ms_spawn_options){NAMED("b")});
    SAME_TEXT("/user/a/b", get_path(b));
    EQUAL(a, ms_parent(sys, b));
    EQUAL(ms_self(user), ms_parent(sys, a));
    EQUAL(b, find_actor(0, "/user/a/b"));
    EQUAL(b, find_actor(a, "b"));
    EQUAL(a, find_actor(b, ".."));
    EQUAL(0, find_actor(0, "/user/b"));
}

TEST(the_path_of_any_named_or_unnamed_actor_resolves_to_it) {
    ms_id ids[] = {SPAWN(&test_actor, NAMED("a/b")), SPAWN(&test_actor, NAMED("..")),
                   SPAWN(&test_actor, NAMED("$1")),  SPAWN(&test_actor, NAMED("%41\0\n")),
                   SPAWN(&test_actor, NAMED("")),    SPAWN(&test_actor, 0)};
    for (size_t i = 0; i < COUNT(ids); i++) EQUAL(ids[i], find_actor(0, get_path(ids[i])));
    ms_id children[COUNT(ids)];
    EQUAL(COUNT(ids), ms_children(sys, ms_self(user), children, COUNT(children)));
    CHECK(memcmp(ids, children, sizeof ids) == 0);
}

TEST(a_name_is_taken_until_its_actor_has_stopped) {
    ms_id first = SPAWN(&test_actor, NAMED("a"));
    EQUAL(MS_EEXIST, try_spawn((ms_spawn_options){NAMED("a")}));
    stop_and_wait(first);
    EQUAL(0, find_actor(0, "/user/a"));
    CHECK(SPAWN(&test_actor, NAMED("a")) != first);
}

TEST(a_stale_id_never_reaches_a_new_actor) {
    ms_id first = SPAWN(&test_actor, 0);
    stop_and_wait(first);
    for (int i = 0; i < 1500; i++) {
        ms_id next = SPAWN(&test_actor, 0);
        CHECK(next != first);
        EQUAL(MS_EDEAD, ASK(first, "s", "get"));
        stop_and_wait(next);
    }
}

TEST(options_choose_the_domain) {
    ms_config config = ms_config_default();
    config.dispatchers[config.dispatcher_count++] = (ms_dispatcher){"db", 2};
    restart_system(config);
    ms_id plain = SPAWN(&test_actor, 0), near = SPAWN(&test_actor, .near = plain);
    ms_id isolated = SPAWN(&test_actor, .isolated = true),
          db = SPAWN(&test_actor, .dispatcher = "db");
    EQUAL(get_domain_index(plain), get_domain_index(near));
    ms_domain_stats stats;
    CHECK(ms_domain_inspect(sys, get_domain_index(isolated), &stats) && stats.isolated);
    CHECK(ms_domain_inspect(sys, get_domain_index(db), &stats));
    SAME_TEXT("db", stats.dispatcher);
    EQUAL(0, ASK(isolated, "s", "get"));
    EQUAL(0, ASK(db, "s", "get"));
}

TEST(invalid_options_are_rejected) {
    EQUAL(MS_ENOENT, try_spawn((ms_spawn_options){.dispatcher = "missing"}));
    EQUAL(MS_EINVAL, try_spawn((ms_spawn_options){.near = 123456}));
    ms_id id;
    EQUAL(MS_EINVAL, ms_spawn_native(user, &(ms_behaviour){}, nullptr, nullptr, &id));
}

SIMULATED(spawning_fails_at_the_actor_limit) {
    ms_config config = ms_config_default();
    config.max_actors = 1000;
    restart_system(config);
    ms_id last = SPAWN(&test_actor, 0);
    int status = MS_OK, spawned = 1;
    while (spawned < 10000 && (status = try_spawn((ms_spawn_options){})) == MS_OK) spawned++;
    EQUAL(MS_ELIMIT, status);
    EQUAL(1000, spawned);
    stop_and_wait(last);
    OK(try_spawn((ms_spawn_options){}));
}

UNIT(an_invalid_configuration_is_rejected) {
    ms_config config = ms_config_default();
    config.threads = MS_MAX_THREADS + 1;
    ms_system *system;
    EQUAL(MS_EINVAL, ms_system_create(&config, &system));
}
