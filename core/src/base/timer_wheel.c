/* The hierarchical timing wheel. See timer_wheel.h for the layout. */
#include "base/timer_wheel.h"

enum { DIGIT_BITS = 6 };

static unsigned get_level(const ms__wheel *wheel, uint64_t tick) {
    return (unsigned)(63 - __builtin_clzll((wheel->now ^ tick) | 1)) / DIGIT_BITS;
}

static unsigned get_slot(uint64_t tick, unsigned level) {
    return (tick >> (level * DIGIT_BITS)) % MS__WHEEL_SLOTS;
}

static void link_node(ms__wheel *wheel, ms__wheel_node *node) {
    MS_ASSERT(node->tick >= wheel->now);
    unsigned level = get_level(wheel, node->tick), slot = get_slot(node->tick, level);
    MS_ASSERT(level < MS__WHEEL_LEVELS);
    ms__wheel_node *first = wheel->slots[level][slot];
    MS_ASSERT(!first == !(wheel->occupied[level] >> slot & 1));
    if (first) {
        node->next = first;
        node->previous = first->previous;
        first->previous->next = node;
        first->previous = node;
    } else {
        wheel->slots[level][slot] = node->next = node->previous = node;
        wheel->occupied[level] |= UINT64_C(1) << slot;
    }
}

void ms__wheel_add(ms__wheel *wheel, ms__wheel_node *node, uint64_t tick) {
    MS_ASSERT(!node->next && !node->previous);
    node->tick = tick > wheel->now ? tick : wheel->now;
    link_node(wheel, node);
}

void ms__wheel_remove(ms__wheel *wheel, ms__wheel_node *node) {
    unsigned level = get_level(wheel, node->tick), slot = get_slot(node->tick, level);
    MS_ASSERT(node->next && node->next->previous == node && node->previous->next == node);
    MS_ASSERT(node->tick >= wheel->now && wheel->occupied[level] >> slot & 1);
    if (node->next == node) {
        MS_ASSERT(wheel->slots[level][slot] == node);
        wheel->slots[level][slot] = nullptr;
        wheel->occupied[level] &= ~(UINT64_C(1) << slot);
    } else {
        node->previous->next = node->next;
        node->next->previous = node->previous;
        if (wheel->slots[level][slot] == node) wheel->slots[level][slot] = node->next;
    }
    node->next = node->previous = nullptr;
}

/* The start of the earliest occupied slot, which is on the lowest occupied level. */
static uint64_t find_earliest_slot(const ms__wheel *wheel, unsigned *level) {
    for (*level = 0; *level < MS__WHEEL_LEVELS; ++*level) {
        if (!wheel->occupied[*level]) continue;
        unsigned shift = *level * DIGIT_BITS;
        uint64_t above = wheel->now >> shift >> DIGIT_BITS << DIGIT_BITS;
        return (above | (uint64_t)__builtin_ctzll(wheel->occupied[*level])) << shift;
    }
    return MS__NEVER;
}

uint64_t ms__wheel_next(const ms__wheel *wheel) {
    unsigned level;
    return find_earliest_slot(wheel, &level);
}

ms__wheel_node *ms__wheel_pop(ms__wheel *wheel, uint64_t now) {
    for (;;) {
        unsigned level;
        uint64_t start = find_earliest_slot(wheel, &level);
        if (start == MS__NEVER || start > now) {
            if (now > wheel->now) wheel->now = now;
            return nullptr;
        }
        MS_ASSERT(start >= wheel->now);
        wheel->now = start;
        unsigned slot = get_slot(start, level);
        ms__wheel_node *node = wheel->slots[level][slot];
        if (level == 0) {
            MS_ASSERT(node->tick == start);
            __builtin_prefetch(node->next->next);
            __builtin_prefetch((const char *)node->next + MS_CACHE_LINE);
            ms__wheel_remove(wheel, node);
            return node;
        }
        wheel->slots[level][slot] = node->previous->next = nullptr;
        wheel->occupied[level] &= ~(UINT64_C(1) << slot);
        for (ms__wheel_node *next; node; node = next) {
            next = node->next;
            link_node(wheel, node);
        }
    }
}
