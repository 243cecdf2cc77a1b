/* moe_layer as a custom op in a ggml graph: it runs on ggml's threads, reads ggml's quantized
 * tensors where they lie, and is checked against the same layer built from ggml_mul_mat_id. */
#include <ggml-cpu.h>
#include <ggml.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/demo.h"

enum {
    TOKENS = 24,
    TOP_K = 2,
    EXPERTS = 8,
    HIDDEN = 512,
    WIDTH = 256,
    ARENA_BYTES = 16 << 20,
};

/* Both sides round activations to int8, each in its own way, and each may be off by 2e-2. */
#define TOLERANCE 3e-2

typedef struct ggml_context ggml_context;
typedef struct ggml_tensor ggml_tensor;

/* The op's user data. A custom op returns nothing, so the status waits here for the host. */
typedef struct layer_op {
    moe_context *ctx;
    moe_experts *experts;
    moe_status status;
    int threads; /* how many entered the latest run */
} layer_op;

/* ggml lists axes from the innermost out, and counts strides in bytes. */
static moe_tensor view_matrix(const ggml_tensor *t, moe_dtype dtype) {
    size_t size = moe_dtype_size(dtype);
    int64_t shape[] = {t->ne[1], t->ne[0]};
    int64_t strides[] = {(int64_t)(t->nb[1] / size), (int64_t)(t->nb[0] / size)};
    return moe_tensor_view(t->data, dtype, 2, shape, strides);
}

static moe_weight view_weight(const ggml_tensor *t, moe_format format) {
    int64_t shape[] = {t->ne[2], t->ne[1], (int64_t)ggml_row_size(t->type, t->ne[0])};
    int64_t strides[] = {(int64_t)t->nb[2], (int64_t)t->nb[1], 1};
    return (moe_weight){.format = format,
                        .data = moe_tensor_view(t->data, MOE_U8, 3, shape, strides)};
}

static moe_status call_layer(moe_context *ctx, void *args) {
    return moe_layer(ctx, args);
}

/* ggml calls this on all its threads at once. The sources are x, the ids and the weights. */
static void compute_layer(ggml_tensor *out, int ith, int nth, void *user) {
    layer_op *op = user;
    moe_layer_args args = {.experts = op->experts,
                           .x = view_matrix(out->src[0], MOE_F32),
                           .expert_ids = view_matrix(out->src[1], MOE_I32),
                           .weights = view_matrix(out->src[2], MOE_F32),
                           .out = view_matrix(out, MOE_F32)};
    moe_status status = moe_team_run(op->ctx, ith, nth, call_layer, &args);
    if (ith == 0) {
        op->status = status;
        op->threads = nth;
    }
}

typedef struct layer_tensors {
    ggml_tensor *gate, *up, *down, *x, *ids, *weights;
} layer_tensors;

static ggml_tensor *build_with_moeops(ggml_context *arena, const layer_tensors *in, layer_op *op) {
    ggml_tensor *sources[] = {in->x, in->ids, in->weights};
    return ggml_custom_4d(arena, GGML_TYPE_F32, HIDDEN, TOKENS, 1, 1, sources, 3, compute_layer,
                          GGML_N_TASKS_MAX, op);
}

static ggml_tensor *build_with_mul_mat_id(ggml_context *arena, const layer_tensors *in) {
    ggml_tensor *x = ggml_reshape_3d(arena, in->x, HIDDEN, 1, TOKENS);
    ggml_tensor *gate = ggml_silu(arena, ggml_mul_mat_id(arena, in->gate, x, in->ids));
    ggml_tensor *inner = ggml_mul(arena, gate, ggml_mul_mat_id(arena, in->up, x, in->ids));
    ggml_tensor *slots = ggml_mul(arena, ggml_mul_mat_id(arena, in->down, inner, in->ids),
                                  ggml_reshape_3d(arena, in->weights, 1, TOP_K, TOKENS));
    return ggml_sum_rows(arena, ggml_cont(arena, ggml_transpose(arena, slots)));
}

/* Gaussian values, which ggml itself converts to the type. */
static ggml_tensor *generate(ggml_context *arena, enum ggml_type type, int64_t k, int64_t n,
                             int64_t experts, float scale) {
    ggml_tensor *t = ggml_new_tensor_3d(arena, type, k, n, experts);
    float *values = allocate(ggml_nelements(t), sizeof *values);
    for (int64_t i = 0; i < ggml_nelements(t); i++)
        values[i] = scale * random_gaussian();
    ggml_quantize_chunk(type, values, t->data, 0, n * experts, k, NULL);
    free(values);
    return t;
}

/* ggml's own nodes do the routing, so the ids reach the op as a strided view of a full sort. */
static layer_tensors build_inputs(ggml_context *arena) {
    layer_tensors in;
    in.gate = generate(arena, GGML_TYPE_Q4_K, HIDDEN, WIDTH, EXPERTS, 1 / sqrtf(HIDDEN));
    in.up = generate(arena, GGML_TYPE_Q4_K, HIDDEN, WIDTH, EXPERTS, 1 / sqrtf(HIDDEN));
    in.down = generate(arena, GGML_TYPE_Q6_K, WIDTH, HIDDEN, EXPERTS, 1 / sqrtf(WIDTH));
    in.x = generate(arena, GGML_TYPE_F32, HIDDEN, TOKENS, 1, 1);
    ggml_tensor *router = generate(arena, GGML_TYPE_F32, HIDDEN, EXPERTS, 1, 1 / sqrtf(HIDDEN));

    ggml_tensor *scores = ggml_soft_max(arena, ggml_mul_mat(arena, router, in.x));
    ggml_tensor *order = ggml_argsort(arena, scores, GGML_SORT_ORDER_DESC);
    in.ids = ggml_view_2d(arena, order, TOP_K, TOKENS, order->nb[1], 0);
    scores = ggml_reshape_3d(arena, scores, 1, EXPERTS, TOKENS);
    in.weights = ggml_reshape_2d(arena, ggml_get_rows(arena, scores, in.ids), TOP_K, TOKENS);
    return in;
}

int main(void) {
    ggml_context *arena = ggml_init((struct ggml_init_params){.mem_size = ARENA_BYTES});
    layer_tensors in = build_inputs(arena);

    layer_op op = {.ctx = create_context(NULL)};
    moe_expert_bank bank = {.gate = view_weight(in.gate, MOE_FORMAT_Q4_K),
                            .up = view_weight(in.up, MOE_FORMAT_Q4_K),
                            .down = view_weight(in.down, MOE_FORMAT_Q6_K)};
    op.experts = create_swiglu(op.ctx, &bank, 1);

    ggml_tensor *found = build_with_moeops(arena, &in, &op);
    ggml_tensor *wanted = build_with_mul_mat_id(arena, &in);
    struct ggml_cgraph *graph = ggml_new_graph(arena);
    ggml_build_forward_expand(graph, found);
    ggml_build_forward_expand(graph, wanted);

    for (int threads = 1; threads <= 4; threads *= 2) {
        ggml_set_zero(found);
        if (ggml_graph_compute_with_ctx(arena, graph, threads) != GGML_STATUS_SUCCESS)
            die("ggml could not compute the graph");
        must(op.ctx, op.status);
        double error = relative_error(found->data, wanted->data, ggml_nelements(found));
        if (isnan(error) || error > TOLERANCE)
            die("moe_layer differs from ggml_mul_mat_id by %.1e", error);
        printf("on %d of ggml's threads, moe_layer is within %.1e of ggml_mul_mat_id\n", op.threads,
               error);
    }

    moe_experts_destroy(op.experts);
    moe_context_destroy(op.ctx);
    ggml_free(arena);
    return EXIT_SUCCESS;
}
