#include "base/hash_map.h"
#include "support/harness.h"

enum { KEYS = 2000, STEPS = 100000 };

UNIT(a_map_agrees_with_an_array_and_never_moves_an_entry) {
    static ms__entry *model[KEYS];
    ms__map map = {};
    uint64_t random = seed, count = 0;
    for (int step = 0; step < STEPS; step++) {
        ms_id key = ms__next_random(&random) % KEYS;
        CHECK(ms__map_find(&map, &key, sizeof key) == model[key]);
        count -= model[key] != nullptr;
        if (ms__next_random(&random) % 3) {
            ms__entry *entry = ms__map_put(&map, &key, sizeof key);
            CHECK(model[key] ? entry == model[key] : entry && entry->value.number == 0);
            model[key] = entry;
            count++;
        } else {
            EQUAL(model[key] != nullptr, ms__map_remove(&map, &key, sizeof key));
            model[key] = nullptr;
        }
        EQUAL(count, map.count);
    }
    for (ms__entry *entry = nullptr; (entry = ms__map_next(&map, entry)); count--) {
        CHECK(model[ms__entry_get_id(entry)] == entry);
        model[ms__entry_get_id(entry)] = nullptr;
    }
    EQUAL(0, count);
    ms__map_clear(&map);
    CHECK(!ms__map_next(&map, nullptr));
}

UNIT(keys_that_differ_only_in_length_are_distinct) {
    static const char zeros[8];
    ms__map map = {};
    for (size_t size = 0; size <= sizeof zeros; size++) CHECK(ms__map_put(&map, zeros, size));
    EQUAL(sizeof zeros + 1, map.count);
    ms__map_clear(&map);
}

static bool is_not_multiple_of_100(ms__entry *entry, void *visit_counts) {
    ((unsigned *)visit_counts)[ms__entry_get_id(entry)]++;
    return ms__entry_get_id(entry) % 100 != 0;
}

UNIT(remove_if_visits_each_entry_once_although_the_map_shrinks) {
    unsigned visit_counts[KEYS] = {};
    ms__map map = {};
    for (ms_id key = 0; key < KEYS; key++) CHECK(ms__map_put(&map, &key, sizeof key));
    uint32_t bucket_count = map.bucket_count;
    ms__map_remove_if(&map, is_not_multiple_of_100, visit_counts);
    CHECK(map.bucket_count < bucket_count / 4);
    EQUAL(KEYS / 100, map.count);
    for (ms_id key = 0; key < KEYS; key++) {
        EQUAL(1, visit_counts[key]);
        EQUAL(key % 100 == 0, ms__map_find(&map, &key, sizeof key) != nullptr);
    }
    ms__map_clear(&map);
}
