#include "common/demo.h"

#include <stdlib.h>

moe_context *create_context(const char *backend) {
    moe_context *ctx;
    must(NULL, moe_context_create(&(moe_context_options){.backend = backend}, &ctx));
    return ctx;
}

static moe_experts *create_experts(moe_context *ctx, moe_experts_desc desc) {
    moe_experts *experts;
    must(ctx, moe_experts_create(ctx, &desc, &experts));
    return experts;
}

moe_experts *create_swiglu(moe_context *ctx, const moe_expert_bank *banks, int32_t bank_count) {
    return create_experts(ctx, (moe_experts_desc){.banks = banks, .bank_count = bank_count});
}

moe_experts *pack_swiglu(moe_context *ctx, const moe_expert_bank *banks, int32_t bank_count) {
    return create_experts(
        ctx, (moe_experts_desc){.banks = banks, .bank_count = bank_count, .pack = true});
}

moe_weight allocate_wint2(moe_context *ctx, int64_t experts, int64_t n, int64_t k) {
    moe_weight weight;
    must(ctx, moe_weight_describe(ctx, MOE_FORMAT_WINT2, experts, n, k, &weight));
    moe_weight_place(&weight, allocate(1, moe_weight_bytes(&weight)));
    return weight;
}

void batch_route(moe_context *ctx, token_batch *batch, int32_t experts) {
    float *logits = allocate(batch->tokens * experts, sizeof *logits);
    for (int64_t i = 0; i < batch->tokens * experts; i++)
        logits[i] = random_gaussian();
    moe_route_args args = {.logits = MOE_TENSOR(logits, batch->tokens, experts),
                           .normalize = true,
                           .expert_ids = MOE_TENSOR(batch->ids, batch->tokens, batch->top_k),
                           .weights = MOE_TENSOR(batch->weights, batch->tokens, batch->top_k)};
    must(ctx, moe_route(ctx, &args));
    free(logits);
}

token_batch batch_create(int64_t tokens, int64_t hidden, int64_t top_k) {
    token_batch batch = {.tokens = tokens,
                         .hidden = hidden,
                         .top_k = top_k,
                         .x = allocate(tokens * hidden, sizeof(float)),
                         .weights = allocate(tokens * top_k, sizeof(float)),
                         .ids = allocate(tokens * top_k, sizeof(int32_t))};
    for (int64_t i = 0; i < tokens * hidden; i++)
        batch.x[i] = random_gaussian();
    return batch;
}

void batch_destroy(token_batch *batch) {
    free(batch->x);
    free(batch->weights);
    free(batch->ids);
}

double batch_run(moe_context *ctx, const moe_experts *experts, const token_batch *batch,
                 moe_precision precision, float *out) {
    moe_layer_args args = {.experts = experts,
                           .x = MOE_TENSOR(batch->x, batch->tokens, batch->hidden),
                           .expert_ids = MOE_TENSOR(batch->ids, batch->tokens, batch->top_k),
                           .weights = MOE_TENSOR(batch->weights, batch->tokens, batch->top_k),
                           .precision = precision,
                           .out = MOE_TENSOR(out, batch->tokens, batch->hidden)};
    double start = now_ms();
    must(ctx, moe_layer(ctx, &args));
    return now_ms() - start;
}
