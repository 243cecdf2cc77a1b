/* What a graph knows of its tensors. A part that the scheduler has cut out shares the whole's
 * table, and an RPC server is sent the whole's counts. */
#ifndef MOE_LLAMA_HOST_GRAPHS_H
#define MOE_LLAMA_HOST_GRAPHS_H

#include "llama/host/abi.h"

static inline bool is_part(const gg_graph *g) {
    return g->capacity == 0;
}

/* The tensor in that slot of the table, or NULL. */
static inline const gg_tensor *tensor_in(const gg_graph *g, size_t slot) {
    return g->used[slot / 32] >> slot % 32 & 1 ? g->tensors[slot] : NULL;
}

/* How many nodes of the whole graph read it; -1 if the graph does not say. */
static inline int readers_of(const gg_graph *g, const gg_tensor *t) {
    for (size_t tried = 0; g->readers && tried < g->slots; tried++) {
        const size_t slot = (((uintptr_t)t >> 4) + tried) % g->slots;
        if (tensor_in(g, slot) == t)
            return g->readers[slot];
        if (!tensor_in(g, slot))
            break;
    }
    return -1;
}

#endif
