/* expert-outputs MODEL
 *
 * Prints a line for each expert of the first layer: its output for the token x[i] = sin(i), with a
 * routing weight of 0.5. That shows whether the reader took the tensors for what they are. */
#include <math.h>
#include <stdlib.h>

#include "checkpoint/model.h"
#include "common/demo.h"

int main(int argc, char **argv) {
    if (argc != 2)
        die("usage: expert-outputs MODEL");
    checkpoint model = {0};
    model_layer layer;
    problem why;
    if (!checkpoint_add(&model, argv[1], &why) ||
        !model_find_layer(&model, FIRST_LAYER, &layer, &why))
        die("%s", why.text);

    moe_context *ctx = create_context(NULL);
    moe_experts *experts = create_experts(ctx, layer.desc);
    token_batch batch = batch_create(1, layer.hidden, 1);
    batch.weigh_inputs = layer.weigh_inputs;
    batch.weights[0] = 0.5F;
    for (int64_t i = 0; i < layer.hidden; i++)
        batch.x[i] = sinf((float)i);
    float *out = allocate(layer.hidden, sizeof *out);
    for (int32_t e = 0; e < layer.experts; e++) {
        batch.ids[0] = e;
        batch_run(ctx, experts, &batch, MOE_PRECISION_EXACT, out);
        for (int64_t i = 0; i < layer.hidden; i++)
            printf("%.9g%c", out[i], i + 1 < layer.hidden ? ' ' : '\n');
    }

    free(out);
    batch_destroy(&batch);
    moe_experts_destroy(experts);
    moe_context_destroy(ctx);
    free(layer.banks);
    checkpoint_close(&model);
    return EXIT_SUCCESS;
}
