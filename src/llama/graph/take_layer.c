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

static moe_layer_args args_of(const step *s) {
    host *h = s->resources->host;
    const layer_inputs *in = &s->layer.inputs;
    moe_layer_args args = {.experts = s->layer.experts,
                           .x = VIEW(h, in->x, 2, 0),
                           .expert_ids = VIEW(h, in->ids, 1, 0),
                           .weights = VIEW(h, in->weights, 2, 1),
                           .weigh_inputs = in->weigh_inputs};
    args.expert_ids.shape[1] = args.weights.shape[1] = in->slots;
    return args;
}

/* Copies those of x, the ids and the weights that are `wanted`, and describes the copies. */
static moe_status move_aside(moe_context *ctx, spare_memory *to, moe_layer_args *args,
                             const bool wanted[3]) {
    moe_tensor *inputs[] = {&args->x, &args->expert_ids, &args->weights};
    size_t elements[3], total = 0;
    for (int i = 0; i < 3; i++) {
        elements[i] = wanted[i] ? (size_t)(inputs[i]->shape[0] * inputs[i]->shape[1]) : 0;
        total += elements[i];
    }
    moe_status status = make_room(to, total * 4) ? MOE_OK : MOE_ERR_MEMORY;
    for (size_t i = 0, used = 0; i < 3 && !status; used += elements[i++])
        if (elements[i])
            status = move(ctx, inputs[i], (int32_t *)to->data + used);
    return status;
}

static moe_status run_save(const step *s) {
    resources *r = s->resources;
    r->saved_args = args_of(s);
    return move_aside(r->ctx, &r->saved, &r->saved_args,
                      (bool[]){true, true, s->layer.inputs.weigh_inputs});
}

/* ggml planned its memory for the separate nodes, so the result may lie on the inputs. */
static moe_status run_layer(const step *s) {
    resources *r = s->resources;
    const layer_inputs *in = &s->layer.inputs;
    const bool saved = s->layer.saved;
    moe_layer_args args = saved ? r->saved_args : args_of(s);
    args.out = VIEW(r->host, s->result, 1, 0);
    const bool in_the_way[] = {!saved && overlap(r->host, s->result, in->x),
                               !saved && overlap(r->host, s->result, in->ids),
                               !(saved && in->weigh_inputs) &&
                                   overlap(r->host, s->result, in->weights)};
    const moe_status status = move_aside(r->ctx, &r->spare, &args, in_the_way);
    return status ? status : moe_layer(r->ctx, &args);
}

/* Where a layer's nodes lie in this part. */
typedef struct extent {
    int first; /* -1 if some are elsewhere */
    int down;
    bool interrupted, tangled;
} extent;

/* Other work among them could overwrite the inputs, which ggml thinks have been read by then.
 * Ollama works out the routing weights between the last product and their use. So much is allowed,
 * since the inputs can be saved in that product's place. */
static extent find_extent(const plan *p, const layer *l, int last) {
    extent e = {.first = -1, .down = -1};
    bool weighed = l->inputs.weigh_inputs;
    for (int i = last, left = l->member_count; i >= 0 && e.first < 0 && !e.tangled; i--) {
        const gg_tensor *node = p->nodes[i];
        if (is_member(l, node)) {
            weighed |= node->src[1] == l->inputs.weights;
            e.down = node == l->down.product ? i : e.down;
            e.first = --left == 0 ? i : -1;
        } else if (!is_idle(p->host, node)) {
            e.interrupted = true;
            e.tangled = !weighed || e.down >= 0 || op_of(p->host, p->originals[i]) == OP_MUL_MAT_ID;
        }
    }
    return e;
}

/* On an RPC server, what looks like a weight may be the scheduler's copy, whose memory ggml uses
 * again once its node has run. */
static bool weights_last(const plan *p, const layer *l, extent e, int last) {
    const projection *const all[] = {&l->gate, &l->up, &l->down};
    for (int i = 0; i < 3; i++) {
        const gg_tensor *const parts[] = {all[i]->weight, all[i]->scale, all[i]->bias};
        for (int j = 0; j < 3; j++)
            if (parts[j] && is_written(p, parts[j], e.interrupted ? e.down : last, last + 1))
                return false;
    }
    return true;
}

static void put_step(plan *p, int index, step_fn *run, const layer *l, const moe_experts *experts,
                     bool saved) {
    step *s = replace(p, index, run);
    s->layer.experts = experts;
    s->layer.inputs = l->inputs;
    s->layer.saved = saved;
}

/* The report gives the first reason. */
static void keep_apart(plan *p, const char *why, const char *detail) {
    tally *t = p->tally;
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
    const extent e = find_extent(p, &l, last);
    if (e.tangled)
        keep_apart(p, "other work lies among their nodes", "");
    if (e.first < 0)
        return;
    if (!is_self_contained(p->graph, &l)) {
        keep_apart(p, "their inner values may be used", "");
        return;
    }
    if (!weights_last(p, &l, e, last)) {
        keep_apart(p, "their weights are copies that ggml overwrites", "");
        return;
    }
    const moe_experts *experts = experts_of(p->host, p->resources.ctx, &l);
    matrices down;
    if (!experts || !find_weight(p->host, l.down.weight, &down)) {
        keep_apart(p, "we cannot read all their weights", "");
        return;
    }
    if (e.interrupted)
        put_step(p, e.down, run_save, &l, experts, true);
    put_step(p, last, run_layer, &l, experts, e.interrupted);
    for (int i = e.first; i < last; i++)
        if (is_member(&l, p->nodes[i]))
            skip(p, i);
    count_layer(&p->tally->fused, l.down.product);
    count_weight(p->tally, &down);
}
