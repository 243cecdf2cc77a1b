/* Reads a safetensors file: a 64-bit length, a JSON header of that length, then the tensors' bytes.
 * Tensors are views into the file, and nothing in it is trusted. */
#ifndef EXAMPLES_SAFETENSORS_H
#define EXAMPLES_SAFETENSORS_H

#include <jansson.h>
#include <moeops/tensor.h>

#include "checkpoint/problem.h"

typedef struct safetensors {
    json_t *header; /* its keys are the tensors' names */
    const char *data;
    size_t data_bytes;
    void *mapping; /* NULL if the bytes are the caller's */
    size_t mapping_bytes;
} safetensors;

/* Borrows the bytes, and checks that every tensor lies within them. After a failure of either
 * call there is nothing to close. */
bool safetensors_parse(safetensors *file, const void *bytes, size_t size, problem *why);

/* Maps the file read-only, and parses it. */
bool safetensors_open(safetensors *file, const char *path, problem *why);

void safetensors_close(safetensors *file);

/* Also checks the tensor's dtype, size and alignment, so an odd tensor that is never asked for
 * does not spoil the file. */
bool safetensors_get(const safetensors *file, const char *name, moe_tensor *tensor, problem *why);

#endif
