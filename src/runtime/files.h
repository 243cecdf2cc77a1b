/* Linux's small files under /proc and /sys. One that is missing has no lines. */
#ifndef MOE_RUNTIME_FILES_H
#define MOE_RUNTIME_FILES_H

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct lines {
    FILE *file;
    char *text;
    size_t capacity;
} lines;

static inline lines open_lines(const char *folder, const char *name) {
    char path[PATH_MAX];
    const bool fits = snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX;
    return (lines){fits ? fopen(path, "re") : NULL, NULL, 0};
}

static inline bool next_line(lines *l) {
    return l->file && getline(&l->text, &l->capacity, l->file) > 0;
}

static inline void close_lines(lines *l) {
    free(l->text);
    if (l->file)
        fclose(l->file);
}

/* The number after the label that starts a line. "max" is none. */
static inline double read_number(const char *folder, const char *name, const char *label,
                                 double none) {
    lines l = open_lines(folder, name);
    double value = none;
    while (next_line(&l))
        if (strncmp(l.text, label, strlen(label)) == 0) {
            char *start = l.text + strlen(label), *end;
            const long long number = strtoll(start, &end, 10);
            value = end > start ? (double)number : none;
        }
    close_lines(&l);
    return value;
}

#endif
