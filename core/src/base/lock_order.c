/* The graph of lock classes is process-wide. All its atomics are relaxed: stronger orderings would
 * synchronize the threads, and hide their data races from ThreadSanitizer.
 * A libuv function's name is in parentheses where the macro of that name must not expand. */
#include "base/base.h"

#ifndef NDEBUG
#include <stdio.h>

enum { MAX_LOCK_CLASSES = 64, MAX_HELD_LOCKS = 16 };

static _Atomic unsigned class_count;
static _Atomic(const char *) descriptions[MAX_LOCK_CLASSES];
/* Bit B of successors[A] is the edge A -> B. */
static _Atomic uint64_t successors[MAX_LOCK_CLASSES];

static thread_local struct {
    const ms__checked_mutex *mutexes[MAX_HELD_LOCKS];
    unsigned count;
} held;

static unsigned register_class(ms__lock_class *lock_class) {
    unsigned number = MS_LOAD_RELAXED(lock_class->number);
    if (number) return number;
    unsigned added = atomic_fetch_add_explicit(&class_count, 1, memory_order_relaxed) + 1;
    MS_ASSERT(added < MAX_LOCK_CLASSES);
    MS_STORE_RELAXED(descriptions[added], lock_class->description);
    return atomic_compare_exchange_strong_explicit(&lock_class->number, &number, added,
                                                   memory_order_relaxed, memory_order_relaxed)
               ? added
               : number;
}

static bool has_path(unsigned from, unsigned to) {
    uint64_t reached = UINT64_C(1) << from;
    for (uint64_t expanded = 0; expanded != reached;) {
        unsigned number = (unsigned)__builtin_ctzll(reached & ~expanded);
        expanded |= UINT64_C(1) << number;
        reached |= MS_LOAD_RELAXED(successors[number]);
    }
    return reached >> to & 1;
}

static void add_edge(unsigned outer, unsigned inner) {
    if (MS_LOAD_RELAXED(successors[outer]) >> inner & 1) return;
    if (has_path(inner, outer)) {
        fprintf(stderr, "moonstage: lock order violation: locking %s while holding %s\n",
                MS_LOAD_RELAXED(descriptions[inner]), MS_LOAD_RELAXED(descriptions[outer]));
        abort();
    }
    atomic_fetch_or_explicit(&successors[outer], UINT64_C(1) << inner, memory_order_relaxed);
}

static unsigned find_held_index(const ms__checked_mutex *mutex) {
    unsigned index = 0;
    while (index < held.count && held.mutexes[index] != mutex) index++;
    return index;
}

static void add_held(const ms__checked_mutex *mutex) {
    MS_ASSERT(MS_LOAD_RELAXED(mutex->class_number) && held.count < MAX_HELD_LOCKS);
    held.mutexes[held.count++] = mutex;
}

bool ms__is_lock_held(const ms__checked_mutex *mutex) {
    return find_held_index(mutex) < held.count;
}

void ms__checked_mutex_set_class(ms__checked_mutex *mutex, ms__lock_class *lock_class) {
    MS_STORE_RELAXED(mutex->class_number, register_class(lock_class));
}

void ms__checked_mutex_destroy(ms__checked_mutex *mutex) {
    MS_ASSERT(!ms__is_lock_held(mutex));
    (uv_mutex_destroy)(&mutex->handle);
}

void ms__checked_mutex_lock(ms__checked_mutex *mutex) {
    for (unsigned i = 0; i < held.count; i++)
        add_edge(MS_LOAD_RELAXED(held.mutexes[i]->class_number),
                 MS_LOAD_RELAXED(mutex->class_number));
    (uv_mutex_lock)(&mutex->handle);
    add_held(mutex);
}

/* It cannot block, so it adds no edge. */
int ms__checked_mutex_trylock(ms__checked_mutex *mutex) {
    int status = (uv_mutex_trylock)(&mutex->handle);
    if (!status) add_held(mutex);
    return status;
}

void ms__checked_mutex_unlock(ms__checked_mutex *mutex) {
    unsigned index = find_held_index(mutex);
    MS_ASSERT(index < held.count);
    held.mutexes[index] = held.mutexes[--held.count];
    (uv_mutex_unlock)(&mutex->handle);
}
#endif
