/* The layer as a ggml graph, the way an engine on it would build it. With PEER_IK, for the fork in
 * ik_llama.cpp, with that fork's fused ops. */
#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml.h>
#ifndef PEER_IK
#include <ggml-cpu.h>
#endif
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/huge_pages.h"
#include "layer/workload.h"

#define MOST_COPIES 65

typedef struct layer_copy {
    ggml_backend_buffer_t buffers[2];
    struct ggml_tensor *gate_up, *down;
} layer_copy;

typedef struct peer {
    contender base;
    const layer_shape *shape;
    int threads, copies, current;
    struct ggml_context *weights;
    layer_copy layers[MOST_COPIES];

    /* The graph for one batch size. Its two matmuls are pointed at each copy in turn. */
    int32_t tokens;
    struct ggml_context *nodes;
    ggml_gallocr_t allocator;
    struct ggml_cgraph *graph;
    struct ggml_tensor *x, *ids, *router, *first_matmul, *second_matmul, *out;
    struct ggml_cplan plan;
} peer;

#ifdef PEER_IK

void iqk_repack_tensor(struct ggml_tensor *tensor);

static void round_trip(enum ggml_type type, float *pool, void *rows, int64_t k, const float *ones) {
    ggml_quantize_chunk(type, pool, rows, 0, POOL_ROWS, k, ones, NULL);
    for (int64_t row = 0; type != GGML_TYPE_F32 && row < POOL_ROWS; row++)
        ggml_internal_get_type_traits(type).to_float(
            (char *)rows + (size_t)row * ggml_row_size(type, k), pool + row * k, k);
}

static ggml_backend_buffer_type_t weight_buffer_type(bool repacked) {
    (void)repacked;
    return ggml_backend_cpu_buffer_type();
}

static bool upload(struct ggml_tensor *tensor, const void *data, bool repacked) {
    enum ggml_type plain = tensor->type;
    ggml_backend_tensor_set(tensor, data, 0, ggml_nbytes(tensor));
    if (repacked)
        iqk_repack_tensor(tensor);
    return !repacked || tensor->type != plain;
}

static void add_ops(peer *self, const layer_copy *layer) {
    struct ggml_context *ctx = self->nodes;
    self->first_matmul =
        ggml_moe_up_gate(ctx, layer->gate_up, NULL, self->x, self->ids, GGML_UNARY_OP_SILU);
    self->second_matmul = ggml_mul_mat_id(ctx, layer->down, self->first_matmul, self->ids);
    self->out = ggml_mul_multi_add(ctx, self->second_matmul, self->router);
}

static struct ggml_cplan make_plan(const peer *self) {
    return ggml_graph_plan(self->graph, self->threads);
}

#else

static void round_trip(enum ggml_type type, float *pool, void *rows, int64_t k, const float *ones) {
    ggml_quantize_chunk(type, pool, rows, 0, POOL_ROWS, k, ones);
    if (type != GGML_TYPE_F32)
        ggml_get_type_traits(type)->to_float(rows, pool, POOL_ROWS * k);
}

static void log_problems(enum ggml_log_level level, const char *text, void *unused) {
    (void)unused;
    if (level >= GGML_LOG_LEVEL_WARN)
        fputs(text, stderr);
}

/* Only plain weights reach ggml's tiled kernel for K and IQ types, so either buffer may win. */
static ggml_backend_buffer_type_t weight_buffer_type(bool repacked) {
    ggml_log_set(log_problems, NULL); /* it reports every tensor that it repacks */
    ggml_backend_reg_t registry = ggml_backend_cpu_reg();
    if (!repacked)
        return ggml_backend_cpu_buffer_type();
    void *symbol = ggml_backend_reg_get_proc_address(registry, "ggml_backend_dev_get_extra_bufts");
    ggml_backend_dev_get_extra_bufts_t extra_types;
    memcpy(&extra_types, &symbol, sizeof extra_types);
    ggml_backend_buffer_type_t *type = extra_types(ggml_backend_reg_dev_get(registry, 0));
    while (*type && strcmp(ggml_backend_buft_name(*type), "CPU_REPACK") != 0)
        type++;
    return *type;
}

static bool upload(struct ggml_tensor *tensor, const void *data, bool repacked) {
    if (repacked && !tensor->extra)
        return false;
    ggml_backend_tensor_set(tensor, data, 0, ggml_nbytes(tensor));
    return true;
}

static void add_ops(peer *self, const layer_copy *layer) {
    struct ggml_context *ctx = self->nodes;
    self->first_matmul = ggml_mul_mat_id(ctx, layer->gate_up, self->x, self->ids);
    self->second_matmul =
        ggml_mul_mat_id(ctx, layer->down, ggml_swiglu(ctx, self->first_matmul), self->ids);
    struct ggml_tensor *rows = ggml_mul(ctx, self->second_matmul, self->router);
    for (int32_t j = 0; j < self->shape->top_k; j++) {
        struct ggml_tensor *view = ggml_view_2d(ctx, rows, self->shape->hidden, self->tokens,
                                                rows->nb[2], (size_t)j * rows->nb[1]);
        self->out = j == 0 ? view : ggml_add(ctx, self->out, view);
    }
}

static struct ggml_cplan make_plan(const peer *self) {
    static struct ggml_threadpool *pool;
    struct ggml_threadpool_params params = ggml_threadpool_params_default(self->threads);
    pool = pool ? pool : ggml_threadpool_new(&params);
    return ggml_graph_plan(self->graph, self->threads, pool);
}

#endif

static struct ggml_context *new_context(void) {
    return ggml_init((struct ggml_init_params){.mem_size = 1 << 22, .no_alloc = true});
}

static void free_graph(peer *self) {
    if (self->nodes) {
        free(self->plan.work_data);
        ggml_gallocr_free(self->allocator);
        ggml_free(self->nodes);
    }
}

static void build_graph(peer *self, int32_t tokens) {
    free_graph(self);
    struct ggml_context *ctx = self->nodes = new_context();
    self->tokens = tokens;
    self->x = ggml_new_tensor_3d(ctx, GGML_TYPE_F32, self->shape->hidden, 1, tokens);
    self->ids = ggml_new_tensor_2d(ctx, GGML_TYPE_I32, self->shape->top_k, tokens);
    self->router = ggml_new_tensor_3d(ctx, GGML_TYPE_F32, 1, self->shape->top_k, tokens);
    ggml_set_input(self->ids);
    ggml_set_input(self->router);
    /* As an output, x is not overwritten, so it is copied in once and not before each run. */
    ggml_set_input(self->x);
    ggml_set_output(self->x);
    add_ops(self, &self->layers[0]);
    ggml_set_output(self->out);
    self->graph = ggml_new_graph(ctx);
    ggml_build_forward_expand(self->graph, self->out);
    self->allocator = ggml_gallocr_new(ggml_backend_cpu_buffer_type());
    ggml_gallocr_alloc_graph(self->allocator, self->graph);
    self->plan = make_plan(self);
    self->plan.work_data = aligned_alloc(64, (self->plan.work_size / 64 + 1) * 64);
    advise_huge_pages(self->plan.work_data, self->plan.work_size);
    struct ggml_tensor *large[] = {self->x, self->first_matmul, self->second_matmul, self->out,
                                   NULL};
    for (struct ggml_tensor **tensor = large; *tensor; tensor++)
        advise_huge_pages((*tensor)->data, ggml_nbytes(*tensor));
}

static void prepare(contender *base, const batch *input) {
    peer *self = (peer *)base;
    if (self->tokens != input->tokens) {
        build_graph(self, input->tokens);
        memcpy(self->x->data, input->x, ggml_nbytes(self->x));
    }
    memcpy(self->ids->data, input->ids, ggml_nbytes(self->ids));
    memcpy(self->router->data, input->weights, ggml_nbytes(self->router));
    self->current = (self->current + 1) % self->copies;
    self->first_matmul->src[0] = self->layers[self->current].gate_up;
    self->second_matmul->src[0] = self->layers[self->current].down;
}

static const float *run(contender *base) {
    peer *self = (peer *)base;
    ggml_graph_compute(self->graph, &self->plan);
    return self->out->data;
}

static void destroy(contender *base) {
    peer *self = (peer *)base;
    free_graph(self);
    for (int copy = 0; copy < self->copies; copy++)
        for (int i = 0; i < 2; i++)
            if (self->layers[copy].buffers[i])
                ggml_backend_buffer_free(self->layers[copy].buffers[i]);
    ggml_free(self->weights);
    free(self);
}

/* Every expert's rows, in the plain layout. */
static char *quantized_rows(enum ggml_type type, float *pool, int64_t experts, int64_t n,
                            int64_t k) {
    size_t size = ggml_row_size(type, k);
    char *pooled = malloc(size * POOL_ROWS), *rows = malloc(size * (size_t)(experts * n));
    float *ones = malloc(sizeof *ones * (size_t)k);
    if (!pooled || !rows || !ones)
        abort();
    for (int64_t i = 0; i < k; i++)
        ones[i] = 1;
    round_trip(type, pool, pooled, k, ones);
    for (int64_t i = 0; i < experts * n; i++)
        memcpy(rows + (size_t)i * size, pooled + (size_t)((i / n + i % n) % POOL_ROWS) * size,
               size);
    free(pooled);
    free(ones);
    return rows;
}

static bool load_projection(peer *self, const peer_request *request, enum ggml_type type,
                            bool down) {
    const layer_shape *shape = self->shape;
    int64_t n = down ? shape->hidden : 2 * shape->width, k = down ? shape->width : shape->hidden;
    ggml_backend_buffer_type_t buffer_type = weight_buffer_type(request->repacked);
    if (!buffer_type || k % ggml_blck_size(type) != 0)
        return false;
    char *rows = quantized_rows(type, down ? request->down_pool : request->gate_up_pool,
                                shape->experts, n, k);
    bool loaded = true;
    for (int copy = 0; loaded && copy < self->copies; copy++) {
        layer_copy *layer = &self->layers[copy];
        struct ggml_tensor *tensor = ggml_new_tensor_3d(self->weights, type, k, n, shape->experts);
        *(down ? &layer->down : &layer->gate_up) = tensor;
        layer->buffers[down] = ggml_backend_alloc_ctx_tensors_from_buft(self->weights, buffer_type);
        advise_huge_pages(tensor->data, ggml_nbytes(tensor));
        loaded = upload(tensor, rows, request->repacked);
    }
    free(rows);
    return loaded;
}

peer_create_fn peer_create;

contender *peer_create(const peer_request *request) {
    const layer_shape *shape = request->shape;
    enum ggml_type type = 0;
    while (type < GGML_TYPE_COUNT &&
           (!ggml_type_name(type) || strcasecmp(ggml_type_name(type), request->format) != 0))
        type++;
    peer *self = type < GGML_TYPE_COUNT ? calloc(1, sizeof *self) : NULL;
    if (!self)
        return NULL;
    double bytes = 2.0 * shape->width * (double)ggml_row_size(type, shape->hidden) +
                   shape->hidden * (double)ggml_row_size(type, shape->width);
    self->base = (contender){bytes, prepare, run, destroy};
    self->shape = shape;
    self->threads = request->threads;
    self->copies = copies_of(bytes * shape->experts);
    self->weights = new_context();
    if (load_projection(self, request, type, false) && load_projection(self, request, type, true))
        return &self->base;
    destroy(&self->base);
    return NULL;
}
