/* An MoE layer, as moe_layer. */
#include <stdio.h>

#include "llama/graph/planner.h"
#include "llama/weights/experts.h"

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
static moe_status move_inputs_aside(const step *s, moe_layer_args *args) {
    resources *w = s->resources;
    const layer_inputs *in = &s->layer.inputs;
    const gg_tensor *sources[] = {in->x, in->ids, in->weights};
    moe_tensor *inputs[] = {&args->x, &args->expert_ids, &args->weights};
    size_t elements[3], total = 0;
    for (int i = 0; i < 3; i++) {
        const int64_t *shape = inputs[i]->shape;
        elements[i] = overlap(w->host, s->result, sources[i]) ? (size_t)(shape[0] * shape[1]) : 0;
        total += elements[i];
    }
    moe_status status = make_room(&w->spare, total * 4) ? MOE_OK : MOE_ERR_MEMORY;
    for (size_t i = 0, used = 0; i < 3 && !status; used += elements[i++])
        if (elements[i])
            status = move(w->ctx, inputs[i], (int32_t *)w->spare.data + used);
    return status;
}

static moe_status run_layer(const step *s) {
    host *h = s->resources->host;
    const layer_inputs *in = &s->layer.inputs;
    moe_layer_args args = {.experts = s->layer.experts,
                           .x = VIEW(h, in->x, 2, 0),
                           .expert_ids = VIEW(h, in->ids, 1, 0),
                           .weights = VIEW(h, in->weights, 2, 1),
                           .out = VIEW(h, s->result, 1, 0),
                           .weigh_inputs = in->weigh_inputs};
    args.expert_ids.shape[1] = args.weights.shape[1] = in->slots;
    moe_status status = move_inputs_aside(s, &args);
    return status ? status : moe_layer(s->resources->ctx, &args);
}

enum {
    INCOMPLETE = -1,
    INTERRUPTED = -2
};

/* The index of the layer's first node, if all are in this part with no other work among them. Other
 * work could overwrite the layer's inputs, which ggml thinks have been read by then. */
static int find_start(const plan *p, const layer *l, int last) {
    for (int i = last, left = l->member_count; i >= 0; i--) {
        bool member = is_member(l, p->nodes[i]);
        if (member && --left == 0)
            return i;
        if (!member && !is_idle(p->host, p->nodes[i]))
            return INTERRUPTED;
    }
    return INCOMPLETE;
}

/* Whether nothing else needs a value that the fused layer never writes. */
static bool is_self_contained(const plan *p, const layer *l) {
    int reads = 0;
    for (int i = 1; i < l->member_count; i++) {
        const int own = reads_of(p, l->members[i]);
        if (own < 0)
            return false;
        reads += own;
    }
    return reads == l->inner_reads;
}

/* The report gives the first reason. */
static void keep_apart(plan *p, const char *why, const char *detail) {
    tally *t = &p->pass->tally;
    if (!*t->why_apart)
        snprintf(t->why_apart, sizeof t->why_apart, "%s%s", why, detail);
}

void take_layer(plan *p, int last) {
    layer l;
    if (!match_layer(p->host, p->nodes[last], &l)) {
        if (l.obstacle)
            keep_apart(p, "we cannot fuse their ", p->host->gg.op_desc(l.obstacle));
        return;
    }
    int first = find_start(p, &l, last);
    if (first == INTERRUPTED)
        keep_apart(p, "other work lies among their nodes", "");
    if (first < 0)
        return;
    if (!is_self_contained(p, &l)) {
        keep_apart(p, "their inner values are used", "");
        return;
    }
    const moe_experts *experts = experts_of(p->host, p->resources.ctx, &l);
    matrices down;
    if (!experts || !find_weight(p->host, l.down.weight, &down)) {
        keep_apart(p, "we cannot read all their weights", "");
        return;
    }
    for (int i = first; i < last; i++)
        skip(p, i);
    step *s = replace(p, last, run_layer);
    s->layer.experts = experts;
    s->layer.inputs = l.inputs;
    p->pass->tally.fused++;
    count_weight(&p->pass->tally, &down);
}
