/* Reads /proc into a snapshot, and assigns each process to the child that it descends from. */
#include "io/process_tree.h"

#include "base/hash_map.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PATH_BYTES = 64, STAT_BYTES = 1024 };
/* Field numbers in /proc/PID/stat; see proc(5). */
enum { STATE_FIELD = 3, PARENT_FIELD, GROUP_FIELD, SESSION_FIELD, START_TIME_FIELD = 22 };

static int compare_pids(const void *left, const void *right) {
    return ((const ms__process_entry *)left)->pid - ((const ms__process_entry *)right)->pid;
}

static ms__process_entry *find_entry(const ms__process_snapshot *snapshot, pid_t pid) {
    if (!snapshot->count) return nullptr;
    return bsearch(&(ms__process_entry){.pid = pid}, snapshot->entries, snapshot->count,
                   sizeof *snapshot->entries, compare_pids);
}

/* Returns false if the process has exited. */
static bool read_entry(pid_t pid, ms__process_entry *entry) {
    char path[PATH_BYTES], text[STAT_BYTES] = "";
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return false;
    ssize_t size = read(fd, text, sizeof text - 1);
    close(fd);
    char *name_end = size > 0 ? strrchr(text, ')') : nullptr; /* The name may contain any byte. */
    if (!name_end) return false;
    unsigned long long fields[START_TIME_FIELD + 1] = {};
    char *position;
    for (int number = STATE_FIELD; number <= START_TIME_FIELD; number++) {
        const char *field =
            strtok_r(number == STATE_FIELD ? name_end + 1 : nullptr, " ", &position);
        if (!field || *field == 'Z' || *field == 'X') return false;
        fields[number] = strtoull(field, nullptr, 10);
    }
    *entry = (ms__process_entry){.pid = pid,
                                 .parent_pid = (pid_t)fields[PARENT_FIELD],
                                 .group_id = (pid_t)fields[GROUP_FIELD],
                                 .session_id = (pid_t)fields[SESSION_FIELD],
                                 .start_time = fields[START_TIME_FIELD]};
    return true;
}

/* The numbers in the /proc of another pid namespace would name unrelated processes. */
static bool is_own_pid_namespace() {
    char text[PATH_BYTES] = "";
    return readlink("/proc/self", text, sizeof text - 1) > 0 &&
           strtol(text, nullptr, 10) == getpid();
}

static ms__process_snapshot read_snapshot() {
    ms__process_snapshot snapshot = {};
    DIR *directory = is_own_pid_namespace() ? opendir("/proc") : nullptr;
    if (!directory) return snapshot;
    size_t capacity = 0;
    for (const struct dirent *file; (file = readdir(directory));) {
        pid_t pid = (pid_t)strtol(file->d_name, nullptr, 10);
        ms__process_entry entry;
        if (pid <= 0 || pid == getpid() || !read_entry(pid, &entry)) continue;
        if (snapshot.count == capacity) {
            capacity = 2 * capacity + 64;
            snapshot.entries = ms__realloc_or_abort(snapshot.entries, capacity * sizeof entry);
        }
        snapshot.entries[snapshot.count++] = entry;
    }
    closedir(directory);
    if (snapshot.count)
        qsort(snapshot.entries, snapshot.count, sizeof *snapshot.entries, compare_pids);
    return snapshot;
}

/* The index maps each root's session id, marker and pipe inodes to it. The key sizes differ. */
static ms__process *find_root(const ms__map *index, const void *key, size_t size) {
    const ms__entry *entry = ms__map_find(index, key, size);
    return entry ? entry->value.pointer : nullptr;
}

static void index_root(ms__map *index, ms__process *root) {
    ms__map_put_or_abort(index, &root->session_id, sizeof root->session_id)->value.pointer = root;
    ms__map_put_or_abort(index, root->marker, strlen(root->marker))->value.pointer = root;
    for (size_t i = 0; i < sizeof root->output_inodes / sizeof(ino_t); i++) {
        uint64_t inode = root->output_inodes[i];
        if (inode) ms__map_put_or_abort(index, &inode, sizeof inode)->value.pointer = root;
    }
}

static ms__process *find_root_by_marker(const ms__map *index, pid_t pid) {
    char path[PATH_BYTES];
    snprintf(path, sizeof path, "/proc/%d/environ", pid);
    FILE *file = fopen(path, "re");
    if (!file) return nullptr;
    ms__process *root = nullptr;
    char variable[sizeof root->marker];
    size_t length = 0;
    for (int byte; !root && (byte = getc(file)) != EOF; length = byte ? length + 1 : 0) {
        if (length < sizeof variable) variable[length] = (char)byte;
        if (!byte && length == sizeof variable - 1) root = find_root(index, variable, length);
    }
    fclose(file);
    return root;
}

static ms__process *find_root_by_pipe(const ms__map *index, pid_t pid) {
    static const char prefix[] = "pipe:[";
    char path[PATH_BYTES];
    snprintf(path, sizeof path, "/proc/%d/fd", pid);
    DIR *directory = opendir(path);
    if (!directory) return nullptr;
    ms__process *root = nullptr;
    int directory_fd = dirfd(directory);
    MS_ASSERT(directory_fd >= 0);
    for (const struct dirent *file; !root && (file = readdir(directory));) {
        char target[PATH_BYTES] = "";
        struct stat link;
        /* The link's mode distinguishes the write end from the read end, which a fork of this
         * process holds. */
        if (readlinkat(directory_fd, file->d_name, target, sizeof target - 1) <= 0 ||
            strncmp(target, prefix, sizeof prefix - 1) != 0 ||
            fstatat(directory_fd, file->d_name, &link, AT_SYMLINK_NOFOLLOW) ||
            !(link.st_mode & S_IWUSR)) {
            continue;
        }
        uint64_t inode = strtoull(target + sizeof prefix - 1, nullptr, 10);
        root = find_root(index, &inode, sizeof inode);
    }
    closedir(directory);
    return root;
}

static ms__process *find_orphan_root(const ms__map *index, const ms__process_entry *entry) {
    /* This process's own children are not orphans, unless it is init. */
    if (entry->parent_pid == getpid() && getpid() != 1) return nullptr;
    if (!find_root(index, &entry->session_id, sizeof entry->session_id)) return nullptr;
    ms__process *root = find_root_by_marker(index, entry->pid);
    return root ? root : find_root_by_pipe(index, entry->pid);
}

/* A parent usually has the lower pid, so one pass usually suffices. */
static void propagate_roots(ms__process_snapshot *snapshot) {
    for (bool has_changed = true; has_changed;) {
        has_changed = false;
        for (size_t i = 0; i < snapshot->count; i++) {
            ms__process_entry *entry = &snapshot->entries[i];
            const ms__process_entry *parent = find_entry(snapshot, entry->parent_pid);
            entry->is_orphan = !parent || !parent->root;
            if (entry->root || entry->is_orphan) continue;
            entry->root = parent->root;
            has_changed = true;
        }
    }
}

void ms__process_snapshot_update(ms__process_snapshot *snapshot, const ms__link *roots) {
    ms__process_snapshot current = read_snapshot();
    ms__map index = {};
    for (ms__link *link = roots->next; link != roots; link = link->next) {
        ms__process *root = MS__CONTAINER_OF(link, ms__process, link);
        index_root(&index, root);
        ms__process_entry *entry = root->is_reaped ? nullptr : find_entry(&current, root->pid);
        if (entry && entry->parent_pid == getpid()) entry->root = root;
    }
    for (size_t i = 0; i < current.count; i++) {
        ms__process_entry *entry = &current.entries[i];
        const ms__process_entry *previous = find_entry(snapshot, entry->pid);
        if (previous && previous->root && previous->start_time == entry->start_time) {
            entry->root = previous->root;
            entry->is_signalled = previous->is_signalled;
        } else if (!entry->root) {
            entry->root = find_orphan_root(&index, entry);
        }
    }
    propagate_roots(&current);
    ms__map_clear(&index);
    free(snapshot->entries);
    *snapshot = current;
}
