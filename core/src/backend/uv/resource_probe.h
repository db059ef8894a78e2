/* Checks that the process has the descriptors and threads that libuv needs. */
#ifndef MS_BACKEND_UV_RESOURCE_PROBE_H
#define MS_BACKEND_UV_RESOURCE_PROBE_H

#include "backend/uv/platform.h"

#include <errno.h>

/* These two return 0 or a libuv error. */
int ms__check_loop_descriptors();
/* Starts libuv's thread pool, which runs file operations. `work` must outlive `loop`. */
int ms__start_libuv_pool(uv_loop_t *loop, uv_work_t *work);

/* Stores the libuv `error` in errno, and returns MS_ELIMIT. */
static inline int ms__fail_with_errno(int error) {
    errno = -error;
    return MS_ELIMIT;
}

#endif
