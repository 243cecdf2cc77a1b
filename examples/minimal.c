#include <moeops/moeops.h>
#include <stdio.h>

int main(void) {
    /* Two SwiGLU experts of hidden size 2 and width 1, and a token that goes to both. */
    float gate_up[] = {10, 0, 0, 1, 0, 10, 1, 0}, down[] = {1, 0, 0, 1};
    float x[] = {2, 3}, weights[] = {0.75F, 0.25F}, out[2] = {0};
    int32_t ids[] = {0, 1};
    moe_expert_bank bank = {.gate_up.data = MOE_TENSOR(gate_up, 2, 2, 2),
                            .down.data = MOE_TENSOR(down, 2, 2, 1)};
    moe_context *ctx = NULL;
    moe_experts *experts = NULL;
    bool failed =
        moe_context_create(NULL, &ctx) ||
        moe_experts_create(ctx, &(moe_experts_desc){.banks = &bank, .bank_count = 1}, &experts) ||
        moe_layer(ctx, &(moe_layer_args){.experts = experts,
                                         .x = MOE_TENSOR(x, 1, 2),
                                         .expert_ids = MOE_TENSOR(ids, 1, 2),
                                         .weights = MOE_TENSOR(weights, 1, 2),
                                         .out = MOE_TENSOR(out, 1, 2)});
    if (failed)
        fprintf(stderr, "%s\n", moe_last_error(ctx));
    else
        printf("%g %g\n", out[0], out[1]); /* 45 15 */
    moe_experts_destroy(experts);
    moe_context_destroy(ctx);
    return failed;
}
