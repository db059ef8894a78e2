/* libuv aborts if it cannot create its process-wide descriptors and threads, and a failed
 * uv_loop_init leaks a descriptor. These functions check beforehand that the resources exist. */
#include "backend/uv/resource_probe.h"
#include "backend/uv/platform.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

enum { LOOP_DESCRIPTOR_COUNT = 8, DEFAULT_POOL_SIZE = 4, MAX_POOL_SIZE = 1024 };

/* libuv also aborts if one of its descriptors has the number of a standard stream, so closed
 * standard streams stay open on /dev/null. */
int ms__check_loop_descriptors() {
    int descriptors[LOOP_DESCRIPTOR_COUNT], count = 0;
    for (int fd; count < LOOP_DESCRIPTOR_COUNT && (fd = open("/dev/null", O_RDWR)) >= 0;) {
        if (fd > STDERR_FILENO) descriptors[count++] = fd;
    }
    int error = count < LOOP_DESCRIPTOR_COUNT && (errno == EMFILE || errno == ENFILE) ? -errno : 0;
    for (int i = 0; i < count; i++) close(descriptors[i]);
    return error;
}

static void wait_for_mutex(void *mutex) {
    uv_mutex_lock(mutex);
    uv_mutex_unlock(mutex);
}

static int check_threads(unsigned required_count) {
    uv_thread_t threads[MAX_POOL_SIZE];
    unsigned count = 0;
    uv_mutex_t mutex;
    uv_mutex_init(&mutex);
    uv_mutex_lock(&mutex);
    int error = 0;
    while (count < required_count &&
           !(error = uv_thread_create(&threads[count], wait_for_mutex, &mutex)))
        count++;
    uv_mutex_unlock(&mutex);
    for (unsigned i = 0; i < count; i++) uv_thread_join(&threads[i]);
    uv_mutex_destroy(&mutex);
    return error;
}

static void do_nothing(uv_work_t *) {}

static _Atomic pid_t pool_pid; /* The process in which the pool's threads run, or 0. */

/* At exit libuv joins the pool's threads, which crashes in a forked child, where they do not exist.
 * Submitting work makes libuv create the pool again. This runs before libuv's destructor. */
__attribute__((destructor)) static void restart_pool_after_fork() {
    pid_t pid = atomic_load(&pool_pid);
    uv_loop_t loop;
    uv_work_t work;
    if (!pid || pid == getpid() || uv_loop_init(&loop)) return;
    uv_queue_work(&loop, &work, do_nothing, nullptr);
    uv_run(&loop, UV_RUN_DEFAULT);
    uv_loop_close(&loop);
}

int ms__start_libuv_pool(uv_loop_t *loop, uv_work_t *work) {
    if (atomic_load(&pool_pid) == getpid()) return 0;
    const char *size_text = getenv("UV_THREADPOOL_SIZE");
    int64_t size =
        size_text ? ms__min(strtol(size_text, nullptr, 10), MAX_POOL_SIZE) : DEFAULT_POOL_SIZE;
    /* One more, as the kernel still counts a thread for a moment after it has been joined. */
    int error = check_threads((unsigned)ms__min(ms__max(size, 1) + 1, MAX_POOL_SIZE));
    if (error) return error;
    uv_queue_work(loop, work, do_nothing, nullptr);
    atomic_store(&pool_pid, getpid());
    return 0;
}
