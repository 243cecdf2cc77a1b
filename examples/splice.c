/* Splices image embeddings into a prompt, as a vision-language model does before layer 0. */
#include <stdio.h>

#include "common/demo.h"

#define TOKENS 6
#define PATCHES 3
#define HIDDEN 4
#define IMAGE_TOKEN 9

int main(void) {
    /* The tokenizer left a placeholder for each patch. Here a token's embedding repeats its id. */
    const int32_t prompt[TOKENS] = {1, IMAGE_TOKEN, IMAGE_TOKEN, 2, IMAGE_TOKEN, 3};
    float embeddings[TOKENS * HIDDEN];
    bool is_image[TOKENS];
    for (int t = 0; t < TOKENS; t++) {
        is_image[t] = prompt[t] == IMAGE_TOKEN;
        for (int h = 0; h < HIDDEN; h++)
            embeddings[t * HIDDEN + h] = (float)prompt[t];
    }
    const float patches[PATCHES * HIDDEN] = {10, 11, 12, 13, 20, 21, 22, 23, 30, 31, 32, 33};

    /* A mask of shape [TOKENS, 1] selects whole rows, and out = x works in place. */
    masked_scatter_args args = {.x = MOE_TENSOR(embeddings, TOKENS, HIDDEN),
                                .mask = MOE_TENSOR(is_image, TOKENS, 1),
                                .values = MOE_TENSOR(patches, PATCHES, HIDDEN),
                                .out = MOE_TENSOR(embeddings, TOKENS, HIDDEN)};
    moe_context *ctx = create_context(NULL);
    must(ctx, masked_scatter(ctx, &args));
    for (int t = 0; t < TOKENS; t++) {
        printf("%s:", is_image[t] ? "image" : "text");
        for (int h = 0; h < HIDDEN; h++)
            printf(" %g", embeddings[t * HIDDEN + h]);
        printf("\n");
    }

    /* With fewer patches than placeholders, the call is refused and writes nothing. */
    args.values = MOE_TENSOR(patches, PATCHES - 1, HIDDEN);
    if (masked_scatter(ctx, &args) != MOE_OK)
        printf("one patch short: %s\n", moe_last_error(ctx));
    moe_context_destroy(ctx);
    return 0;
}
