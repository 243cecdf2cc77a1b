#include "step.h"

#include <stdlib.h>

/* `count` of the tensor's axes, listed from the outermost in. */
static moe_tensor view(const gg_tensor *t, moe_dtype dtype, int count, const int *axes) {
    moe_tensor v = {t->data, dtype, count, {0}, {0}};
    for (int i = 0; i < count; i++) {
        v.shape[i] = t->ne[axes[i]];
        v.strides[i] = (int64_t)(t->nb[axes[i]] / moe_dtype_size(dtype));
    }
    return v;
}

static moe_tensor matrix(const gg_tensor *t, moe_dtype dtype, int rows, int columns) {
    return view(t, dtype, 2, (const int[]){rows, columns});
}

/* These two take matrices of four-byte elements. */
static uintptr_t end_of(const moe_tensor *t) {
    int64_t last = (t->shape[0] - 1) * t->strides[0] + (t->shape[1] - 1) * t->strides[1];
    return (uintptr_t)t->data + (uintptr_t)(last + 1) * 4;
}

static bool overlap(const moe_tensor *a, const moe_tensor *b) {
    return (uintptr_t)a->data < end_of(b) && (uintptr_t)b->data < end_of(a);
}

static moe_status move(moe_context *ctx, moe_tensor *t, int32_t *memory) {
    moe_tensor from = *t;
    *t = moe_tensor_view(memory, from.dtype, 2, from.shape, NULL);
    if (from.dtype == MOE_F32)
        return moe_convert(ctx, &(moe_convert_args){from, *t});
    for (int64_t row = 0; row < from.shape[0]; row++)
        for (int64_t i = 0; i < from.shape[1]; i++)
            *memory++ = ((const int32_t *)from.data)[row * from.strides[0] + i * from.strides[1]];
    return MOE_OK;
}

/* ggml planned its memory for the separate nodes, so the result may lie on the inputs. */
static moe_status move_inputs_aside(workshop *w, moe_layer_args *args) {
    moe_tensor *inputs[] = {&args->x, &args->expert_ids, &args->weights};
    size_t elements[3], total = 0;
    for (int i = 0; i < 3; i++) {
        const int64_t *shape = inputs[i]->shape;
        elements[i] = overlap(inputs[i], &args->out) ? (size_t)(shape[0] * shape[1]) : 0;
        total += elements[i];
    }
    if (total * 4 > w->spare_bytes) {
        free(w->spare);
        w->spare = malloc(total * 4);
        w->spare_bytes = w->spare ? total * 4 : 0;
        if (!w->spare)
            return MOE_ERR_MEMORY;
    }
    moe_status status = MOE_OK;
    for (size_t i = 0, used = 0; i < 3 && !status; used += elements[i++])
        if (elements[i])
            status = move(w->ctx, inputs[i], (int32_t *)w->spare + used);
    return status;
}

static moe_status run_layer(const step *s) {
    const layer_inputs *in = &s->inputs;
    moe_layer_args args = {.experts = s->experts,
                           .x = matrix(in->x, MOE_F32, 2, 0),
                           .expert_ids = matrix(in->ids, MOE_I32, 1, 0),
                           .weights = matrix(in->weights, MOE_F32, 2, 1),
                           .out = matrix(s->result, MOE_F32, 1, 0),
                           .weigh_inputs = in->weigh_inputs};
    args.expert_ids.shape[1] = args.weights.shape[1] = in->slots;
    moe_status status = move_inputs_aside(s->workshop, &args);
    return status ? status : moe_layer(s->workshop->ctx, &args);
}

static moe_status run_routed(const step *s) {
    static const int all[] = {2, 1, 0};
    const gg_tensor *x = s->result->src[1];
    moe_project_args args = {.weight = weight_of(&s->matrices),
                             .x = x->ne[1] == 1 ? matrix(x, s->input_dtype, 2, 0)
                                                : view(x, s->input_dtype, 3, all),
                             .expert_ids = matrix(s->result->src[2], MOE_I32, 1, 0),
                             .out = view(s->result, MOE_F32, 3, all)};
    return moe_project(s->workshop->ctx, &args);
}

/* The input's three outer axes are all rows. Evenly spaced ones go in one call. */
static moe_status run_plain(const step *s) {
    const gg_tensor *x = s->result->src[1];
    moe_project_args args = {.weight = weight_of(&s->matrices),
                             .x = matrix(x, s->input_dtype, 1, 0)};
    int64_t parts = x->ne[2] * x->ne[3];
    if (x->nb[2] == x->nb[1] * (size_t)x->ne[1] && x->nb[3] == x->nb[2] * (size_t)x->ne[2]) {
        args.x.shape[0] *= parts;
        parts = 1;
    }
    int64_t rows = args.x.shape[0], outputs = s->result->ne[0];
    moe_status status = MOE_OK;
    for (int64_t part = 0; part < parts && !status; part++) {
        args.x.data = (char *)x->data + (size_t)(part % x->ne[2]) * x->nb[2] +
                      (size_t)(part / x->ne[2]) * x->nb[3];
        args.out = MOE_TENSOR((float *)s->result->data + part * rows * outputs, rows, outputs);
        status = moe_project(s->workshop->ctx, &args);
    }
    return status;
}

static moe_status body(moe_context *ctx, void *user) {
    const step *s = user;
    workshop *w = s->workshop;
    moe_status status = s->experts          ? run_layer(s)
                        : s->result->src[2] ? run_routed(s)
                                            : run_plain(s);
    if (status && !w->status) {
        w->status = status;
        say("%s failed with %s. %s", s->result->name, moe_status_name(status), moe_last_error(ctx));
    }
    return status;
}

void run_step(gg_tensor *node, int ith, int nth, void *unused) {
    (void)unused;
    step *s = (step *)node;
    moe_team_run(s->workshop->ctx, ith, nth, body, s);
}
