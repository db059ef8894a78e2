/* The memory and the processors that this process may use. libuv 1.44 reads only the memory limit
 * of the root of cgroup v1, so the cgroup files are read here. */
#include "base/base.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>
#include <uv.h>

/* Returns the limit that the cgroup in `directory` sets, or INFINITY. */
typedef double (*limit_reader)(const char *directory);

/* The positive number in field `index` of a file. INFINITY for "max", -1 and a missing file. */
static double read_field(const char *directory, const char *name, int index) {
    char path[PATH_MAX], text[64];
    if (snprintf(path, sizeof path, "%s/%s", directory, name) >= (int)sizeof path) return INFINITY;
    FILE *file = fopen(path, "re");
    if (!file) return INFINITY;
    char *field = fgets(text, sizeof text, file);
    fclose(file);
    for (; field && index; index--) field = strchr(field + 1, ' ');
    long long number = field ? strtoll(field, nullptr, 10) : 0;
    return number > 0 ? (double)number : INFINITY;
}

static double read_memory_limit(const char *directory) {
    return fmin(read_field(directory, "memory.max", 0),
                read_field(directory, "memory.limit_in_bytes", 0));
}

static double get_cpu_share(double quota, double period) {
    /* NOLINTNEXTLINE(clang-analyzer-optin.taint.TaintedDiv): read_field never returns 0. */
    return isinf(period) ? INFINITY : quota / period;
}

static double read_cpu_limit(const char *directory) {
    return fmin(
        get_cpu_share(read_field(directory, "cpu.max", 0), read_field(directory, "cpu.max", 1)),
        get_cpu_share(read_field(directory, "cpu.cfs_quota_us", 0),
                      read_field(directory, "cpu.cfs_period_us", 0)));
}

/* The lowest limit of the cgroup at `path` and its ancestors. `hierarchy` is empty for version 2.
 */
static double read_hierarchy_limit(const char *hierarchy, const char *path,
                                   limit_reader read_limit) {
    char directory[PATH_MAX];
    int root_length = snprintf(directory, sizeof directory, "/sys/fs/cgroup/%s", hierarchy);
    /* A container without a cgroup namespace sees the host's path, but has only its own subtree
     * mounted. So leading segments are dropped until the directory exists. */
    for (; path; path = *path ? strchr(path + 1, '/') : nullptr) {
        snprintf(directory + root_length, sizeof directory - (size_t)root_length, "%s", path);
        if (!access(directory, F_OK)) break;
    }
    if (!path) directory[root_length] = '\0';
    double limit = read_limit(directory);
    for (char *slash; (slash = strrchr(directory + root_length, '/'));) {
        *slash = '\0';
        limit = fmin(limit, read_limit(directory));
    }
    return limit;
}

static bool lists_controller(char *controllers, const char *controller) {
    for (const char *name; (name = strsep(&controllers, ","));) {
        if (!strcmp(name, controller)) return true;
    }
    return false;
}

static double read_cgroup_limit(const char *controller, limit_reader read_limit) {
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file) return INFINITY;
    double limit = INFINITY;
    /* Each line is "number:controllers:path". Version 2 lists no controller. */
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":"), *path = strsep(&rest, "\n");
        if (!path) continue;
        const char *hierarchy = *controllers ? controller : "";
        if (lists_controller(controllers, hierarchy))
            limit = fmin(limit, read_hierarchy_limit(hierarchy, path, read_limit));
    }
    fclose(file);
    return limit;
}

uint64_t ms_get_memory_limit() {
    uint64_t total = uv_get_total_memory();
    return (uint64_t)fmin(total ? (double)total : 0x1p62,
                          read_cgroup_limit("memory", read_memory_limit));
}

unsigned ms_get_cpu_count() {
    return (unsigned)fmin(uv_available_parallelism(),
                          ceil(read_cgroup_limit("cpu", read_cpu_limit)));
}
