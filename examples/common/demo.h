/* What the larger examples share. Anything that fails here prints why and exits. */
#ifndef EXAMPLES_DEMO_H
#define EXAMPLES_DEMO_H

#include "common/helpers.h"

/* NULL: the best backend. */
moe_context *create_context(const char *backend);

/* The first reads the banks' weights in place, and the second owns packed copies. */
moe_experts *create_swiglu(moe_context *ctx, const moe_expert_bank *banks, int32_t bank_count);
moe_experts *pack_swiglu(moe_context *ctx, const moe_expert_bank *banks, int32_t bank_count);

/* A WINT2 weight with nothing in it yet, in one block: free(weight.data.data) releases it. */
moe_weight allocate_wint2(moe_context *ctx, int64_t experts, int64_t n, int64_t k);

/* Gaussian tokens, with room for their experts and weights. */
typedef struct token_batch {
    int64_t tokens, hidden, top_k;
    float *x, *weights;
    int32_t *ids;
} token_batch;

token_batch batch_create(int64_t tokens, int64_t hidden, int64_t top_k);
void batch_destroy(token_batch *batch);

/* Fills in the experts and weights, by moe_route on Gaussian logits. */
void batch_route(moe_context *ctx, token_batch *batch, int32_t experts);

/* moe_layer on the batch, into out [tokens, hidden]. Returns the milliseconds that it took. */
double batch_run(moe_context *ctx, const moe_experts *experts, const token_batch *batch,
                 moe_precision precision, float *out);

#endif
