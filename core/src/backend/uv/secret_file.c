/* The per-user secret file. It lets one user's nodes on loopback connect without configuration, and
 * excludes the other users of the host. */
#include "backend/uv/secret_file.h"
#include "backend/uv/psk.h"
#include "moonstage_cluster.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

enum { SECRET_WORD_COUNT = 4 };

/* The complete file is linked to `path` atomically, so nodes that start concurrently read the same
 * secret. */
static void create_secret_file(const char *path) {
    char temporary_path[PATH_MAX + sizeof ".XXXXXX"];
    unsigned long long words[SECRET_WORD_COUNT];
    snprintf(temporary_path, sizeof temporary_path, "%s.XXXXXX", path);
    int file =
        uv_random(nullptr, nullptr, words, sizeof words, 0, nullptr) ? -1 : mkstemp(temporary_path);
    if (file < 0) return;
    if (dprintf(file, "%016llx%016llx%016llx%016llx\n", words[0], words[1], words[2], words[3]) >
        0) {
        if (link(temporary_path, path) && errno != EEXIST)
            rename(temporary_path, path); /* The file system has no hard links. */
    }
    close(file);
    unlink(temporary_path);
}

static size_t read_trimmed(int file, char *secret, size_t capacity) {
    ssize_t end = read(file, secret, capacity), start = 0;
    while (end > 0 && isspace((unsigned char)secret[end - 1])) end--;
    while (start < end && isspace((unsigned char)secret[start])) start++;
    if (end <= 0) return 0;
    memmove(secret, secret + start, (size_t)(end - start));
    return (size_t)(end - start);
}

size_t ms__read_user_secret(char *secret, size_t capacity, ms__text *error_text) {
    char path[PATH_MAX];
    size_t length = sizeof path - sizeof "/.moonstage-secret";
    if (uv_os_homedir(path, &length)) {
        ms__text_print(error_text,
                       "there is no home directory for the secret file; set the option 'secret'");
        return 0;
    }
    memcpy(path + length, "/.moonstage-secret", sizeof "/.moonstage-secret");
    if (access(path, F_OK)) create_secret_file(path);
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat info;
    size_t size = 0;
    if (file < 0 || fstat(file, &info)) {
        ms__text_print(error_text,
                       "cannot create or read the secret file %s: %s; set the option 'secret'",
                       path, uv_strerror(uv_translate_sys_error(errno)));
    } else if (info.st_mode & (S_IRWXG | S_IRWXO) || info.st_uid != geteuid()) {
        ms__text_print(
            error_text,
            "the secret file %s is accessible to other users; run chmod 600 on it, or delete it",
            path);
    } else if ((size = read_trimmed(file, secret, capacity)) < MS_MIN_SECRET_BYTES) {
        ms__text_print(error_text,
                       "the secret in %s is too short: it has %zu bytes and needs %d; delete the "
                       "file to generate a new one",
                       path, size, MS_MIN_SECRET_BYTES);
    }
    if (file >= 0) close(file);
    return error_text->size ? 0 : size;
}
