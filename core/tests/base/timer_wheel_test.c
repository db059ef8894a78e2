#include "base/timer_wheel.h"
#include "support/harness.h"

enum { NODES = 200, STEPS = 50000, MAX_SPAN_BITS = 30 };

typedef struct {
    ms__wheel_node node; /* The first member, so that a node has its item's address. */
    uint64_t due, serial;
    bool added;
} item;

static item items[NODES];
static ms__wheel wheel;

static item *find_earliest() {
    item *best = nullptr;
    for (item *each = items; each < items + NODES; each++) {
        if (!each->added) continue;
        if (!best || each->due < best->due ||
            (each->due == best->due && each->serial < best->serial)) {
            best = each;
        }
    }
    return best;
}

static uint64_t get_random_span(uint64_t *random) {
    uint64_t bits = ms__next_random(random) % MAX_SPAN_BITS;
    return ms__next_random(random) % (UINT64_C(1) << bits);
}

UNIT(an_empty_wheel_has_nothing_due) {
    CHECK(ms__wheel_next(&wheel) == MS__NEVER);
    CHECK(!ms__wheel_pop(&wheel, 1000));
}

UNIT(a_tick_in_the_past_is_due_immediately) {
    CHECK(!ms__wheel_pop(&wheel, 1000));
    ms__wheel_add(&wheel, &items[0].node, 3);
    CHECK(ms__wheel_pop(&wheel, 1000) == &items[0].node);
}

UNIT(nodes_are_popped_by_tick_and_then_in_insertion_order) {
    uint64_t random = seed, now = 0;
    for (uint64_t step = 0; step < STEPS; step++) {
        item *chosen = &items[ms__next_random(&random) % NODES];
        if (chosen->added) {
            ms__wheel_remove(&wheel, &chosen->node);
            chosen->added = false;
        } else {
            item *first = find_earliest();
            bool tie = first && step % 4 == 0;
            *chosen = (item){{0}, tie ? first->due : now + get_random_span(&random), step, true};
            ms__wheel_add(&wheel, &chosen->node, chosen->due);
        }
        if (step % 16) continue;
        now += get_random_span(&random);
        for (item *first; (first = find_earliest()) && first->due <= now; first->added = false) {
            CHECK(ms__wheel_next(&wheel) <= first->due);
            CHECK(ms__wheel_pop(&wheel, now) == &first->node);
        }
        CHECK(!ms__wheel_pop(&wheel, now));
        CHECK(ms__wheel_next(&wheel) > now);
    }
}
