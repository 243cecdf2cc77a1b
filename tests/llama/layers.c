#include "layers.h"

#include <dlfcn.h>
#include <ggml-cpu.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define UNWRITTEN 12345.0F

static float next_value(uint32_t *state) {
    *state = *state * 1664525 + 1013904223;
    return (float)(*state >> 8) / (1 << 23) - 1;
}

static void fill(tensor *t, float scale, uint32_t seed) {
    int64_t count = ggml_nelements(t);
    float *values = malloc((size_t)count * sizeof *values), importance[HIDDEN];
    void *bytes = malloc(ggml_nbytes(t));
    for (int64_t i = 0; i < count; i++)
        values[i] = scale * next_value(&seed);
    for (int i = 0; i < HIDDEN; i++)
        importance[i] = 1;
    ggml_quantize_chunk(t->type, values, bytes, 0, ggml_nrows(t), t->ne[0], importance);
    ggml_backend_tensor_set(t, bytes, 0, ggml_nbytes(t));
    free(values);
    free(bytes);
}

tensor *random_tensor(scene *s, enum ggml_type type, int64_t ne0, int64_t ne1, int64_t ne2,
                      int64_t ne3) {
    tensor *t = ggml_new_tensor_4d(s->arena, type, ne0, ne1, ne2, ne3);
    float *row = malloc((size_t)ne0 * sizeof *row);
    for (int64_t r = 0; r < ggml_nrows(t); r++) {
        for (int64_t i = 0; i < ne0; i++)
            row[i] = next_value(&s->seed);
        ggml_quantize_chunk(type, row, (char *)t->data + (size_t)r * t->nb[1], 0, 1, ne0, NULL);
    }
    free(row);
    return t;
}

static ggml_backend_buffer_type_t repack_buffer_type(void) {
    ggml_backend_reg_t cpu = ggml_backend_cpu_reg();
    ggml_backend_dev_get_extra_bufts_t list =
        (ggml_backend_dev_get_extra_bufts_t)ggml_backend_reg_get_proc_address(
            cpu, "ggml_backend_dev_get_extra_bufts");
    ggml_backend_buffer_type_t *type = list(ggml_backend_reg_dev_get(cpu, 0));
    while (strcmp(ggml_backend_buft_name(*type), "CPU_REPACK") != 0)
        type++;
    return *type;
}

weights load_weights(enum ggml_type type, bool repack) {
    weights w = {.arena = ggml_init((struct ggml_init_params){1 << 16, NULL, true})};
    w.gate = ggml_new_tensor_3d(w.arena, type, HIDDEN, WIDTH, EXPERTS);
    w.up = ggml_dup_tensor(w.arena, w.gate);
    w.down = ggml_new_tensor_3d(w.arena, type, WIDTH, HIDDEN, EXPERTS);
    w.dense = ggml_new_tensor_2d(w.arena, type, HIDDEN, HIDDEN);
    /* As llama.cpp does before it loads anything. */
    ggml_backend_dev_supports_op(ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0), w.gate);
    w.buffer = ggml_backend_alloc_ctx_tensors_from_buft(
        w.arena,
        repack && ggml_is_quantized(type) ? repack_buffer_type() : ggml_backend_cpu_buffer_type());
    ggml_backend_buffer_set_usage(w.buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    tensor *all[] = {w.gate, w.up, w.down, w.dense};
    for (uint32_t i = 0; i < 4; i++)
        fill(all[i], 0.25F, i);
    return w;
}

void free_weights(weights *w) {
    ggml_backend_buffer_free(w->buffer);
    ggml_free(w->arena);
}

tensor *add_experts(scene *s, activation_fn *activation) {
    s->inner = activation(s->arena, ggml_mul_mat_id(s->arena, s->w->gate, s->x, s->ids),
                          ggml_mul_mat_id(s->arena, s->w->up, s->x, s->ids));
    return ggml_mul(s->arena, ggml_mul_mat_id(s->arena, s->w->down, s->inner, s->ids), s->shares);
}

tensor *add_sum(scene *s, tensor *slots, int count) {
    tensor *sum = NULL;
    for (size_t i = 0; i < (size_t)count; i++) {
        tensor *slot =
            ggml_view_2d(s->arena, slots, HIDDEN, TOKENS, slots->nb[2], i * slots->nb[1]);
        sum = sum ? ggml_add(s->arena, sum, slot) : slot;
    }
    return sum;
}

tensor *add_layer(scene *s, activation_fn *activation) {
    return add_sum(s, add_experts(s, activation), TOP_K);
}

/* By ggml's own function, and not the plug-in's of that name. */
static enum ggml_status run_stock(struct ggml_cgraph *graph) {
    void *cpu = dlopen("libggml-cpu.so", RTLD_LAZY);
    __typeof__(ggml_graph_compute) *compute = dlsym(cpu, "ggml_graph_compute");
    struct ggml_cplan plan = ggml_graph_plan(graph, 1, NULL);
    plan.work_data = malloc(plan.work_size + 1);
    const enum ggml_status status = compute(graph, &plan);
    free(plan.work_data);
    return status;
}

/* Every tensor has memory of its own, unless `build` gives it another's. */
static enum ggml_status run(scene *s, scene_fn *build, bool scheduled, tensor **result) {
    s->arena = ggml_init((struct ggml_init_params){8 << 20, NULL, false});
    s->graph = ggml_new_graph(s->arena);
    s->x = ggml_new_tensor_3d(s->arena, GGML_TYPE_F32, HIDDEN, 1, TOKENS);
    s->ids = ggml_new_tensor_2d(s->arena, GGML_TYPE_I32, TOP_K, TOKENS);
    s->shares = ggml_new_tensor_3d(s->arena, GGML_TYPE_F32, 1, TOP_K, TOKENS);
    *result = build(s);
    ggml_build_forward_expand(s->graph, *result);
    uint32_t seed = 9;
    for (int i = 0; i < HIDDEN * TOKENS; i++)
        ((float *)s->x->data)[i] = next_value(&seed);
    for (int i = 0; i < TOP_K * TOKENS; i++) {
        ((int32_t *)s->ids->data)[i] = i == 0 && s->bad_id ? s->bad_id : i % EXPERTS;
        ((float *)s->shares->data)[i] = next_value(&seed);
    }
    if (s->inner)
        *(float *)s->inner->data = UNWRITTEN;
    if (!scheduled)
        return run_stock(s->graph);
    ggml_backend_t cpu = ggml_backend_cpu_init();
    ggml_backend_cpu_set_n_threads(cpu, 2);
    enum ggml_status status = ggml_backend_graph_compute(cpu, s->graph);
    ggml_backend_free(cpu);
    return status;
}

outcome compare(enum ggml_type type, scene_fn *build) {
    weights ours = load_weights(type, true), plain = load_weights(type, false);
    scene with = {.w = &ours}, without = {.w = &plain};
    tensor *found, *wanted;
    outcome o = {run(&with, build, true, &found), NAN, false};
    if (o.status == GGML_STATUS_SUCCESS &&
        run(&without, build, false, &wanted) == GGML_STATUS_SUCCESS) {
        double difference = 0, size = 0;
        for (int64_t i = 0; i < ggml_nelements(wanted); i++) {
            double value = ((float *)wanted->data)[i];
            difference += pow(((float *)found->data)[i] - value, 2);
            size += value * value;
        }
        o.error = sqrt(difference / size);
        o.fused = with.inner && *(float *)with.inner->data == UNWRITTEN;
    }
    ggml_free(with.arena);
    ggml_free(without.arena);
    free_weights(&ours);
    free_weights(&plain);
    return o;
}
