/* State files on disk. All system calls run on libuv's thread pool. */
#include "platform/state_file.h"
#include "backend/uv/state_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

/* The default directory follows the XDG Base Directory Specification. */
static int resolve_path(ms__file_request *request) {
    ms__text path = ms__text_init(request->path, sizeof request->path);
    char base[MS__STATE_PATH_BYTES];
    int error = 0;
    if (*request->directory) {
        ms__text_print(&path, "%s", request->directory);
    } else if (!uv_os_getenv("XDG_STATE_HOME", base, &(size_t){sizeof base}) && *base == '/') {
        ms__text_print(&path, "%s/moonstage", base);
    } else {
        error = uv_os_homedir(base, &(size_t){sizeof base});
        ms__text_print(&path, "%s/.local/state/moonstage", error ? "~" : base);
    }
    ms__text_print(&path, "/%s", request->name);
    return path.is_truncated ? UV_ENAMETOOLONG : error;
}

static int get_last_error() { return uv_translate_sys_error(errno); }

static int read_file(ms__file_request *request) {
    /* O_NONBLOCK, because opening a FIFO would block. */
    int file = open(request->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return get_last_error();
    char block[4096];
    int error = 0;
    for (ssize_t size; !error && request->contents.size <= MS__MAX_STATE_FILE_BYTES &&
                       (size = read(file, block, sizeof block));) {
        if (size < 0) {
            error = get_last_error();
        } else if (!ms__buffer_add(&request->contents, block, (size_t)size)) {
            error = UV_ENOMEM;
        }
    }
    close(file);
    return error;
}

/* Returns the error of the first directory that cannot be created. */
static int create_parent_directories(char *path) {
    int error = 0;
    for (char *slash = path; !error && (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (access(path, F_OK) && mkdir(path, S_IRWXU) && errno != EEXIST) error = get_last_error();
    }
    return error;
}

static int write_and_close(int file, const ms__buffer *contents) {
    int error = 0;
    for (size_t offset = 0; !error && offset < contents->size;) {
        ssize_t size = write(file, contents->data + offset, contents->size - offset);
        if (size < 0) error = get_last_error();
        if (size > 0) offset += (size_t)size;
    }
    if (!error && fsync(file)) error = get_last_error();
    close(file);
    return error;
}

/* Makes the rename durable. `path` is truncated to its directory. */
static void sync_parent_directory(char *path) {
    strrchr(path, '/')[1] = '\0';
    int directory = open(path, O_RDONLY | O_CLOEXEC | O_DIRECTORY);
    if (directory < 0) return;
    fsync(directory);
    close(directory);
}

static int replace_file(ms__file_request *request) {
    char temporary_path[sizeof request->path + sizeof ".XXXXXX"];
    snprintf(temporary_path, sizeof temporary_path, "%s.XXXXXX", request->path);
    int error = create_parent_directories(temporary_path);
    if (error) return error;
    int file = mkostemp(temporary_path, O_CLOEXEC);
    if (file < 0) return get_last_error();
    error = write_and_close(file, &request->contents);
    if (!error && rename(temporary_path, request->path)) error = get_last_error();
    if (error) {
        unlink(temporary_path);
    } else {
        sync_parent_directory(temporary_path);
    }
    return error;
}

static void run_request(uv_work_t *work) {
    ms__file_request *request = work->data;
    request->error = resolve_path(request);
    if (request->error) return;
    request->error = request->is_write ? replace_file(request) : read_file(request);
}

static void finish_request(uv_work_t *work, int) {
    ms__file_request *request = work->data;
    request->on_done(request);
}

void ms__submit_real_file_request(ms_system *system, ms__file_request *request) {
    request->work.data = request;
    uv_queue_work(ms_loop_handle(system), &request->work, run_request, finish_request);
}
