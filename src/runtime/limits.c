#include "runtime/limits.h"

#include <math.h>

#ifdef __linux__

#include <sys/resource.h>

#include "runtime/files.h"

/* A limit, as one version of cgroups has it. */
typedef struct limit {
    const char *file_system, *controller;
    double (*in_group)(const char *folder);
} limit;

static double memory_2(const char *folder) {
    const double used = read_number(folder, "memory.current", "", 0) -
                        read_number(folder, "memory.stat", "active_file ", 0) -
                        read_number(folder, "memory.stat", "inactive_file ", 0);
    return fmin(read_number(folder, "memory.max", "", INFINITY),
                read_number(folder, "memory.high", "", INFINITY)) -
           fmax(used, 0);
}

static double memory_1(const char *folder) {
    const double used = read_number(folder, "memory.usage_in_bytes", "", 0) -
                        read_number(folder, "memory.stat", "total_active_file ", 0) -
                        read_number(folder, "memory.stat", "total_inactive_file ", 0);
    return read_number(folder, "memory.limit_in_bytes", "", INFINITY) - fmax(used, 0);
}

/* The file has a quota, or "max", and a period. */
static double cpu_2(const char *folder) {
    lines l = open_lines(folder, "cpu.max");
    char *rest = NULL;
    const long long quota = next_line(&l) ? strtoll(l.text, &rest, 10) : 0;
    const double cpus = quota > 0 ? (double)quota / (double)strtoll(rest, NULL, 10) : INFINITY;
    close_lines(&l);
    return cpus;
}

static double cpu_1(const char *folder) {
    const double quota = read_number(folder, "cpu.cfs_quota_us", "", -1);
    return quota > 0 ? quota / read_number(folder, "cpu.cfs_period_us", "", 0) : INFINITY;
}

static bool lists(const char *commas, const char *word) {
    for (const char *item = commas;; item++) {
        const size_t length = strcspn(item, ",");
        if (length == strlen(word) && strncmp(item, word, length) == 0)
            return true;
        item += length;
        if (!*item)
            return false;
    }
}

/* From the group up, as far as any mount shows. A container's may start below the top. */
static double least_in_hierarchy(const char *root, const limit *v, const char *group) {
    double least = INFINITY;
    lines l = open_lines(root, "proc/self/mountinfo");
    while (next_line(&l)) {
        char top[1024], place[1024], type[16], options[256], folder[PATH_MAX];
        const char *tail = strstr(l.text, " - ");
        if (!tail || sscanf(l.text, "%*s %*s %*s %1023s %1023s", top, place) != 2 ||
            sscanf(tail, " - %15s %*s %255s", type, options) != 2 ||
            strcmp(type, v->file_system) != 0 || (*v->controller && !lists(options, v->controller)))
            continue;
        const size_t hidden = strcmp(top, "/") == 0 ? 0 : strlen(top);
        const char *below = strncmp(group, top, hidden) == 0 ? group + hidden : "";
        if (snprintf(folder, sizeof folder, "%s%s%s/", root, place, below) >= PATH_MAX)
            continue;
        for (char *slash; (slash = strrchr(folder + strlen(root) + strlen(place), '/'));) {
            *slash = '\0';
            least = fmin(least, v->in_group(folder));
        }
    }
    close_lines(&l);
    return least;
}

static double least_in_cgroups(const char *root, const limit versions[2]) {
    double least = INFINITY;
    lines l = open_lines(root, "proc/self/cgroup");
    while (next_line(&l)) {
        char *rest = l.text;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        for (int i = 0; group && i < 2; i++)
            if (lists(controllers, versions[i].controller))
                least = fmin(least, least_in_hierarchy(root, &versions[i], group));
    }
    close_lines(&l);
    return least;
}

double moe_free_memory(const char *root) {
    static const limit versions[] = {{"cgroup2", "", memory_2}, {"cgroup", "memory", memory_1}};
    const double machine = 1024 * read_number(root, "proc/meminfo", "MemAvailable:", INFINITY);
    return fmax(fmin(machine, least_in_cgroups(root, versions)), 0);
}

double moe_cpu_quota(const char *root) {
    static const limit versions[] = {{"cgroup2", "", cpu_2}, {"cgroup", "cpu", cpu_1}};
    return least_in_cgroups(root, versions);
}

bool moe_is_address_space_limited(const char *root) {
    struct rlimit data, space;
    return (getrlimit(RLIMIT_DATA, &data) == 0 && data.rlim_cur != RLIM_INFINITY) ||
           (getrlimit(RLIMIT_AS, &space) == 0 && space.rlim_cur != RLIM_INFINITY) ||
           read_number(root, "proc/sys/vm/overcommit_memory", "", 0) == 2;
}

#else

double moe_free_memory(const char *root) {
    (void)root;
    return INFINITY;
}

double moe_cpu_quota(const char *root) {
    (void)root;
    return INFINITY;
}

bool moe_is_address_space_limited(const char *root) {
    (void)root;
    return false;
}

#endif
