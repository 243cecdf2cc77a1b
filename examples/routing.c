/* A router in the style of DeepSeek-V3, and then a limit on each expert's load. */
#include <stdio.h>

#include "common/demo.h"

enum {
    TOKENS = 3,
    EXPERTS = 6,
    TOP_K = 2
};

static void print_choices(const char *title, const int32_t *ids, const float *weights) {
    printf("%s\n", title);
    for (int token = 0; token < TOKENS; token++) {
        printf("  token %d:", token);
        for (int slot = token * TOP_K; slot < (token + 1) * TOP_K; slot++)
            if (ids[slot] < 0)
                printf(" (dropped)");
            else
                printf(" %.2f x expert %d", weights[slot], ids[slot]);
        printf("\n");
    }
}

int main(void) {
    /* The sigmoids of -1.0986, 0, 0.6931 and 1.0986 are 1/4, 1/2, 2/3 and 3/4. */
    const float logits[TOKENS][EXPERTS] = {
        {1.0986F, -1.0986F, -1.0986F, 0, 0.6931F, -1.0986F},
        {0, 1.0986F, -1.0986F, -1.0986F, -1.0986F, 0},
        {-1.0986F, -1.0986F, 0, -1.0986F, 1.0986F, 0},
    };
    const int32_t capacity[EXPERTS] = {1, 1, 1, 1, 1, 1};
    int32_t ids[TOKENS * TOP_K] = {0};
    float weights[TOKENS * TOP_K] = {0};
    moe_context *ctx = create_context(NULL);

    moe_route_args route = {.logits = MOE_TENSOR(&logits[0][0], TOKENS, EXPERTS),
                            .score = MOE_SCORE_SIGMOID,
                            .groups = 2,
                            .top_groups = 1,
                            .group_top = 2,
                            .normalize = true,
                            .expert_ids = MOE_TENSOR(ids, TOKENS, TOP_K),
                            .weights = MOE_TENSOR(weights, TOKENS, TOP_K)};
    must(ctx, moe_route(ctx, &route));
    print_choices("The best two experts of the better group of three:", ids, weights);

    moe_limit_capacity_args limit = {.expert_ids = route.expert_ids,
                                     .capacity = MOE_TENSOR(capacity, EXPERTS),
                                     .out = route.expert_ids};
    must(ctx, moe_limit_capacity(ctx, &limit));
    print_choices("With room for one token in each expert:", ids, weights);

    moe_context_destroy(ctx);
    return 0;
}
