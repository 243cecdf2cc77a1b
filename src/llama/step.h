/* A node that stands in for a layer or a projection, and runs it on ggml's own threads. */
#ifndef MOEOPS_LLAMA_STEP_H
#define MOEOPS_LLAMA_STEP_H

#include "match.h"
#include "weights.h"

/* What the steps of one graph share. */
typedef struct workshop {
    moe_context *ctx;
    void *spare; /* for copies of inputs */
    size_t spare_bytes;
    moe_status status; /* the first failure */
} workshop;

typedef struct step {
    gg_tensor node; /* what ggml sees, and hands back */
    workshop *workshop;
    const gg_tensor *result; /* the node that it stands in for */
    /* For a layer: */
    const moe_experts *experts;
    layer_inputs inputs;
    /* For a projection: */
    matrices matrices;
    moe_dtype input_dtype;
} step;

void run_step(gg_tensor *node, int ith, int nth, void *unused);

#endif
