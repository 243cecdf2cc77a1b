#include "ops/workloads.h"

#include "layer/batches.h"

#define TOP_K 8
#define EXPERTS 256
#define HIDDEN 2048
#define EMBEDDING 4096
#define LATENT 512
#define ROTARY 64
#define PAGE_SIZE 64

int64_t element_count(const moe_tensor *tensor) {
    return tensor->shape[0] * tensor->strides[0];
}

size_t byte_count(const moe_tensor *tensor) {
    return (size_t)element_count(tensor) * moe_dtype_size(tensor->dtype);
}

/* The shape ends at its first 0. */
static moe_tensor zeros(moe_dtype dtype, const int64_t *shape) {
    int32_t ndim = 0;
    int64_t count = 1;
    while (shape[ndim])
        count *= shape[ndim++];
    return moe_tensor_view(allocate(count, moe_dtype_size(dtype)), dtype, ndim, shape, NULL);
}

#define ZEROS(dtype, ...) zeros(dtype, (const int64_t[]){__VA_ARGS__, 0})

/* Fills an F32 or BF16 tensor. */
static moe_tensor uniform(moe_tensor tensor, float low, float high) {
    for (int64_t i = 0, count = element_count(&tensor); i < count; i++) {
        union {
            float value;
            uint32_t bits;
        } drawn = {random_uniform(low, high)};
        if (tensor.dtype == MOE_F32)
            ((float *)tensor.data)[i] = drawn.value;
        else
            ((uint16_t *)tensor.data)[i] = (uint16_t)(drawn.bits >> 16);
    }
    return tensor;
}

static moe_tensor gaussian(moe_tensor tensor, float deviation) {
    fill_gaussian(tensor.data, element_count(&tensor), deviation);
    return tensor;
}

static moe_tensor random_ids(int64_t tokens) {
    moe_tensor ids = ZEROS(MOE_I32, tokens, TOP_K);
    for (int64_t i = 0; i < tokens * TOP_K; i++)
        ((int32_t *)ids.data)[i] = random_below(EXPERTS);
    return ids;
}

/* The numbers below `count`, in random order. */
static moe_tensor shuffled(int64_t count) {
    moe_tensor tensor = ZEROS(MOE_I64, count);
    int64_t *numbers = tensor.data;
    for (int32_t i = 0; i < count; i++) {
        int32_t other = random_below(i + 1);
        numbers[i] = numbers[other];
        numbers[other] = i;
    }
    return tensor;
}

static operands create_permute(int64_t tokens) {
    return (operands){{uniform(ZEROS(MOE_BF16, tokens, HIDDEN), -1, 1), random_ids(tokens),
                       ZEROS(MOE_BF16, tokens * TOP_K, HIDDEN), ZEROS(MOE_I32, tokens * TOP_K)},
                      .first_output = 2,
                      .count = 4};
}

static moe_status call_permute(moe_context *ctx, const moe_tensor *t) {
    return moe_token_permute(
        ctx, &(moe_token_permute_args){
                 .tokens = t[0], .expert_ids = t[1], .permuted = t[2], .row_map = t[3]});
}

static operands create_unpermute(int64_t tokens) {
    return (operands){{uniform(ZEROS(MOE_BF16, tokens * TOP_K, HIDDEN), -1, 1),
                       shuffled(tokens * TOP_K), uniform(ZEROS(MOE_BF16, tokens, TOP_K), 0, 1),
                       ZEROS(MOE_BF16, tokens, HIDDEN)},
                      .first_output = 3,
                      .count = 4};
}

static moe_status call_unpermute(moe_context *ctx, const moe_tensor *t) {
    return moe_token_unpermute(
        ctx, &(moe_token_unpermute_args){
                 .permuted = t[0], .row_map = t[1], .weights = t[2], .out = t[3]});
}

static operands create_count_assign(int64_t tokens) {
    return (operands){{random_ids(tokens), ZEROS(MOE_I32, EXPERTS), ZEROS(MOE_I32, EXPERTS),
                       ZEROS(MOE_I32, tokens * TOP_K)},
                      .first_output = 1,
                      .count = 4};
}

static moe_status call_count_assign(moe_context *ctx, const moe_tensor *t) {
    moe_status status = moe_expert_count(
        ctx, &(moe_expert_count_args){.expert_ids = t[0], .counts = t[1], .cum_count = t[2]});
    if (status != MOE_OK)
        return status;
    return moe_assign_pos(
        ctx, &(moe_assign_pos_args){.expert_ids = t[0], .cum_count = t[2], .pos = t[3]});
}

/* Half of the mask is true, and always its start, so that a single row is written. */
static operands create_scatter(int64_t tokens, int64_t mask_width) {
    moe_tensor mask = ZEROS(MOE_BOOL, tokens, mask_width);
    int64_t chosen = 0;
    for (int64_t i = 0; i < tokens * mask_width; i++)
        chosen += ((bool *)mask.data)[i] = i == 0 || random_below(2);
    return (operands){{mask, uniform(ZEROS(MOE_F32, chosen * (EMBEDDING / mask_width)), -1, 1),
                       uniform(ZEROS(MOE_F32, tokens, EMBEDDING), -1, 1)},
                      .first_output = 2,
                      .count = 3};
}

static operands create_scatter_elements(int64_t tokens) {
    return create_scatter(tokens, EMBEDDING);
}

static operands create_scatter_rows(int64_t tokens) {
    return create_scatter(tokens, 1);
}

static moe_status call_scatter(moe_context *ctx, const moe_tensor *t) {
    return masked_scatter(
        ctx, &(masked_scatter_args){.mask = t[0], .values = t[1], .x = t[2], .out = t[2]});
}

static operands create_kv_cache(int64_t tokens) {
    int64_t pages = (tokens + PAGE_SIZE - 1) / PAGE_SIZE;
    return (operands){{uniform(ZEROS(MOE_BF16, 1, 1, tokens, LATENT + ROTARY), -2, 2),
                       uniform(ZEROS(MOE_BF16, LATENT), 0.5F, 1.5F),
                       uniform(ZEROS(MOE_BF16, 1, 1, tokens, ROTARY), -1, 1),
                       uniform(ZEROS(MOE_BF16, 1, 1, tokens, ROTARY), -1, 1), shuffled(tokens),
                       ZEROS(MOE_BF16, pages, PAGE_SIZE, 1, ROTARY),
                       ZEROS(MOE_BF16, pages, PAGE_SIZE, 1, LATENT)},
                      .first_output = 5,
                      .count = 7};
}

static moe_status call_kv_cache(moe_context *ctx, const moe_tensor *t) {
    return kv_rmsnorm_rope_cache(ctx, &(kv_rmsnorm_rope_cache_args){.kv = t[0],
                                                                    .gamma = t[1],
                                                                    .cos = t[2],
                                                                    .sin = t[3],
                                                                    .index = t[4],
                                                                    .epsilon = 1e-5F,
                                                                    .cache_mode = MOE_CACHE_PAGED,
                                                                    .k_cache = t[5],
                                                                    .v_cache = t[6]});
}

/* Only the grouped router uses the bias. */
static operands create_route(int64_t tokens) {
    return (operands){{gaussian(ZEROS(MOE_F32, tokens, EXPERTS), 1),
                       gaussian(ZEROS(MOE_F32, EXPERTS), 0.02F), ZEROS(MOE_I32, tokens, TOP_K),
                       ZEROS(MOE_F32, tokens, TOP_K)},
                      .first_output = 2,
                      .count = 4};
}

static moe_status call_route_softmax(moe_context *ctx, const moe_tensor *t) {
    return moe_route(
        ctx,
        &(moe_route_args){.logits = t[0], .normalize = true, .expert_ids = t[2], .weights = t[3]});
}

/* The settings of DeepSeek-V3. */
static moe_status call_route_grouped(moe_context *ctx, const moe_tensor *t) {
    return moe_route(ctx, &(moe_route_args){.logits = t[0],
                                            .score = MOE_SCORE_SIGMOID,
                                            .bias = t[1],
                                            .groups = 8,
                                            .top_groups = 4,
                                            .group_top = 2,
                                            .normalize = true,
                                            .scale = 2.5F,
                                            .expert_ids = t[2],
                                            .weights = t[3]});
}

/* The capacity is the mean load, so about half of the experts overflow. */
static operands create_limit_capacity(int64_t tokens) {
    moe_tensor capacity = ZEROS(MOE_I32, EXPERTS);
    for (int e = 0; e < EXPERTS; e++)
        ((int32_t *)capacity.data)[e] = (int32_t)((tokens * TOP_K + EXPERTS - 1) / EXPERTS);
    return (operands){{random_ids(tokens), capacity, ZEROS(MOE_I32, tokens, TOP_K)},
                      .first_output = 2,
                      .count = 3};
}

static moe_status call_limit_capacity(moe_context *ctx, const moe_tensor *t) {
    return moe_limit_capacity(
        ctx, &(moe_limit_capacity_args){.expert_ids = t[0], .capacity = t[1], .out = t[2]});
}

/* The headline shape. The weights' ranges give each projection about unit variance. */
static operands create_layer(int64_t tokens) {
    const layer_shape *shape = shape_named("qwen3");
    int64_t e = shape->experts, h = shape->hidden, width = shape->width;
    batch input = new_batch(shape, (int32_t)tokens);
    return (operands){{MOE_TENSOR(input.x, tokens, h), MOE_TENSOR(input.ids, tokens, shape->top_k),
                       MOE_TENSOR(input.weights, tokens, shape->top_k),
                       uniform(ZEROS(MOE_BF16, e, 2 * width, h), -0.04F, 0.04F),
                       uniform(ZEROS(MOE_BF16, e, h, width), -0.06F, 0.06F),
                       ZEROS(MOE_F32, tokens, h)},
                      .first_output = 5,
                      .count = 6};
}

static moe_status call_layer(moe_context *ctx, const moe_tensor *t) {
    moe_expert_bank bank = {.gate_up.data = t[3], .down.data = t[4]};
    moe_experts *experts;
    must(ctx,
         moe_experts_create(ctx, &(moe_experts_desc){.banks = &bank, .bank_count = 1}, &experts));
    moe_status status = moe_layer(
        ctx, &(moe_layer_args){
                 .experts = experts, .x = t[0], .expert_ids = t[1], .weights = t[2], .out = t[5]});
    moe_experts_destroy(experts);
    return status;
}

const op_workload op_workloads[] = {
    {"permute", 4096, create_permute, call_permute, 0, LIMIT_COPY, false},
    {"unpermute", 4096, create_unpermute, call_unpermute, 1e-2, LIMIT_READ, false},
    {"count_assign", 131072, create_count_assign, call_count_assign, 0, LIMIT_NONE, false},
    {"scatter_elements", 4096, create_scatter_elements, call_scatter, 0, LIMIT_NONE, false},
    {"scatter_rows", 4096, create_scatter_rows, call_scatter, 0, LIMIT_NONE, false},
    {"kv_cache", 4096, create_kv_cache, call_kv_cache, 1e-2, LIMIT_NONE, false},
    {"route_softmax", 4096, create_route, call_route_softmax, 1e-5, LIMIT_NONE, false},
    {"route_grouped", 4096, create_route, call_route_grouped, 1e-5, LIMIT_NONE, false},
    {"limit_capacity", 131072, create_limit_capacity, call_limit_capacity, 0, LIMIT_NONE, false},
    {"layer_bf16", 512, create_layer, call_layer, 2e-2, LIMIT_NONE, true},
    {0},
};
