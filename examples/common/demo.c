#include "common/demo.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

void die(const char *format, ...) {
    va_list values;
    va_start(values, format);
    fflush(stdout);
    fputs("error: ", stderr);
    vfprintf(stderr, format, values);
    fputc('\n', stderr);
    va_end(values);
    exit(EXIT_FAILURE);
}

void must(const moe_context *ctx, moe_status status) {
    if (status != MOE_OK)
        die("%s", moe_last_error(ctx));
}

moe_context *create_context(const char *backend) {
    moe_context *ctx;
    must(NULL, moe_context_create(&(moe_context_options){.backend = backend}, &ctx));
    return ctx;
}

moe_experts *create_swiglu(moe_context *ctx, const moe_expert_bank *banks, int32_t bank_count) {
    moe_experts_desc desc = {.banks = banks, .bank_count = bank_count};
    moe_experts *experts;
    must(ctx, moe_experts_create(ctx, &desc, &experts));
    return experts;
}

void *allocate(int64_t count, size_t size) {
    void *memory = calloc((size_t)count, size);
    if (!memory)
        die("no memory for %" PRId64 " elements of %zu bytes", count, size);
    return memory;
}

moe_weight allocate_wint2(moe_context *ctx, int64_t experts, int64_t n, int64_t k) {
    moe_weight weight;
    must(ctx, moe_weight_describe(ctx, MOE_FORMAT_WINT2, experts, n, k, &weight));
    size_t bytes = moe_weight_bytes(&weight);
    void *block = aligned_alloc(64, bytes);
    if (!block)
        die("no memory for a weight of %zu bytes", bytes);
    moe_weight_place(&weight, block);
    return weight;
}

/* The high half of a linear congruential generator, since its low bits have short periods. */
uint32_t random_below(uint32_t bound) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)((state >> 32) * bound >> 32);
}

/* In (0, 1]. */
static float random_fraction(void) {
    return (float)(random_below(1 << 24) + 1) * 0x1p-24F;
}

float random_gaussian(void) {
    float radius = sqrtf(-2 * logf(random_fraction()));
    return radius * cosf(6.2831853F * random_fraction());
}

double now_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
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

void error_add(error_sum *sum, const float *found, const float *wanted, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        double difference = (double)found[i] - wanted[i];
        sum->difference += difference * difference;
        sum->signal += (double)wanted[i] * wanted[i];
    }
}

double error_value(error_sum sum) {
    return sum.difference == 0 ? 0 : sqrt(sum.difference / sum.signal);
}

double relative_error(const float *found, const float *wanted, int64_t count) {
    error_sum sum = {0};
    error_add(&sum, found, wanted, count);
    return error_value(sum);
}
