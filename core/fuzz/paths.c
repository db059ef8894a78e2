/* Fuzzes path look-up and actor names. The path of a spawned actor must resolve to that actor. */
#include "fuzz.h"

static int ignore_message(ms_domain *, void *, ms_reader) { return MS_OK; }

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const ms_behaviour idle_behaviour = {.receive = ignore_message};
    ms_domain *user = get_fuzz_domain();
    ms_system *system = ms_domain_system(user);
    ms_spawn_options options = {.name = size ? (const char *)data : "", .name_size = size};
    ms_id actor;
    REQUIRE(ms_spawn_native(user, &idle_behaviour, nullptr, &options, &actor) == MS_OK);

    ms_lookup(system, ms_self(user), options.name, size);
    ms_lookup(system, actor, options.name, size);
    char start[8];
    size_t length = ms_path(system, actor, start, sizeof start);
    char *path = malloc(length + 1);
    REQUIRE(path && ms_path(system, actor, path, length + 1) == length && strlen(path) == length);
    REQUIRE(ms_lookup(system, 0, path, length) == actor);
    free(path);

    ms_reader notification;
    REQUIRE(ms_watch(user, actor) == MS_OK);
    ms_kill(user, actor);
    REQUIRE(ms_receive(user, MS_SECOND, &notification) == MS_OK);
    return 0;
}
