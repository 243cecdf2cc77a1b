/* MUL_MAT and MUL_MAT_ID with a weight, as moe_project or moe_project_each. */
#include <stdio.h>

#include "llama/graph/planner.h"

static moe_status run_routed(const step *s) {
    host *h = s->resources->host;
    const gg_tensor *x = s->result->src[1];
    const moe_project_args args = {.weight = weight_of(s->products.weights),
                                   .x = x->ne[1] == 1 ? VIEW(h, x, 2, 0) : VIEW(h, x, 2, 1, 0),
                                   .expert_ids = VIEW(h, s->result->src[2], 1, 0),
                                   .out = VIEW(h, s->result, 2, 1, 0)};
    return moe_project(s->resources->ctx, &args);
}

/* A matrix for each head, as in latent attention: the heads are experts that every token names. */
static moe_status run_by_head(const step *s) {
    resources *w = s->resources;
    const int64_t tokens = s->result->ne[1], heads = s->result->ne[2];
    if (!make_room(&w->spare, (size_t)heads * sizeof(int32_t)))
        return MOE_ERR_MEMORY;
    for (int32_t head = 0; head < heads; head++)
        ((int32_t *)w->spare.data)[head] = head;
    const moe_project_args args = {
        .weight = weight_of(s->products.weights),
        .x = VIEW(w->host, s->result->src[1], 1, 2, 0),
        .expert_ids = {w->spare.data, MOE_I32, 2, {tokens, heads}, {0, 1}},
        .out = VIEW(w->host, s->result, 1, 2, 0)};
    return moe_project(w->ctx, &args);
}

/* The input's three outer axes are all rows. Evenly spaced ones go in one call. */
static moe_status run_plain(const step *s) {
    const gg_tensor *x = s->result->src[1];
    moe_weight weights[MOE_MAX_PROJECTIONS];
    moe_tensor outs[MOE_MAX_PROJECTIONS];
    moe_project_each_args args = {weights, s->products.count, VIEW(s->resources->host, x, 1, 0),
                                  .outs = outs};
    int64_t parts = x->ne[2] * x->ne[3];
    if (x->nb[2] == x->nb[1] * (size_t)x->ne[1] && x->nb[3] == x->nb[2] * (size_t)x->ne[2]) {
        args.x.shape[0] *= parts;
        parts = 1;
    }
    moe_status status = MOE_OK;
    for (int64_t part = 0, rows = args.x.shape[0]; part < parts && !status; part++) {
        args.x.data = (char *)x->data + (size_t)(part % x->ne[2]) * x->nb[2] +
                      (size_t)(part / x->ne[2]) * x->nb[3];
        for (int i = 0; i < args.count; i++) {
            const int64_t outputs = s->products.weights[i].outputs;
            float *first = place_of(s->resources, &s->products.results[i]);
            weights[i] = weight_of(&s->products.weights[i]);
            outs[i] = MOE_TENSOR(first + part * rows * outputs, rows, outputs);
        }
        status = moe_project_each(s->resources->ctx, &args);
    }
    return status;
}

static void add_product(plan *p, step *s, const matrices *weight, early_result result) {
    s->products.weights[s->products.count] = *weight;
    s->products.results[s->products.count++] = result;
    p->tally->matrices += !result.node->src[2];
    count_weight(p->tally, weight);
}

/* Later products with the same input, such as K and V after Q, join the step. One whose result
 * would have to wait joins only if the copy costs less than encoding the input once more. */
static void join_products(plan *p, step *s, int first) {
    enum {
        CHEAP_COPY = 64 << 10
    };
    host *h = p->host;
    const gg_tensor *x = s->result->src[1];
    for (int i = first + 1;
         i < p->node_count && i < first + REACH && s->products.count < MOE_MAX_PROJECTIONS; i++) {
        const gg_tensor *node = p->nodes[i];
        matrices weight;
        if (node->src[1] != x || op_of(h, node) != OP_MUL_MAT || node->flags != s->result->flags ||
            node->src[0]->ne[2] > 1 || !match_projection(h, node) ||
            !find_weight(h, node->src[0], &weight))
            continue;
        if (is_written(p, x, first, i) || is_written(p, node->src[0], first, i))
            return;
        const bool waits = is_touched(p, node, first, i);
        if (!waits || node->ne[0] <= x->ne[0] / 2 || h->gg.nbytes(node) <= CHEAP_COPY)
            add_product(p, s, &weight, take_early(p, first, i, waits));
    }
}

static void note_left(plan *p, const gg_tensor *weight) {
    char *why = p->tally->why_left;
    if (type_of(p->host, weight).dtype == MOE_NONE)
        snprintf(why, sizeof p->tally->why_left, "we do not read %s",
                 p->host->gg.type_name(weight->type));
    else if (!*why)
        snprintf(why, sizeof p->tally->why_left, "we cannot read their tensors where they lie");
}

void take_product(plan *p, int index) {
    host *h = p->host;
    tally *t = p->tally;
    const gg_tensor *node = p->nodes[index];
    bool routed = op_of(h, node) == OP_MUL_MAT_ID;
    if (routed)
        count_layer(&t->seen, node);
    matrices weight;
    if (!match_projection(h, node) || !find_weight(h, node->src[0], &weight)) {
        if (routed)
            note_left(p, node->src[0]);
        t->amx_matrices += is_for_amx(h, node->src[0]);
        return;
    }
    step *s = replace(p, index, routed ? run_routed : weight.experts > 1 ? run_by_head : run_plain);
    add_product(p, s, &weight, (early_result){.node = node});
    if (routed)
        count_layer(&t->apart, node);
    else if (weight.experts == 1)
        join_products(p, s, index);
}
