/* A system call that may block indefinitely, run on a thread of its own. libuv's pool does not
 * suit these: its threads are few, and both closing the loop and exiting wait for them. */
#ifndef MS_IO_BLOCKING_TASK_H
#define MS_IO_BLOCKING_TASK_H

#include "base/base.h"

#include <uv.h>

typedef struct ms__blocking_task ms__blocking_task;

typedef struct {
    /* On the task's thread. It may use only memory that `destroy` frees. */
    void (*run)(ms__blocking_task *);
    /* On the loop, after `run`, unless the task was abandoned. */
    void (*finish)(ms__blocking_task *);
    /* On either thread, last. Frees the task. */
    void (*destroy)(ms__blocking_task *);
} ms__blocking_task_class;

struct ms__blocking_task {
    uv_async_t completion;
    const ms__blocking_task_class *class;
    _Atomic int reference_count; /* The thread and the `completion` handle. */
    bool is_abandoned;
};

/* Under the loop's lock. Takes `task`. Returns 0, or a libuv status if no thread can be created,
 * in which case only `destroy` is called. */
int ms__blocking_task_start(uv_loop_t *loop, ms__blocking_task *task,
                            const ms__blocking_task_class *class);
/* Under the loop's lock, before `finish`. The loop no longer waits for the task. */
void ms__blocking_task_abandon(ms__blocking_task *task);

#endif
