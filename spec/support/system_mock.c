/* Preloaded into a child process by system_mock.lua. It replaces a few calls of the C library, and
 * has Lua C functions that take and return nothing. */
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define REAL(function) ((typeof(&(function)))dlsym(RTLD_NEXT, #function))

static bool has_prefix(const char *text, const char *prefix) {
    return !strncmp(text, prefix, strlen(prefix));
}

/* No name server is asked. "loopback.test" resolves, and "slow..." prints itself and never returns.
 * "delayed.test" prints itself and resolves once a byte arrives on stdin. */
int getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
                struct addrinfo **addresses) {
    bool is_delayed = !strcmp(host, "delayed.test");
    if (is_delayed || has_prefix(host, "slow")) dprintf(STDOUT_FILENO, "%s\n", host);
    while (has_prefix(host, "slow")) pause();
    if (is_delayed && read(STDIN_FILENO, &(char){}, 1) != 1) return EAI_FAIL;
    struct addrinfo numeric = *hints;
    numeric.ai_flags |= AI_NUMERICHOST;
    return REAL(getaddrinfo)(is_delayed || !strcmp(host, "loopback.test") ? "127.0.0.1" : host,
                             service, &numeric, addresses);
}

/* Another reader takes the input "stolen\n" first, so the call blocks until the next input. */
ssize_t read(int fd, void *data, size_t size) {
    static const char stolen[] = "stolen\n";
    ssize_t result = REAL(read)(fd, data, size);
    if (result != sizeof stolen - 1 || memcmp(data, stolen, sizeof stolen - 1) != 0) return result;
    dprintf(STDOUT_FILENO, "read is blocked\n");
    return REAL(read)(fd, data, size);
}

/* Closing a file named "over-quota" reports EDQUOT, as NFS does. */
int close(int fd) {
    char link[64], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    bool fails = readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/over-quota");
    int result = REAL(close)(fd);
    if (fails) errno = EDQUOT;
    return fails ? -1 : result;
}

static atomic_bool fails_next_accept;

/* uv_accept sets TCP_NODELAY, and fails if that does. */
int setsockopt(int fd, int level, int name, const void *value, socklen_t size) {
    if (level == IPPROTO_TCP && name == TCP_NODELAY && atomic_exchange(&fails_next_accept, false)) {
        errno = ENOBUFS;
        return -1;
    }
    return REAL(setsockopt)(fd, level, name, value, size);
}

int fail_next_accept(void *) {
    fails_next_accept = true;
    return 0;
}

/* Returns in the child only. The parent prints how the child ended, and exits. */
int fork_and_report(void *) {
    int status;
    pid_t pid = fork();
    if (!pid) {
        alarm(30);
        return 0;
    }
    while (waitpid(pid, &status, 0) < 0 && errno == EINTR) {
    }
    dprintf(STDOUT_FILENO, WIFEXITED(status) ? "exit %d\n" : "signal %d\n",
            WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
    _exit(0);
}

static atomic_bool leaves_openssl_errors;

static void *find_openssl_function(const char *name) {
    void *library = dlopen("libcrypto.so.3", RTLD_NOW | RTLD_NOLOAD);
    void *function = dlsym(library, name);
    dlclose(library);
    return function;
}

/* Leaves an error in the thread's queue, as a failed call of another library would. */
int BIO_write(void *bio, const void *data, int size) {
    if (leaves_openssl_errors) {
        ((void (*)())find_openssl_function("ERR_new"))();
        ((void (*)(int, int, const char *, ...))find_openssl_function("ERR_set_error"))(128, 1,
                                                                                        nullptr);
    }
    return ((typeof(&BIO_write))find_openssl_function("BIO_write"))(bio, data, size);
}

int leave_openssl_errors(void *) {
    leaves_openssl_errors = true;
    return 0;
}

static void report_openssl_cleanup() { dprintf(STDOUT_FILENO, "OpenSSL cleaned up\n"); }

int watch_openssl_cleanup(void *) {
    ((int (*)(void (*)()))find_openssl_function("OPENSSL_atexit"))(report_openssl_cleanup);
    return 0;
}
