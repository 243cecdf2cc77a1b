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
    struct safetensors_entry *entries; /* in the order of their names */
    size_t entry_count;
} safetensors;

/* A dtype that the library lacks is viewed as integers of its size, and F4 as pairs in a U8. */
typedef struct stored_tensor {
    moe_tensor view;
    const char *dtype; /* as the file spells it */
} stored_tensor;

/* Borrows the bytes, and checks all that the specification asks: each tensor's dtype and size, and
 * that the tensors cover the data exactly. After a failure there is nothing to close. */
bool safetensors_parse(safetensors *file, const void *bytes, size_t size, problem *why);

void safetensors_close(safetensors *file);

/* The format does not promise alignment, so a tensor without it is copied, until the file closes.
 */
bool safetensors_get(safetensors *file, const char *name, stored_tensor *tensor, problem *why);

#endif
