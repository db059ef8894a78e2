/* Child processes as I/O resources: spawning, signalling and waiting for the exit status. */
#include "io/client.h"
#include "io/io.h"
#include "io/process.h"
#include "io/process_spawn.h"
#include "io/request.h"
#include "io/resource.h"
#include "io/socket.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_NAME_BYTES = 400 };

static const struct {
    const char *name;
    int number;
} SIGNALS[] = {{"HUP", SIGHUP},   {"INT", SIGINT},   {"QUIT", SIGQUIT},   {"ILL", SIGILL},
               {"TRAP", SIGTRAP}, {"ABRT", SIGABRT}, {"BUS", SIGBUS},     {"FPE", SIGFPE},
               {"KILL", SIGKILL}, {"USR1", SIGUSR1}, {"SEGV", SIGSEGV},   {"USR2", SIGUSR2},
               {"PIPE", SIGPIPE}, {"ALRM", SIGALRM}, {"TERM", SIGTERM},   {"CONT", SIGCONT},
               {"STOP", SIGSTOP}, {"TSTP", SIGTSTP}, {"WINCH", SIGWINCH}, {nullptr, 0}};

const char *ms_io_signal_name(size_t index) {
    return index < sizeof SIGNALS / sizeof *SIGNALS ? SIGNALS[index].name : nullptr;
}

typedef struct {
    ms__io_resource resource;
    ms__process *process;
    ms__link in_running;
    int wait_status;
    bool has_exited, is_exit_status_read;
} child;

static void stop_watcher_if_idle(ms__io *io) {
    if (!io->child_watcher || io->starting_child_count ||
        !ms__link_is_unlinked(&io->running_children))
        return;
    uv_close((uv_handle_t *)io->child_watcher, ms__free_handle);
    io->child_watcher = nullptr;
}

static void check_exit(child *self) {
    if (!ms__process_poll(self->process, &self->wait_status)) return;
    self->has_exited = true;
    ms__link_remove(&self->in_running);
    ms__io_resource_serve(&self->resource);
}

static void on_child_signal(uv_signal_t *watcher, int) {
    ms__io *io = watcher->data;
    for (ms__link *link = io->running_children.next, *next; link != &io->running_children;
         link = next) {
        next = link->next;
        check_exit(MS__CONTAINER_OF(link, child, in_running));
    }
    stop_watcher_if_idle(io);
}

static void start_watcher(ms__io *io) {
    if (io->child_watcher) return;
    io->child_watcher = ms__calloc_or_abort(sizeof *io->child_watcher);
    uv_signal_init(io->loop, io->child_watcher);
    io->child_watcher->data = io;
    uv_signal_start(io->child_watcher, on_child_signal, SIGCHLD);
}

static void close_child(ms__io_resource *resource) {
    child *self = (child *)resource;
    ms__link_remove(&self->in_running);
    stop_watcher_if_idle(resource->io);
    ms__process_release(self->process, self->is_exit_status_read);
    ms__io_resource_free(resource);
}

static int read_exit_status(ms__io_resource *resource, ms_io_want, ms__io_client *,
                            ms_writer *writer) {
    child *self = (child *)resource;
    if (!self->has_exited) return UV_EAGAIN;
    self->is_exit_status_read = true;
    if (self->wait_status == -1) return UV_ESRCH;
    if (WIFEXITED(self->wait_status)) {
        ms_write_integer(writer, WEXITSTATUS(self->wait_status));
        ms_write_nil(writer);
        return 0;
    }
    size_t index = 0;
    while (SIGNALS[index].name && SIGNALS[index].number != WTERMSIG(self->wait_status)) index++;
    char number[16];
    snprintf(number, sizeof number, "%d", WTERMSIG(self->wait_status));
    ms_write_nil(writer);
    ms_write_text(writer, SIGNALS[index].name ? SIGNALS[index].name : number);
    return 0;
}

static const ms__io_resource_class CHILD_CLASS = {.read = read_exit_status,
                                                  .close = close_child,
                                                  .read_verb = "wait for",
                                                  .has_single_item = true};

static ms_handle adopt_pipe(ms__io_call *call, const ms_io_command *command, int stream_index,
                            int fd) {
    static const char *const stream_names[] = {"input", "output", "error output"};
    char name[MAX_NAME_BYTES];
    snprintf(name, sizeof name, "the %s of %s", stream_names[stream_index], command->arguments[0]);
    ms__io_socket *socket = ms__io_socket_create_pipe(call->io, call->client, name, fd);
    if (command->collect && stream_index != STDIN_FILENO) {
        socket->is_collecting = true;
        socket->stream.read_ahead = command->collect + 1;
        socket->stream.resource.wait_kind = MS_FOR_WORK;
        ms__io_resource_serve(&socket->stream.resource);
    }
    return socket->stream.resource.handle;
}

/* Releases the loop's lock while the program loads. */
static int spawn_child(ms__io_call *call, const ms_io_command *command, ms_writer *writer) {
    ms__io *io = call->io;
    io->has_spawned = true;
    io->starting_child_count++;
    start_watcher(io);
    ms__io_leave(io, call->domain);
    ms__process *process;
    pid_t pid;
    int pipe_fds[MS__STDIO_COUNT];
    int status = ms__process_spawn(command, &process, &pid, pipe_fds);
    ms__io_enter(call->domain);
    io->starting_child_count--;
    if (!status) {
        child *self = ms__io_resource_new(io, sizeof *self, &CHILD_CLASS, call->client,
                                          command->arguments[0]);
        self->process = process;
        if (command->collect) self->resource.wait_kind = MS_FOR_WORK;
        ms__link_append(&io->running_children, &self->in_running);
        check_exit(self); /* Its SIGCHLD may have been handled already. */
        ms_write_integer(writer, (int64_t)self->resource.handle);
        ms_write_integer(writer, pid);
        for (int i = 0; i < MS__STDIO_COUNT; i++) {
            if (pipe_fds[i] < 0) {
                ms_write_nil(writer);
            } else {
                ms_write_integer(writer, (int64_t)adopt_pipe(call, command, i, pipe_fds[i]));
            }
        }
    }
    stop_watcher_if_idle(io);
    return status;
}

int ms_io_spawn(ms_domain *domain, const ms_io_command *command, ms_token *request) {
    ms__io_call call;
    if (!ms__call_begin(&call, domain, "start", request)) return call.status;
    char name[MAX_NAME_BYTES];
    const char *location =
        !call.io->loop ? "a simulation, which has no child processes" : command->cwd;
    snprintf(name, sizeof name, "%s%s%s", command->arguments[0], location ? " in " : "",
             location ? location : "");
    ms_writer writer;
    ms_writer_init(&writer, domain);
    ms__job_end(call.job, call.io->loop ? spawn_child(&call, command, &writer) : UV_ENOTSUP, name,
                &writer);
    return ms__call_leave(&call);
}

int ms_io_signal(ms_domain *domain, ms_handle handle, const char *name, ms_token *request) {
    ms__io_call call;
    if (!ms__call_begin_on_handle(&call, domain, handle, "signal", request)) return call.status;
    size_t index = 0;
    while (SIGNALS[index].name && strcmp(SIGNALS[index].name, name) != 0) index++;
    const child *self = (child *)call.resource;
    bool is_valid = SIGNALS[index].name && call.resource->class == &CHILD_CLASS;
    bool is_running = is_valid && ms__process_signal(self->process, SIGNALS[index].number);
    ms_writer writer;
    ms_writer_init(&writer, domain);
    ms_write_boolean(&writer, is_running);
    ms__job_end(call.job, is_valid ? 0 : UV_EINVAL, call.resource->name, &writer);
    return ms__call_leave(&call);
}
