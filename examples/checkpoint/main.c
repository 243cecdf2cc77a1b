/* Quantizes one layer of a real model to WINT2, packs it, and reports its size, error and speed. */
#include <getopt.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "checkpoint/model.h"
#include "common/demo.h"

#define ERROR_TOKENS 32
#define TIMED_CALLS 9

/* Ten times the bound of MOE_PRECISION_EXACT, which is for many tokens and well-scaled weights. */
#define KERNEL_TOLERANCE 1e-4

static const char usage[] =
    "usage: moeops-checkpoint [--layer N] [--top-k K] FILE.safetensors...\n"
    "Quantizes one layer's experts to WINT2, packs and runs them, and prints size, error and "
    "speed.\n"
    "Tensors are found by the names of Granite, Mixtral or Qwen; several files are shards.\n"
    "  --layer N  default: the first layer with experts\n"
    "  --top-k K  experts per token; default: 2 for Mixtral, else 8\n"
    "examples/run.sh also takes FILE.gguf, with the same options, and runs it in its own types.";

typedef struct options {
    int32_t layer, top_k;
    char **paths;
    int path_count;
} options;

static int32_t parse_number(const char *option, const char *text, int32_t least) {
    char *rest;
    long value = strtol(text, &rest, 10);
    if (rest == text || *rest || value < least || value > INT32_MAX)
        die("%s is \"%s\", but must be a whole number from %d", option, text, least);
    return (int32_t)value;
}

static options parse_options(int argc, char **argv) {
    static const struct option known[] = {{"layer", required_argument, NULL, 'l'},
                                          {"top-k", required_argument, NULL, 'k'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
    options chosen = {.layer = FIRST_LAYER};
    for (int option; (option = getopt_long(argc, argv, "h", known, NULL)) != -1;) {
        if (option == 'l') {
            chosen.layer = parse_number("--layer", optarg, 0);
        } else if (option == 'k') {
            chosen.top_k = parse_number("--top-k", optarg, 1);
        } else if (option == 'h') {
            puts(usage);
            exit(EXIT_SUCCESS);
        } else {
            die("bad option\n%s", usage);
        }
    }
    if (optind == argc)
        die("no file is named\n%s", usage);
    chosen.paths = argv + optind;
    chosen.path_count = argc - optind;
    return chosen;
}

typedef struct quantizer {
    moe_context *ctx;
    float *original, *decoded; /* room for one matrix each */
    error_sum error;
    size_t original_bytes, bytes;
    double ms;
} quantizer;

/* Also decodes the result, to add up its error. */
static moe_weight quantize_matrix(quantizer *job, const moe_weight *dense, int32_t expert,
                                  const char *projection) {
    moe_context *ctx = job->ctx;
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

static moe_expert_bank *quantize_layer(moe_context *ctx, const model_layer *layer) {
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

    double weights = 3.0 * (double)matrix * layer->experts;
    printf("quantized     %.3g million weights in %.1f s\n", weights / 1e6, job.ms / 1e3);
    printf("size          %.2f MB -> %.2f MB, %.2f bits a weight\n",
           (double)job.original_bytes / 1e6, (double)job.bytes / 1e6,
           8 * (double)job.bytes / weights);
    printf("weight error  %.3f, relative L2 against the original weights\n",
           error_value(job.error));
    return banks;
}

static void free_quantized(moe_expert_bank *banks, int32_t count) {
    for (int32_t e = 0; e < count; e++) {
        free(banks[e].gate.data.data);
        free(banks[e].up.data.data);
        free(banks[e].down.data.data);
    }
    free(banks);
}

/* Returns whether the kernels on `packed` agree with the reference on `quantized`, which is slow
 * and so gets one token. They are judged at MOE_PRECISION_EXACT, since what FAST loses depends on
 * the model. */
static bool report_errors(moe_context *ctx, const model_layer *layer, const moe_experts *original,
                          const moe_experts *quantized, const moe_experts *packed) {
    token_batch batch = batch_create(ERROR_TOKENS, layer->hidden, layer->top_k);
    batch_route(ctx, &batch, layer->experts);
    int64_t count = batch.tokens * batch.hidden;
    float *fast = allocate(3 * count, sizeof *fast), *exact = fast + count, *wanted = exact + count;
    batch_run(ctx, packed, &batch, MOE_PRECISION_FAST, fast);
    batch_run(ctx, packed, &batch, MOE_PRECISION_EXACT, exact);
    batch_run(ctx, original, &batch, MOE_PRECISION_EXACT, wanted);
    printf(
        "output error  %.3f against the original layer, on %d Gaussian tokens routed at random\n",
        relative_error(fast, wanted, count), ERROR_TOKENS);
    printf("int8 error    %.3f for MOE_PRECISION_FAST against EXACT, on the WINT2 weights\n",
           relative_error(fast, exact, count));

    moe_context *reference = create_context("reference");
    batch.tokens = 1;
    batch_run(reference, quantized, &batch, MOE_PRECISION_EXACT, wanted);
    double error = relative_error(exact, wanted, batch.hidden);
    printf("kernel error  %.1e for EXACT against the reference backend on unpacked WINT2\n", error);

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
        token_batch batch = batch_create(tokens, layer->hidden, layer->top_k);
        batch_route(ctx, &batch, layer->experts);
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
    printf("speed T = %-3d %.3f ms a layer, packed; with the original weights, %.3f ms\n", tokens,
           after, before);
}

static bool run(const model_layer *layer) {
    moe_context *ctx = create_context(NULL);
    printf("layer %-7d %d experts (%s names, %s), hidden size %" PRId64 ", width %" PRId64
           ", top %d\n",
           layer->index, layer->experts, layer->family,
           moe_dtype_name(layer->banks[0].down.data.dtype), layer->hidden, layer->width,
           layer->top_k);
    printf("backend       %s, threads %d\n", moe_context_backend(ctx), moe_context_threads(ctx));

    moe_expert_bank *banks = quantize_layer(ctx, layer);
    moe_experts *original = create_swiglu(ctx, layer->banks, layer->experts);
    moe_experts *quantized = create_swiglu(ctx, banks, layer->experts);
    moe_experts *packed = pack_swiglu(ctx, banks, layer->experts);
    bool right = report_errors(ctx, layer, original, quantized, packed);
    moe_experts_destroy(quantized);
    free_quantized(banks, layer->experts); /* `packed` has its own copies */

    report_speed(ctx, layer, original, packed, 1);
    report_speed(ctx, layer, original, packed, 64);

    moe_experts_destroy(packed);
    moe_experts_destroy(original);
    moe_context_destroy(ctx);
    return right;
}

int main(int argc, char **argv) {
    options chosen = parse_options(argc, argv);
    safetensors *files = allocate(chosen.path_count, sizeof *files);
    model_layer layer;
    problem why;
    for (int i = 0; i < chosen.path_count; i++)
        if (!safetensors_open(&files[i], chosen.paths[i], &why))
            die("%s: %s", chosen.paths[i], why.text);
    if (!model_find_layer(files, chosen.path_count, chosen.layer, &layer, &why))
        die("%s", why.text);
    if (chosen.top_k > layer.experts)
        die("--top-k is %d, but the layer has %d experts", chosen.top_k, layer.experts);
    if (chosen.top_k)
        layer.top_k = chosen.top_k;
    else if (layer.top_k > layer.experts)
        layer.top_k = layer.experts;

    bool right = run(&layer);

    free(layer.banks);
    for (int i = 0; i < chosen.path_count; i++)
        safetensors_close(&files[i]);
    free(files);
    if (!right)
        die("the kernel error should be at most %g", KERNEL_TOLERANCE);
    return EXIT_SUCCESS;
}
