#include "support/test_actor.h"

static ms_id spawn_reporting_child(ms_id parent) {
    ms_id child = spawn_under(parent, &reporting_test_actor, (ms_spawn_options){.spread = true});
    EXPECT("sr", "started", child);
    return child;
}

static int spawn_subtree(ms_domain *domain, void *state, ms_reader values);
static const ms_behaviour tree = {.receive = spawn_subtree};

static int spawn_subtree(ms_domain *domain, void *, ms_reader values) {
    int depth = (int)next_integer(&values);
    for (int i = 0; depth && i < 4; i++) {
        ms_id child;
        if (ms_spawn_native(domain, &tree, nullptr, nullptr, &child) != MS_OK) break;
        ms_send(domain, child, build_message(domain, "i", depth - 1));
    }
    return MS_OK;
}

TEST(a_stop_is_ordered_with_messages) {
    ms_id actor = SPAWN(&test_actor, 0);
    OK(ms_watch(user, actor));
    for (int i = 0; i < 500; i++) TELL(actor, "si", "echo", i);
    ms_stop(user, actor, WAIT_TIMEOUT);
    TELL(actor, "ss", "echo", "late");
    for (int i = 0; i < 500; i++) EXPECT("i", i);
    EXPECT("srs", "terminated", actor, "normal");
    EXPECT_NOTHING();
}

SIMULATED(a_kill_overtakes_messages_and_still_cleans_up) {
    ms_id actor = SPAWN(&reporting_test_actor, 0);
    EXPECT("sr", "started", actor);
    OK(ms_watch(user, actor));
    TELL(actor, "ss", "echo", "overtaken");
    ms_kill(user, actor);
    EXPECT("sr", "stopped", actor);
    EXPECT("srs", "terminated", actor, "killed");
    EQUAL(1, ms_system_inspect(sys).dead_letters);
}

TEST(children_stop_before_their_parent) {
    for (int kill = 0; kill < 2; kill++) {
        ms_id root = SPAWN(&test_actor, 0), child = spawn_reporting_child(root),
              leaf = spawn_reporting_child(child);
        OK(ms_watch(user, root));
        if (kill) {
            ms_kill(user, root);
        } else {
            ms_stop(user, root, 0);
        }
        EXPECT("sr", "stopped", leaf);
        EXPECT("sr", "stopped", child);
        EXPECT("sr", "terminated", root);
    }
}

TEST(a_child_that_its_parent_stops_has_the_reason_shutdown) {
    ms_id parent = SPAWN(&test_actor, 0),
          child = spawn_under(parent, &test_actor, (ms_spawn_options){});
    OK(ms_watch(user, child));
    ms_stop(user, parent, 0);
    EXPECT("srs", "terminated", child, "shutdown");
}

TEST(stopping_a_tree_that_is_still_growing_leaves_no_actors) {
    for (int round = 0; round < 20; round++) {
        ms_id root = SPAWN(&tree, 0);
        OK(ms_watch(user, root));
        OK(ASK(root, "i", 5));
        if (round % 2) ms_kill(user, root);
        ms_stop(user, root, WAIT_TIMEOUT);
        EXPECT("sr", "terminated", root);
    }
    OK(ms_shutdown(sys, user, WAIT_TIMEOUT));
    ms_domain_stats stats;
    for (unsigned i = 0; ms_domain_inspect(sys, i, &stats); i++) {
        if (stats.dispatcher) EQUAL(0, stats.actors);
    }
}
