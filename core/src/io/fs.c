/* File system operations on paths: stat, list, mkdir, remove and rename. */
#include "io/io.h"
#include "io/request.h"

#include <dirent.h>
#include <stdio.h>
#include <sys/stat.h>

enum { NEW_DIRECTORY_MODE = 0777 };

typedef struct {
    uv_work_t work;
    ms__io_job job;
    ms_path_action action;
    int result;
    struct stat info;
    struct dirent **entries;
    const char *new_path;
    char path[];
} fs_request;

static int is_listed(const struct dirent *entry) {
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

/* Compares bytes, so that the order is independent of the locale. */
static int compare_names(const struct dirent **a, const struct dirent **b) {
    return strcmp((*a)->d_name, (*b)->d_name);
}

static int run_system_call(fs_request *self) {
    switch (self->action) {
    case MS_PATH_STAT: return stat(self->path, &self->info);
    case MS_PATH_LIST: return scandir(self->path, &self->entries, is_listed, compare_names);
    case MS_PATH_MKDIR: return mkdir(self->path, NEW_DIRECTORY_MODE);
    case MS_PATH_REMOVE: return remove(self->path);
    default: return rename(self->path, self->new_path);
    }
}

static void run_request(uv_work_t *work) {
    fs_request *self = (fs_request *)work;
    if ((self->result = run_system_call(self)) < 0) self->result = uv_translate_sys_error(errno);
}

static void finish_request(uv_work_t *work, int status) {
    fs_request *self = (fs_request *)work;
    status = self->result;
    ms_writer writer;
    ms_writer_init(&writer, self->job.io->acting_domain);
    if (self->action == MS_PATH_STAT && !status) {
        mode_t mode = self->info.st_mode;
        ms_write_text(&writer, S_ISREG(mode) ? "file" : S_ISDIR(mode) ? "directory" : "other");
        ms_write_integer(&writer, self->info.st_size);
        ms_write_integer(&writer, self->info.st_mtime);
        char id[48];
        snprintf(id, sizeof id, "%ju:%ju", (uintmax_t)self->info.st_dev,
                 (uintmax_t)self->info.st_ino);
        ms_write_text(&writer, id);
    } else if (self->action == MS_PATH_STAT && (status == UV_ENOENT || status == UV_ENOTDIR)) {
        status = 0;
    } else if (self->action == MS_PATH_LIST && status >= 0) {
        ms_write_table(&writer, (uint32_t)status, 0);
        for (int i = 0; i < status; i++) {
            ms_write_text(&writer, self->entries[i]->d_name);
            free(self->entries[i]);
        }
        free(self->entries);
    }
    ms__job_end(self->job, status, self->path, &writer);
    free(self);
}

int ms_io_path(ms_domain *domain, ms_path_action action, const char *path, const char *to,
               ms_token *request) {
    static const char *const verbs[] = {"stat", "list", "create", "remove", "rename"};
    ms__io_call call;
    if (!ms__call_begin(&call, domain, verbs[action], request)) return call.status;
    size_t path_size = strlen(path) + 1, to_size = action == MS_PATH_RENAME ? strlen(to) + 1 : 0;
    fs_request *self = ms__calloc_or_abort(sizeof *self + path_size + to_size);
    self->job = call.job;
    self->action = action;
    memcpy(self->path, path, path_size);
    if (to_size) self->new_path = memcpy(self->path + path_size, to, to_size);
    ms__io_offload(call.io, &self->work, run_request, finish_request);
    return ms__call_leave(&call);
}
