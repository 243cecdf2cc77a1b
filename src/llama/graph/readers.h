/* How many nodes of a graph read each tensor. ggml's own count is private. */
#ifndef MOE_LLAMA_GRAPH_READERS_H
#define MOE_LLAMA_GRAPH_READERS_H

#include "llama/host/abi.h"

typedef struct reader_count {
    const gg_tensor *tensor;
    int count;
} reader_count;

/* Starts as zeros. */
typedef struct readers {
    reader_count *slots;
    size_t mask;
} readers;

/* False for want of memory. */
bool count_readers(readers *r, gg_tensor *const *nodes, int count);
int readers_of(const readers *r, const gg_tensor *t);
void free_readers(readers *r);

#endif
