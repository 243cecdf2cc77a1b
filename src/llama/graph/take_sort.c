/* An ARGSORT of which only the first few are read, as a router's is, as moe_route. */
#include <string.h>

#include "llama/graph/planner.h"

static moe_status run_sort(const step *s) {
    resources *w = s->resources;
    const int64_t *ne = s->result->ne, rows = ne[1] * ne[2] * ne[3];
    if (!make_room(&w->spare, (size_t)(rows * s->top_k) * sizeof(float)))
        return MOE_ERR_MEMORY;
    const moe_route_args args = {
        .logits = MOE_TENSOR((const float *)s->result->src[0]->data, rows, ne[0]),
        .score = MOE_SCORE_SIGMOID, /* the cheapest, since the weights are not used */
        .expert_ids = {s->result->data, MOE_I32, 2, {rows, s->top_k}, {ne[0], 1}},
        .weights = MOE_TENSOR((float *)w->spare.data, rows, s->top_k)};
    return moe_route(w->ctx, &args);
}

void take_sort(plan *p, int index) {
    enum {
        DESCENDING = 1
    };
    host *h = p->host;
    const gg_tensor *node = p->nodes[index], *scores = node->src[0];
    const gg_tensor *top = index + 1 < p->node_count ? p->originals[index + 1] : node;
    if (node->params[0] == DESCENDING && has_only(node, 1, 1) && node->type == GG_I32 &&
        h->gg.is_contiguous(node) && is_plain_result(h, scores) && node->ne[0] <= MOE_MAX_EXPERTS &&
        !overlap(h, node, scores) && op_of(h, top) == OP_VIEW && top->src[0] == node &&
        top->data == node->data && top->ne[0] <= MAX_SLOTS && top->ne[0] <= node->ne[0] &&
        memcmp(top->nb, node->nb, sizeof top->nb) == 0 && reads_of(p->graph, node) == 1)
        replace(p, index, run_sort)->top_k = top->ne[0];
}
