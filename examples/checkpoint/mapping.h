/* A whole file, mapped read-only. */
#ifndef EXAMPLES_MAPPING_H
#define EXAMPLES_MAPPING_H

#include "checkpoint/problem.h"

typedef struct mapping {
    void *bytes;
    size_t size;
} mapping;

bool mapping_open(mapping *file, const char *path, problem *why);
void mapping_close(mapping *file);

#endif
