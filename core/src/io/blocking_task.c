/* Runs a blocking task on a detached thread, and reports its completion to the loop. */
#include "io/blocking_task.h"

#include "base/thread.h"

/* Orders a thread's use of `completion` with the closing of that handle. */
static pthread_mutex_t completion_lock = PTHREAD_MUTEX_INITIALIZER;

static void release_task(ms__blocking_task *task) {
    if (atomic_fetch_sub(&task->reference_count, 1) == 1) task->class->destroy(task);
}

static void *run_task(void *context) {
    ms__blocking_task *task = context;
    task->class->run(task);
    pthread_mutex_lock(&completion_lock);
    if (!task->is_abandoned) uv_async_send(&task->completion);
    release_task(task);
    pthread_mutex_unlock(&completion_lock);
    return nullptr;
}

static void on_completion_closed(uv_handle_t *handle) { release_task(handle->data); }

void ms__blocking_task_abandon(ms__blocking_task *task) {
    pthread_mutex_lock(&completion_lock);
    task->is_abandoned = true;
    pthread_mutex_unlock(&completion_lock);
    uv_close((uv_handle_t *)&task->completion, on_completion_closed);
}

static void on_completion(uv_async_t *completion) {
    ms__blocking_task *task = completion->data;
    ms__blocking_task_abandon(task); /* Its lock also makes the results of `run` visible. */
    task->class->finish(task);
}

int ms__blocking_task_start(uv_loop_t *loop, ms__blocking_task *task,
                            const ms__blocking_task_class *class) {
    *task = (ms__blocking_task){.class = class, .reference_count = 2};
    uv_async_init(loop, &task->completion, on_completion);
    task->completion.data = task;
    if (!ms__start_detached_thread(run_task, task)) return 0;
    atomic_store(&task->reference_count, 1);
    ms__blocking_task_abandon(task);
    return UV_ENOMEM;
}
