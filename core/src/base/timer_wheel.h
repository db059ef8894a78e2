/* A hierarchical timing wheel, with constant-time insertion and removal.
 *
 * A node's level is the highest base-64 digit in which its tick differs from `now`, and its slot is
 * that digit. When `now` reaches a slot, its nodes move to lower levels, so nodes with equal ticks
 * expire in insertion order. A zeroed wheel is empty. */
#ifndef MS_BASE_TIMER_WHEEL_H
#define MS_BASE_TIMER_WHEEL_H

#include "base/base.h"

enum { MS__WHEEL_LEVELS = 8, MS__WHEEL_SLOTS = 64 };
constexpr uint64_t MS__NEVER = UINT64_MAX;

typedef struct ms__wheel_node {
    struct ms__wheel_node *next, *previous; /* A circular list; nullptr while not in the wheel. */
    uint64_t tick;
} ms__wheel_node;

typedef struct {
    uint64_t now;
    uint64_t occupied[MS__WHEEL_LEVELS];
    ms__wheel_node *slots[MS__WHEEL_LEVELS][MS__WHEEL_SLOTS];
} ms__wheel;

/* `tick` is below 2^48. A tick in the past is due immediately. */
void ms__wheel_add(ms__wheel *wheel, ms__wheel_node *node, uint64_t tick);
void ms__wheel_remove(ms__wheel *wheel, ms__wheel_node *node);
/* No node is due before this tick. MS__NEVER if the wheel is empty. */
uint64_t ms__wheel_next(const ms__wheel *wheel);
/* Removes and returns the earliest node that is due by `now`, or returns nullptr. */
ms__wheel_node *ms__wheel_pop(ms__wheel *wheel, uint64_t now);

#endif
