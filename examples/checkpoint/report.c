#include "checkpoint/report.h"

#include <inttypes.h>
#include <stdlib.h>

#include "checkpoint/quantize.h"
#include "checkpoint/views.h"
#include "common/demo.h"

#define ERROR_TOKENS 32
#define TIMED_CALLS 9

static moe_experts *create(moe_context *ctx, const model_layer *layer, const moe_expert_bank *banks,
                           bool pack) {
    moe_experts_desc desc = layer->desc;
    desc.banks = banks;
    desc.pack = pack;
    return create_experts(ctx, desc);
}

static token_batch routed_batch(moe_context *ctx, const model_layer *layer, int64_t tokens) {
    token_batch batch = batch_create(tokens, layer->hidden, layer->top_k);
    batch.weigh_inputs = layer->weigh_inputs;
    batch_route(ctx, &batch, layer->experts);
    return batch;
}

static void describe(const moe_context *ctx, const model_layer *layer, const char *top_k_source) {
    static const char *const activations[] = {"SwiGLU", "GeGLU", "ReLU^2", "ReGLU"};
    const moe_experts_desc *desc = &layer->desc;
    printf("layer %-7d %d experts (%s names, %s), hidden size %" PRId64 ", width %" PRId64
           ", top %d\n",
           layer->names.index, layer->experts, layer->names.naming->family, layer->layout,
           layer->hidden, layer->width, layer->top_k);
    printf("tensors       %s*\n", layer->names.module);
    printf("top-k         %s\n", top_k_source);
    printf("activation    %s", activations[desc->activation]);
    if (desc->alpha > 0)
        printf(", alpha %g", desc->alpha);
    if (desc->limit > 0)
        printf(", limit %g%s", desc->limit, desc->limit_after ? " after the SiLU" : "");
    if (desc->up_offset > 0)
        printf(", up + %g", desc->up_offset);
    if (layer->other_activation)
        printf(", in place of the model's %s, which libmoeops lacks", layer->other_activation);
    printf("\nbackend       %s, threads %d\n", moe_context_backend(ctx), moe_context_threads(ctx));
}

static void report_stored_size(moe_context *ctx, const model_layer *layer) {
    double bytes = 0, weights = 0;
    for (const moe_expert_bank *bank = layer->banks; bank < layer->banks + layer->experts; bank++) {
        const moe_weight *projections[] = {&bank->gate_up, &bank->gate, &bank->up, &bank->down};
        for (int p = 0; p < COUNT_OF(projections); p++) {
            const moe_weight *w = projections[p];
            if (w->data.dtype == MOE_NONE)
                continue;
            int64_t shape[3];
            must(ctx, moe_weight_shape(ctx, w, shape));
            weights += (double)(shape[1] * shape[2]);
            const moe_tensor *parts[] = {&w->data, &w->scales, &w->zeros, &w->input_groups};
            for (int i = 0; i < COUNT_OF(parts); i++)
                bytes += (double)element_count(parts[i]) * (double)moe_dtype_size(parts[i]->dtype);
        }
    }
    printf("size          %.2f MB as stored, %.2f bits a weight\n", bytes / 1e6,
           8 * bytes / weights);
}

/* Returns whether the kernels on `packed` agree with the reference on `unpacked`, which is slow
 * and so gets one token. They are judged at MOE_PRECISION_EXACT, since what FAST loses depends on
 * the model. */
static bool report_errors(moe_context *ctx, const model_layer *layer, const moe_experts *original,
                          const moe_experts *unpacked, const moe_experts *packed) {
    const char *layout = layer->quantized ? layer->layout : "WINT2";
    token_batch batch = routed_batch(ctx, layer, ERROR_TOKENS);
    int64_t count = batch.tokens * batch.hidden;
    float *fast = allocate(3 * count, sizeof *fast), *exact = fast + count, *wanted = exact + count;
    batch_run(ctx, packed, &batch, MOE_PRECISION_FAST, fast);
    batch_run(ctx, packed, &batch, MOE_PRECISION_EXACT, exact);
    if (!layer->quantized) {
        batch_run(ctx, original, &batch, MOE_PRECISION_EXACT, wanted);
        printf("output error  %.3f against the original layer, on %d Gaussian tokens routed at "
               "random\n",
               relative_error(fast, wanted, count), ERROR_TOKENS);
    }
    printf("int8 error    %.3f for MOE_PRECISION_FAST against EXACT, on the %s weights\n",
           relative_error(fast, exact, count), layout);

    moe_context *reference = create_context("reference");
    batch.tokens = 1;
    batch_run(reference, unpacked, &batch, MOE_PRECISION_EXACT, wanted);
    double error = relative_error(exact, wanted, batch.hidden);
    printf("kernel error  %.1e for EXACT against the reference backend on unpacked %s\n", error,
           layout);

    moe_context_destroy(reference);
    free(fast);
    batch_destroy(&batch);
    return error <= KERNEL_TOLERANCE;
}

/* The median of several calls, each routed afresh. */
static double time_layer(moe_context *ctx, const model_layer *layer, const moe_experts *experts,
                         int64_t tokens) {
    float *out = allocate(tokens * layer->hidden, sizeof *out);
    double ms[TIMED_CALLS];
    for (int call = 0; call < TIMED_CALLS; call++) {
        token_batch batch = routed_batch(ctx, layer, tokens);
        ms[call] = batch_run(ctx, experts, &batch, MOE_PRECISION_FAST, out);
        batch_destroy(&batch);
    }
    free(out);
    return median(ms, TIMED_CALLS);
}

static void report_speed(moe_context *ctx, const model_layer *layer, const moe_experts *original,
                         const moe_experts *packed, int tokens) {
    double before = time_layer(ctx, layer, original, tokens);
    double after = time_layer(ctx, layer, packed, tokens);
    printf("speed T = %-3d %.3f ms a layer, packed; %s, %.3f ms\n", tokens, after,
           layer->quantized ? "in place" : "with the original weights", before);
}

bool report_layer(const model_layer *layer, const char *top_k_source) {
    moe_context *ctx = create_context(NULL);
    describe(ctx, layer, top_k_source);
    moe_experts *original = create(ctx, layer, layer->banks, false);
    if (layer->quantized)
        report_stored_size(ctx, layer);
    moe_expert_bank *banks = layer->quantized ? layer->banks : quantize_layer(ctx, layer);
    moe_experts *unpacked = create(ctx, layer, banks, false);
    moe_experts *packed = create(ctx, layer, banks, true);
    bool right = report_errors(ctx, layer, original, unpacked, packed);
    moe_experts_destroy(unpacked);
    if (!layer->quantized)
        free_quantized(banks, layer->experts); /* `packed` has its own copies */

    report_speed(ctx, layer, original, packed, 1);
    report_speed(ctx, layer, original, packed, 64);

    moe_experts_destroy(packed);
    moe_experts_destroy(original);
    moe_context_destroy(ctx);
    return right;
}
