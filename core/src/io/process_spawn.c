/* Starts a program with posix_spawn, whose cost, unlike fork's, does not grow with the heap. */
#include "io/process_spawn.h"
#include "io/process.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <paths.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

extern char **environ;

typedef struct {
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    const char **arguments, **environment;
    pid_t pid;
} spawn_request;

static size_t count_strings(const char *const *list) {
    size_t count = 0;
    while (list && list[count]) count++;
    return count;
}

static bool is_changed(const char *variable, const char *const *changes) {
    size_t size = strcspn(variable, "=");
    for (; changes && *changes; changes++) {
        if (strcspn(*changes, "=") == size && !memcmp(*changes, variable, size)) return true;
    }
    return false;
}

/* The caller frees the list, whose strings are borrowed. */
static const char **build_environment(const ms_io_command *command, const char *marker) {
    const char *const *inherited = command->clear_env ? nullptr : (const char *const *)environ;
    const char **list = ms__calloc_or_abort(
        (count_strings(inherited) + count_strings(command->env) + 2) * sizeof *list);
    size_t count = 0;
    for (; inherited && *inherited; inherited++) {
        if (!is_changed(*inherited, command->env)) list[count++] = *inherited;
    }
    for (const char **change = command->env; change && *change; change++) {
        if (strchr(*change, '=')) list[count++] = *change;
    }
    if (!command->clear_env) list[count] = marker;
    return list;
}

static int spawn_arguments(spawn_request *request, const char *path, const char **arguments) {
    return posix_spawn(&request->pid, path, &request->actions, &request->attributes,
                       (char *const *)arguments, (char *const *)request->environment);
}

/* As with execvp, an executable file in no known format is a shell script. */
static int spawn_file(spawn_request *request, const char *path) {
    int error = spawn_arguments(request, path, request->arguments);
    if (error != ENOEXEC) return error;
    size_t count = count_strings(request->arguments);
    const char **arguments = ms__calloc_or_abort((count + 2) * sizeof *arguments);
    arguments[0] = _PATH_BSHELL;
    arguments[1] = path;
    for (size_t i = 1; i < count; i++) arguments[i + 1] = request->arguments[i];
    error = spawn_arguments(request, _PATH_BSHELL, arguments);
    free(arguments);
    return error;
}

static const char *get_search_path(const char **environment) {
    for (; *environment; environment++) {
        if (!strncmp(*environment, "PATH=", strlen("PATH="))) return *environment + strlen("PATH=");
    }
    return _PATH_DEFPATH;
}

/* Searches the child's PATH; posix_spawnp would search this process's. Returns an errno value. */
static int spawn_program(spawn_request *request) {
    const char *program = request->arguments[0];
    if (!*program || strchr(program, '/')) return spawn_file(request, program);
    int search_error = ENOENT;
    for (const char *directory = get_search_path(request->environment);; directory++) {
        int length = (int)strcspn(directory, ":");
        char path[PATH_MAX];
        int size =
            snprintf(path, sizeof path, "%.*s%s%s", length, directory, length ? "/" : "", program);
        /* A relative path depends on the child's working directory, so only the child can test it.
         */
        if (size < PATH_MAX && (*path != '/' || !access(path, F_OK))) {
            int error = spawn_file(request, path);
            if (error == EACCES) {
                search_error = error;
            } else if (error != ENOENT) {
                return error;
            }
        }
        directory += length;
        if (!*directory) return search_error;
    }
}

/* Uses real pipes, because a child cannot open a socket as /dev/stdout. Returns an errno value. */
static int add_stdio_action(spawn_request *request, ms_stdio kind, int target_fd, int *parent_fd,
                            int *child_fd) {
    bool is_input = target_fd == STDIN_FILENO;
    if (kind == MS_STDIO_NULL) {
        return posix_spawn_file_actions_addopen(&request->actions, target_fd, "/dev/null",
                                                is_input ? O_RDONLY : O_RDWR, 0);
    }
    int source_fd =
        kind == MS_STDIO_STDOUT && target_fd == STDERR_FILENO ? STDOUT_FILENO : target_fd;
    if (kind == MS_STDIO_PIPE) {
        int fds[2], status = uv_pipe(fds, 0, 0);
        if (status < 0) return -status;
        *parent_fd = fds[is_input];
        source_fd = *child_fd = fds[!is_input];
    }
    return posix_spawn_file_actions_adddup2(&request->actions, source_fd, target_fd);
}

/* The child starts with no signal blocked or ignored. */
static void initialize_attributes(posix_spawnattr_t *attributes, bool starts_session) {
    sigset_t signals;
    posix_spawnattr_init(attributes);
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(attributes, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(attributes, &signals);
    posix_spawnattr_setflags(attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                             (starts_session ? POSIX_SPAWN_SETSID : 0));
}

static ms__process *create_process(const ms_io_command *command) {
    static _Atomic uint64_t spawn_count;
    ms__process *process = ms__calloc_or_abort(sizeof *process);
    uint64_t identity[] = {(uint64_t)getpid(), uv_hrtime(), atomic_fetch_add(&spawn_count, 1)};
    snprintf(process->marker, sizeof process->marker, MS__PROCESS_MARKER_PREFIX "%016" PRIx64 "=1",
             ms__hash(identity, sizeof identity));
    process->is_group_leader = command->group;
    process->owns_orphans = command->collect != 0;
    return process;
}

static void close_descriptors(const int fds[MS__STDIO_COUNT]) {
    for (int i = 0; i < MS__STDIO_COUNT; i++) {
        if (fds[i] >= 0) close(fds[i]);
    }
}

int ms__process_spawn(const ms_io_command *command, ms__process **spawned, pid_t *pid,
                      int pipe_fds[MS__STDIO_COUNT]) {
    ms__process *process = create_process(command);
    spawn_request request = {.arguments = command->arguments,
                             .environment = build_environment(command, process->marker)};
    initialize_attributes(&request.attributes, command->group);
    posix_spawn_file_actions_init(&request.actions);
    int child_fds[MS__STDIO_COUNT];
    int error =
        command->cwd ? posix_spawn_file_actions_addchdir_np(&request.actions, command->cwd) : 0;
    for (int i = 0; i < MS__STDIO_COUNT; i++) {
        pipe_fds[i] = child_fds[i] = -1;
        if (!error)
            error = add_stdio_action(&request, command->stdio[i], i, &pipe_fds[i], &child_fds[i]);
        struct stat status;
        if (i != STDIN_FILENO && pipe_fds[i] >= 0 && !fstat(pipe_fds[i], &status))
            process->output_inodes[i - STDOUT_FILENO] = status.st_ino;
    }
    if (!error) error = spawn_program(&request);
    close_descriptors(child_fds);
    posix_spawn_file_actions_destroy(&request.actions);
    posix_spawnattr_destroy(&request.attributes);
    free(request.environment);
    if (error) {
        close_descriptors(pipe_fds);
        free(process);
        return uv_translate_sys_error(error);
    }
    process->pid = *pid = request.pid;
    process->session_id = command->group ? request.pid : getsid(0);
    ms__process_register(process);
    *spawned = process;
    return 0;
}
