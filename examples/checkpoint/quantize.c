#include "checkpoint/quantize.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/demo.h"

/* The inputs of a WINT2 matrix come in groups of this many. */
#define GROUP 64

typedef struct quantizer {
    moe_context *ctx;
    float *original, *decoded; /* room for one matrix each */
    error_sum error;
    size_t original_bytes, bytes;
    int64_t weights;
    double ms;
} quantizer;

/* Also decodes the result, to add up its error. */
static moe_weight quantize_matrix(quantizer *job, const moe_weight *dense, int32_t expert,
                                  const char *projection) {
    moe_context *ctx = job->ctx;
    if (dense->data.dtype == MOE_NONE)
        return *dense;
    int64_t n = dense->data.shape[0], k = dense->data.shape[1];
    moe_weight weight = allocate_wint2(ctx, 1, n, k);
    double start = now_ms();
    if (moe_quantize(ctx, &(moe_quantize_args){.source = dense->data, .weight = weight}) != MOE_OK)
        die("expert %d, %s: %s", expert, projection, moe_last_error(ctx));
    job->ms += now_ms() - start;

    must(ctx, moe_convert(ctx, &(moe_convert_args){dense->data, MOE_TENSOR(job->original, n, k)}));
    must(ctx, moe_dequantize(ctx, &(moe_dequantize_args){weight, MOE_TENSOR(job->decoded, n, k)}));
    error_add(&job->error, job->decoded, job->original, n * k);
    job->original_bytes += (size_t)(n * k) * moe_dtype_size(dense->data.dtype);
    job->bytes += moe_weight_bytes(&weight);
    job->weights += n * k;
    weight.bias = dense->bias;
    return weight;
}

/* A terminal gets one line that is redrawn; a log gets a line at each quarter. */
static void show_progress(int32_t done, int32_t total) {
    if (isatty(STDOUT_FILENO))
        printf("quantizing    %d/%d experts%c", done, total, done < total ? '\r' : '\n');
    else if (done > 0 && done * 4 / total != (done - 1) * 4 / total)
        printf("quantizing    %d/%d experts\n", done, total);
    fflush(stdout);
}

moe_expert_bank *quantize_layer(moe_context *ctx, const model_layer *layer) {
    if (layer->hidden % GROUP || layer->width % GROUP)
        die("layer %d has hidden size %" PRId64 " and width %" PRId64
            ", but WINT2 needs positive multiples of %d",
            layer->names.index, layer->hidden, layer->width, GROUP);
    int64_t matrix = layer->hidden * layer->width;
    quantizer job = {.ctx = ctx,
                     .original = allocate(matrix, sizeof(float)),
                     .decoded = allocate(matrix, sizeof(float))};
    moe_expert_bank *banks = allocate(layer->experts, sizeof *banks);
    show_progress(0, layer->experts);
    for (int32_t e = 0; e < layer->experts; e++) {
        banks[e].gate = quantize_matrix(&job, &layer->banks[e].gate, e, "gate");
        banks[e].up = quantize_matrix(&job, &layer->banks[e].up, e, "up");
        banks[e].down = quantize_matrix(&job, &layer->banks[e].down, e, "down");
        show_progress(e + 1, layer->experts);
    }
    free(job.original);
    free(job.decoded);

    double weights = (double)job.weights;
    printf("quantized     %.3g million weights in %.1f s\n", weights / 1e6, job.ms / 1e3);
    printf("size          %.2f MB -> %.2f MB, %.2f bits a weight\n",
           (double)job.original_bytes / 1e6, (double)job.bytes / 1e6,
           8 * (double)job.bytes / weights);
    printf("weight error  %.3f, relative L2 against the original weights\n",
           error_value(job.error));
    return banks;
}

void free_quantized(moe_expert_bank *banks, int32_t count) {
    for (int32_t e = 0; e < count; e++) {
        free(banks[e].gate.data.data);
        free(banks[e].up.data.data);
        free(banks[e].down.data.data);
    }
    free(banks);
}
