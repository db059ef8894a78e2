/* Lock order checking for builds with assertions. With NDEBUG it generates no code.
 *
 * It replaces uv_mutex_t and its functions throughout the core. All mutexes that one line of source
 * initializes form a *lock class*. Locking a mutex of class B while holding one of class A records
 * the edge A -> B, and the process aborts if an edge closes a cycle, A -> A included. So a possible
 * deadlock is detected even if a single thread takes both orders, at different times. */
#ifndef MS_BASE_LOCK_ORDER_H
#define MS_BASE_LOCK_ORDER_H

#ifdef NDEBUG
#define MS_SET_LOCK_CLASS(mutex, name) ((void)0)
#else
#include <stdatomic.h>
#include <uv.h>

typedef struct {
    const char *description;
    _Atomic unsigned number; /* From 1; 0 until the first mutex of the class is initialized. */
} ms__lock_class;

typedef struct {
    uv_mutex_t handle;
    _Atomic unsigned class_number;
} ms__checked_mutex;

void ms__checked_mutex_set_class(ms__checked_mutex *mutex, ms__lock_class *lock_class);
void ms__checked_mutex_destroy(ms__checked_mutex *mutex);
void ms__checked_mutex_lock(ms__checked_mutex *mutex);
int ms__checked_mutex_trylock(ms__checked_mutex *mutex);
void ms__checked_mutex_unlock(ms__checked_mutex *mutex);
/* Whether the calling thread holds `mutex`. Exists only for use in MS_ASSERT. */
bool ms__is_lock_held(const ms__checked_mutex *mutex);

/* Moves `mutex` to a class of this source line, for a mutex whose order depends on its role. */
#define MS_SET_LOCK_CLASS(mutex, name)                                                             \
    __extension__({                                                                                \
        static ms__lock_class lock_class = {.description = name " in " __FILE_NAME__};             \
        ms__checked_mutex_set_class(mutex, &lock_class);                                           \
    })

#define uv_mutex_t ms__checked_mutex
#define uv_mutex_init(mutex) (MS_SET_LOCK_CLASS(mutex, #mutex), uv_mutex_init(&(mutex)->handle))
#define uv_mutex_destroy(mutex) ms__checked_mutex_destroy(mutex)
#define uv_mutex_lock(mutex) ms__checked_mutex_lock(mutex)
#define uv_mutex_trylock(mutex) ms__checked_mutex_trylock(mutex)
#define uv_mutex_unlock(mutex) ms__checked_mutex_unlock(mutex)
#define uv_cond_wait(condition, mutex) uv_cond_wait(condition, &(mutex)->handle)
#define uv_cond_timedwait(condition, mutex, timeout)                                               \
    uv_cond_timedwait(condition, &(mutex)->handle, timeout)
#endif

#endif
