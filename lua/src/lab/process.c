/* The process driver: each node is a child process, connected to the lab by a socket pair. Each
 * encoded message on the socket is preceded by its size, as ten decimal digits.
 *
 * This does not use the script's own system, which may be busy, run on a virtual clock, or be
 * replaced between tests. */
#include "lab/process.h"

#include "lab/node.h"
#include "vm/errors.h"
#include "vm/userdata.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

extern char **environ;

static const char CHILD_TYPE[] = "moonstage.lab.child", PORT_TYPE[] = "moonstage.lab.port";
enum {
    CHANNEL_FD = 3,
    HEADER_BYTES = 10,
    READ_CHUNK_BYTES = 64 * 1024,
    SIGNAL_EXIT_BASE = 128,
    MAX_ARGUMENTS = 64
};

static bool write_all(int fd, const char *data, size_t size) {
    while (size) {
        ssize_t written = send(fd, data, size, MSG_NOSIGNAL);
        if (written < 0 && errno == EINTR) continue;
        if (written < 0) return false;
        data += written;
        size -= (size_t)written;
    }
    return true;
}

/* A failure means that the peer has closed the socket, which the next read detects. */
static void write_message(int fd, const char *message, size_t size) {
    char header[2 * HEADER_BYTES + 1];
    snprintf(header, sizeof header, "%0*zu", HEADER_BYTES, size);
    if (write_all(fd, header, HEADER_BYTES)) write_all(fd, message, size);
}

static int raise_system_error(lua_State *L, const char *action, int error) {
    return msl_raise_usage_error(L, msl_get_vm(L), "the lab cannot %s: %s", action,
                                 strerror(error));
}

/* ---- In the lab ---- */

typedef struct {
    pid_t pid; /* 0 once it has been waited for. */
    int channel;
} child_process;

/* Kills the node's process group and returns the node's exit code. Until waitpid, the group's id
 * cannot be reused. */
static int reap_child(child_process *child) {
    int status = 0;
    kill(-child->pid, SIGKILL);
    while (waitpid(child->pid, &status, 0) < 0 && errno == EINTR) continue;
    close(child->channel);
    child->pid = 0;
    return WIFSIGNALED(status) ? SIGNAL_EXIT_BASE + WTERMSIG(status) : WEXITSTATUS(status);
}

static int end_child(lua_State *L) {
    child_process *child = luaL_checkudata(L, 1, CHILD_TYPE);
    if (child->pid) reap_child(child);
    return 0;
}

/* The child gets its own process group, so that Ctrl-C at the lab's prompt does not reach it. */
static int spawn_with_channel(pid_t *pid, char **arguments, int channel) {
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, channel, CHANNEL_FD);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK |
                                              POSIX_SPAWN_SETSIGDEF);
    int error = posix_spawnp(pid, arguments[0], &files, &attributes, arguments, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return error;
}

/* start_child(program, arguments...) returns the child and its pid. */
static int start_child(lua_State *L) {
    char *arguments[MAX_ARGUMENTS + 1] = {(char *)luaL_checkstring(L, 1)};
    luaL_argcheck(L, lua_gettop(L) <= MAX_ARGUMENTS, 1, "the command has more than 64 arguments");
    for (int i = lua_gettop(L); i > 1; i--) arguments[i - 1] = (char *)luaL_checkstring(L, i);
    child_process *child = msl_new_finalized_userdata(L, sizeof *child, CHILD_TYPE, end_child);
    uv_os_sock_t ends[2];
    int error = -uv_socketpair(SOCK_STREAM, 0, ends, 0, 0);
    if (error) return raise_system_error(L, "make a socket", error);
    pid_t pid;
    error = spawn_with_channel(&pid, arguments, ends[1]);
    close(ends[1]);
    if (error) {
        close(ends[0]);
        return raise_system_error(
            L, lua_pushfstring(L, "run '%s' (see MOONSTAGE_LUA)", arguments[0]), error);
    }
    *child = (child_process){pid, ends[0]};
    lua_pushinteger(L, pid);
    return 2;
}

static child_process *check_child(lua_State *L, int index) {
    child_process *child = luaL_checkudata(L, index, CHILD_TYPE);
    luaL_argcheck(L, child->pid, index, "the process has ended");
    return child;
}

static int signal_child(lua_State *L) {
    static const char *const names[] = {"KILL", "TERM", "STOP", "CONT", nullptr};
    static const int numbers[] = {SIGKILL, SIGTERM, SIGSTOP, SIGCONT};
    child_process *child = check_child(L, 1);
    int number = numbers[luaL_checkoption(L, 2, nullptr, names)];
    if (kill(child->pid, number)) return raise_system_error(L, "signal a node", errno);
    if (number != SIGSTOP) return 0;
    siginfo_t change; /* Wait until the signal has stopped every thread. */
    while (waitid(P_PID, (id_t)child->pid, &change, WSTOPPED | WEXITED | WNOWAIT) && errno == EINTR)
        continue;
    return 0;
}

static int write_to_child(lua_State *L) {
    size_t size;
    const char *message = luaL_checklstring(L, 2, &size);
    write_message(check_child(L, 1)->channel, message, size);
    return 0;
}

/* read_from_child(child) returns the available bytes, possibly ""; or nil and the exit code. */
static int read_from_child(lua_State *L) {
    child_process *child = check_child(L, 1);
    char chunk[READ_CHUNK_BYTES];
    ssize_t size = recv(child->channel, chunk, sizeof chunk, MSG_DONTWAIT);
    if (size > 0 || (size < 0 && (errno == EAGAIN || errno == EINTR))) {
        lua_pushlstring(L, chunk, size > 0 ? (size_t)size : 0);
        return 1;
    }
    lua_pushnil(L);
    lua_pushinteger(L, reap_child(child));
    return 2;
}

/* await_children(seconds, child, ...) returns when one can be read, or on a signal. */
static int await_children(lua_State *L) {
    int milliseconds = (int)(luaL_checknumber(L, 1) * 1000 + 0.999), count = lua_gettop(L) - 1;
    struct pollfd *channels = msl_newuserdata(L, (size_t)count * sizeof *channels);
    for (int i = 0; i < count; i++)
        channels[i] = (struct pollfd){check_child(L, i + 2)->channel, POLLIN, 0};
    poll(channels, (nfds_t)count, milliseconds);
    return 0;
}

static int release_port(lua_State *L) {
    int *fd = luaL_checkudata(L, 1, PORT_TYPE);
    if (*fd >= 0) close(*fd);
    *fd = -1;
    return 0;
}

/* reserve_port() returns a reservation and its port. On Linux, a node can listen on a port that the
 * lab keeps bound, and no other process gets the port while the node is down. */
static int reserve_port(lua_State *L) {
    int *fd = msl_new_finalized_userdata(L, sizeof *fd, PORT_TYPE, release_port), on = 1;
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    *fd = socket(AF_INET, SOCK_STREAM, 0);
    if (*fd < 0 || fcntl(*fd, F_SETFD, FD_CLOEXEC) || bind(*fd, (void *)&address, size) ||
        getsockname(*fd, (void *)&address, &size) ||
        setsockopt(*fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on)) {
        return raise_system_error(L, "find a free port", errno);
    }
#ifndef __linux__
    close(*fd);
    *fd = -1;
#endif
    lua_pushinteger(L, ntohs(address.sin_port));
    return 2;
}

static int create_secret(lua_State *L) {
    uint8_t bytes[MS_MIN_SECRET_BYTES];
    char text[2 * sizeof bytes + 1];
    int error = -uv_random(nullptr, nullptr, bytes, sizeof bytes, 0, nullptr);
    if (error) return raise_system_error(L, "make a secret", error);
    for (size_t i = 0; i < sizeof bytes; i++) snprintf(text + 2 * i, 3, "%02x", bytes[i]);
    lua_pushstring(L, text);
    return 1;
}

static int get_real_time(lua_State *L) {
    lua_pushnumber(L, (double)uv_hrtime() / MS_SECOND);
    return 1;
}

/* ---- In a node ---- */

/* Never freed: it is used until the process exits. */
typedef struct {
    msl_lab_node base; /* First, so that a pointer to it is a pointer to this struct. */
    uv_mutex_t write_lock;
    ms_system *system;
} process_node;

static bool report_to_lab(msl_lab_node *base, const char *message, size_t size) {
    process_node *node = (process_node *)base;
    uv_mutex_lock(&node->write_lock);
    write_message(CHANNEL_FD, message, size);
    uv_mutex_unlock(&node->write_lock);
    return true;
}

/* Exits the process if the lab has closed the socket, or if `data` is nullptr. */
static void read_or_exit(char *data, size_t size) {
    while (size) {
        ssize_t count = data ? read(CHANNEL_FD, data, size) : 0;
        if (count < 0 && errno == EINTR) continue;
        if (count <= 0) _exit(EXIT_FAILURE);
        data += count;
        size -= (size_t)count;
    }
}

/* The caller frees the result. */
static char *read_message(size_t *size) {
    char header[HEADER_BYTES + 1] = "";
    read_or_exit(header, HEADER_BYTES);
    char *message = malloc(*size = strtoul(header, nullptr, 10));
    read_or_exit(message, *size);
    return message;
}

/* become_node(name) returns the lab's first encoded message. It must precede the start of the
 * system. */
static int become_node(lua_State *L) {
    luaL_checkstring(L, 1);
    process_node *node = calloc(1, sizeof *node);
    if (!node) return luaL_error(L, "not enough memory");
    node->base.report = report_to_lab;
    uv_mutex_init(&node->write_lock);
    msl_lab_register(L, 1, &node->base, &msl_get_vm(L)->shared->config);
    fcntl(CHANNEL_FD, F_SETFD, FD_CLOEXEC);
#ifdef __linux__
    /* A stopped node cannot see its channel close. Elsewhere, an orphaned group gets SIGHUP. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
#endif
    size_t size;
    char *message = read_message(&size);
    lua_pushlstring(L, message, size);
    free(message);
    return 1;
}

static void relay_messages(void *context) {
    process_node *node = context;
    ms_domain *domain = ms_attach(node->system);
    if (!domain) _exit(EXIT_FAILURE);
    for (;;) {
        size_t size;
        char *message = read_message(&size);
        msl_lab_send_to_monitor(domain, &node->base, message, size);
        free(message);
    }
}

/* Starts a thread that sends the lab's messages to the monitor actor. */
static int start_relay(lua_State *L) {
    msl_vm *vm = msl_check_system(L);
    process_node *node = (process_node *)msl_lab_get_node(vm);
    if (!node) return luaL_error(L, "start_relay: this process is not a lab's node");
    node->system = ms_domain_system(vm->domain);
    uv_thread_t thread;
    int error = -uv_thread_create(&thread, relay_messages, node);
    if (error) return raise_system_error(L, "start a thread", error);
    pthread_detach(thread);
    return 0;
}

static int is_shutting_down(lua_State *L) {
    const msl_shared *shared = msl_get_vm(L)->shared;
    lua_pushboolean(L,
                    atomic_load(&shared->stop_requested) || atomic_load(&shared->shutdown_started));
    return 1;
}

/* [-0, +1] Returns the path. */
static int create_temporary_directory(lua_State *L) {
    char parent[PATH_MAX], path[PATH_MAX + sizeof "/moonstage-lab-XXXXXX"];
    int error = -uv_os_tmpdir(parent, &(size_t){sizeof parent});
    if (error) return raise_system_error(L, "find the temporary directory", error);
    snprintf(path, sizeof path, "%s/moonstage-lab-XXXXXX", parent);
    if (!mkdtemp(path)) return raise_system_error(L, "create a temporary directory", errno);
    lua_pushstring(L, path);
    return 1;
}

static int remove_entry(const char *path, const struct stat *, int, struct FTW *) {
    return remove(path);
}

/* [-0, +0] Removes the directory at a path, with its contents. */
static int remove_directory(lua_State *L) {
    nftw(luaL_checkstring(L, 1), remove_entry, 1, FTW_DEPTH | FTW_PHYS);
    return 0;
}

const luaL_Reg msl_lab_process_functions[] = {
    {"create_temporary_directory", create_temporary_directory},
    {"remove_directory", remove_directory},
    {"start_child", start_child},
    {"end_child", end_child},
    {"signal_child", signal_child},
    {"write_to_child", write_to_child},
    {"read_from_child", read_from_child},
    {"await_children", await_children},
    {"reserve_port", reserve_port},
    {"release_port", release_port},
    {"new_secret", create_secret},
    {"get_real_time", get_real_time},
    {"become_node", become_node},
    {"start_relay", start_relay},
    {"is_shutting_down", is_shutting_down},
    {nullptr, nullptr}};
