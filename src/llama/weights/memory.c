#include "llama/weights/memory.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

/* What a version of cgroups calls things. */
typedef struct version {
    const char *file_system, *controller;
    const char *limits[2], *usage, *cached[2];
} version;

static const version versions[] = {
    {"cgroup2",
     "",
     {"memory.max", "memory.high"},
     "memory.current",
     {"active_file ", "inactive_file "}},
    {"cgroup",
     "memory",
     {"memory.limit_in_bytes", "memory.limit_in_bytes"},
     "memory.usage_in_bytes",
     {"total_active_file ", "total_inactive_file "}},
};

typedef struct lines {
    FILE *file;
    char *text;
    size_t capacity;
} lines;

static lines open_lines(const char *folder, const char *name) {
    char path[PATH_MAX];
    const bool fits = snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX;
    return (lines){fits ? fopen(path, "re") : NULL, NULL, 0};
}

static bool next_line(lines *l) {
    return l->file && getline(&l->text, &l->capacity, l->file) > 0;
}

static void close_lines(lines *l) {
    free(l->text);
    if (l->file)
        fclose(l->file);
}

/* The number after the label that starts a line. "max" is none. */
static double read_number(const char *folder, const char *name, const char *label, double none) {
    lines l = open_lines(folder, name);
    double value = none;
    while (next_line(&l))
        if (strncmp(l.text, label, strlen(label)) == 0) {
            char *start = l.text + strlen(label), *end;
            const double number = strtod(start, &end);
            value = end > start ? number : none;
        }
    close_lines(&l);
    return value;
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

static double free_in_group(const version *v, const char *folder) {
    double limit = INFINITY, used = read_number(folder, v->usage, "", 0);
    for (int i = 0; i < 2; i++) {
        limit = fmin(limit, read_number(folder, v->limits[i], "", INFINITY));
        used -= read_number(folder, "memory.stat", v->cached[i], 0);
    }
    return limit - fmax(used, 0);
}

/* From the group up, as far as any mount shows. A container's may start below the top. */
static double free_in_hierarchy(const char *root, const version *v, const char *group) {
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
            least = fmin(least, free_in_group(v, folder));
        }
    }
    close_lines(&l);
    return least;
}

double free_memory(const char *root) {
    double least = 1024 * read_number(root, "proc/meminfo", "MemAvailable:", INFINITY);
    lines l = open_lines(root, "proc/self/cgroup");
    while (next_line(&l)) {
        char *rest = l.text;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        for (int i = 0; group && i < 2; i++)
            if (lists(controllers, versions[i].controller))
                least = fmin(least, free_in_hierarchy(root, &versions[i], group));
    }
    close_lines(&l);
    return fmax(least, 0);
}

bool is_address_space_limited(const char *root) {
    struct rlimit data, space;
    return (getrlimit(RLIMIT_DATA, &data) == 0 && data.rlim_cur != RLIM_INFINITY) ||
           (getrlimit(RLIMIT_AS, &space) == 0 && space.rlim_cur != RLIM_INFINITY) ||
           read_number(root, "proc/sys/vm/overcommit_memory", "", 0) == 2;
}
