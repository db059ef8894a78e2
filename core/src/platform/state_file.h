/* Reading and replacing a node's state file without blocking the loop. Each platform implements
 * `submit_file_request`: the real one on libuv's threads, and the simulated one in memory. */
#ifndef MS_STATE_FILE_H
#define MS_STATE_FILE_H

#include "base/buffer.h"

#include <uv.h>

enum { MS__STATE_PATH_BYTES = 1024, MS__MAX_STATE_FILE_BYTES = 256 * 1024 };

/* The platform owns a request from its submission until it calls `on_done`, under the loop's lock.
 * A write is atomic: after a crash the file has either its old or its new contents. */
typedef struct ms__file_request {
    bool is_write;
    char directory[MS__STATE_PATH_BYTES]; /* Empty for the user's state directory. */
    char name[MS__STATE_PATH_BYTES];
    ms__buffer contents;
    void (*on_done)(struct ms__file_request *);

    /* The results. */
    char path[MS__STATE_PATH_BYTES];
    int error; /* A libuv error code, or 0. */

    uv_work_t work; /* The real platform's. */
} ms__file_request;

#endif
