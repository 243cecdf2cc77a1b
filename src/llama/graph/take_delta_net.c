/* A gated delta net, as moe_causal_conv and moe_delta_rule. llama.cpp copies each state out of its
 * cache and back. Where it can be shown to make no difference, the ops work on the cache itself.
 *
 *   window = CONCAT(state, TRANSPOSE(x))      CPY(the window's last columns, cache)
 *   result = SSM_CONV(window, weight), and perhaps SILU of that
 *
 *   both   = GATED_DELTA_NET(q, k, v, gate, beta, GET_ROWS(cache))      CPY(its tail, cache) */
#include "llama/graph/planner.h"

/* Whether it is F32 rows of that length, one for each sequence. */
static bool is_cache_rows(const gg_tensor *t, int64_t length, int64_t sequences) {
    return t->type == GG_F32 && t->nb[0] == sizeof(float) && t->ne[0] == length &&
           count_of(t) == length * sequences && t->ne[1] == sequences &&
           t->nb[1] % sizeof(float) == 0 && t->nb[1] >= (size_t)length * sizeof(float);
}

/* Such rows, in that shape. */
static moe_tensor state_in(const gg_tensor *rows, int ndim, const int64_t *shape) {
    moe_tensor state = moe_tensor_view(rows->data, MOE_F32, ndim, shape, NULL);
    state.strides[0] = (int64_t)(rows->nb[1] / sizeof(float));
    return state;
}

static moe_status run_conv(const step *s) {
    host *h = s->resources->host;
    moe_causal_conv_args args = {.x = VIEW(h, s->result->src[1], 2, 0, 1),
                                 .weight = VIEW(h, s->conv.weight, 1, 0),
                                 .state = VIEW(h, s->result->src[0], 2, 1, 0),
                                 .silu = s->conv.silu};
    args.out =
        moe_tensor_view(place_of(s->resources, &s->conv.result), MOE_F32, 3, args.x.shape, NULL);
    args.state_out = state_in(s->conv.state_out, 3, args.state.shape);
    return moe_causal_conv(s->resources->ctx, &args);
}

/* Whether the node copies the window's last `past` columns to a cache. */
static bool saves_window(host *h, const gg_tensor *node, const gg_tensor *window, int64_t past) {
    const gg_tensor *last = node->src[0];
    return op_of(h, node) == OP_CPY && has_shape(last, past, window->ne[1], window->ne[2]) &&
           last->data == (float *)window->data + window->ne[0] - past &&
           last->nb[0] == window->nb[0] && last->nb[1] == window->nb[1] &&
           last->nb[2] == window->nb[2] && is_cache_rows(node, past * window->ne[1], window->ne[2]);
}

void take_conv(plan *p, int index) {
    host *h = p->host;
    const gg_tensor *window = p->nodes[index], *state = window->src[0], *x = window->src[1];
    int users[2], next;
    if (!has_only(window, 2, 0) || !is_plain_result(h, window) || window->ne[3] != 1 ||
        x->nb[1] != sizeof(float) || !is_float(h, x) || !is_float(h, state) || is_empty(x) ||
        state->ne[0] >= MOE_MAX_CONV_WIDTH || find_consumers(p, index, users, 2) != 2)
        return;
    const int saving = users[0], convolving = users[1];
    const gg_tensor *cache = p->nodes[saving], *conv = p->nodes[convolving], *weight = conv->src[1];
    if (op_of(h, conv) != OP_SSM_CONV || conv->src[0] != window || !has_only(conv, 2, 0) ||
        !is_plain_result(h, conv) || !is_weight(h, weight) || !is_float(h, weight) ||
        !has_shape(weight, state->ne[0] + 1, x->ne[1], 1) ||
        !saves_window(h, cache, window, state->ne[0]) || is_touched(p, cache, index, saving) ||
        is_written(p, weight, index, convolving))
        return;
    const bool silu = find_consumers(p, convolving, &next, 1) == 1 &&
                      op_of(h, p->nodes[next]) == OP_UNARY &&
                      is_called(h, p->nodes[next], "SILU") && p->nodes[next]->src[0] == conv &&
                      is_plain_result(h, p->nodes[next]);
    const int last = silu ? next : convolving;
    const gg_tensor *result = p->nodes[last];
    const bool in_place = result->data == x->data && h->gg.is_contiguous(root_of(x)) &&
                          x->nb[0] == result->nb[1] && (x->ne[2] == 1 || x->nb[2] == result->nb[2]);
    const bool waits = (!in_place && overlap(h, result, x)) || overlap(h, result, state) ||
                       is_touched(p, result, index + 1, saving) ||
                       is_touched(p, result, saving + 1, convolving) ||
                       is_touched(p, result, convolving + 1, last);
    step *s = replace(p, index, run_conv);
    skip(p, saving);
    if (silu)
        skip(p, convolving);
    s->conv.weight = weight;
    s->conv.state_out = cache;
    s->conv.silu = silu;
    s->conv.result = take_early(p, index, last, waits);
}

enum {
    QUERIES,
    KEYS,
    VALUES,
    GATE,
    BETA,
    STATE,
    RULE_SOURCES
};

/* The node holds the results, and then the new states. */
static float *new_states(const gg_tensor *node) {
    return (float *)node->data + count_of(node->src[VALUES]);
}

static moe_status run_rule(const step *s) {
    host *h = s->resources->host;
    gg_tensor *const *src = s->result->src;
    const int64_t *v = src[VALUES]->ne, shape[] = {v[3], v[1], v[0], v[0]};
    const moe_delta_rule_args args = {
        .q = VIEW(h, src[QUERIES], 3, 2, 1, 0),
        .k = VIEW(h, src[KEYS], 3, 2, 1, 0),
        .v = VIEW(h, src[VALUES], 3, 2, 1, 0),
        .gate =
            src[GATE]->ne[0] == 1 ? VIEW(h, src[GATE], 3, 2, 1) : VIEW(h, src[GATE], 3, 2, 1, 0),
        .beta = VIEW(h, src[BETA], 3, 2, 1),
        .state = s->rule.state ? state_in(s->rule.state, 4, shape)
                               : moe_tensor_view(src[STATE]->data, MOE_F32, 4, shape, NULL),
        .tiled_heads = true,
        .out = MOE_TENSOR((float *)s->result->data, v[3], v[2], v[1], v[0]),
        .state_out = s->rule.state_out
                         ? state_in(s->rule.state_out, 4, shape)
                         : moe_tensor_view(new_states(s->result), MOE_F32, 4, shape, NULL)};
    return moe_delta_rule(s->resources->ctx, &args);
}

/* A node that keeps earlier states too, to roll back to, is larger than this allows. */
static bool is_rule(host *h, const gg_tensor *node) {
    const gg_tensor *q = node->src[QUERIES], *k = node->src[KEYS], *v = node->src[VALUES];
    bool fits = h->has_our_delta_rule && has_only(node, RULE_SOURCES, 1) &&
                is_plain_result(h, node) && is_plain_result(h, node->src[STATE]) && !is_empty(v) &&
                v->ne[0] <= MOE_MAX_HEAD_SIZE &&
                count_of(node->src[STATE]) == v->ne[0] * v->ne[0] * v->ne[1] * v->ne[3] &&
                count_of(node) == count_of(v) + count_of(node->src[STATE]);
    for (int i = QUERIES; fits && i < STATE; i++)
        fits = is_float(h, node->src[i]) && node->src[i]->ne[2] == v->ne[2] &&
               node->src[i]->ne[3] == v->ne[3] && (i < GATE || node->src[i]->ne[1] == v->ne[1]);
    return fits && q->ne[0] == v->ne[0] && k->ne[0] == v->ne[0] && q->ne[1] == k->ne[1] &&
           q->ne[1] > 0 && v->ne[1] % q->ne[1] == 0;
}

/* The copy of the new states to their cache, if nothing else reads them there; or -1. */
static int find_saving(plan *p, int index) {
    enum {
        MOST_USERS = 4
    };
    host *h = p->host;
    const gg_tensor *node = p->nodes[index], *v = node->src[VALUES];
    gg_tensor tail = *node->src[STATE];
    tail.data = new_states(node);
    int users[MOST_USERS], saving = -1;
    for (int u = find_consumers(p, index, users, MOST_USERS) - 1; u >= 0; u--) {
        const gg_tensor *user = p->nodes[users[u]], *from = user->src[0];
        if (!is_touched(p, &tail, users[u], users[u] + 1))
            continue;
        if (saving >= 0 || op_of(h, user) != OP_CPY || from->data != tail.data ||
            !is_plain_result(h, from) ||
            !is_cache_rows(user, count_of(&tail) / v->ne[3], v->ne[3]) ||
            is_touched(p, user, index, users[u]))
            return -1;
        saving = users[u];
    }
    return saving;
}

/* The node that gathers the old states for this one alone, if from just those rows; or -1. */
static int find_fetching(plan *p, int index, const gg_tensor *cache) {
    const gg_tensor *state = p->nodes[index]->src[STATE], *rows = root_of(state);
    int fetching = index - 1, user;
    while (fetching >= 0 && fetching > index - REACH && p->nodes[fetching] != rows)
        fetching--;
    if (fetching < 0 || p->nodes[fetching] != rows || op_of(p->host, rows) != OP_GET_ROWS)
        return -1;
    const gg_tensor *all = rows->src[0], *ids = rows->src[1];
    bool same = state->data == rows->data && has_shape(rows, cache->ne[0], cache->ne[1], 1) &&
                all->type == GG_F32 && root_of(ids)->flags & GG_FLAG_INPUT && !root_of(ids)->src[0];
    for (int64_t b = 0; same && b < cache->ne[1]; b++) {
        const int32_t id = *(const int32_t *)((const char *)ids->data + (size_t)b * ids->nb[0]);
        same = (uintptr_t)all->data + (size_t)id * all->nb[1] ==
               (uintptr_t)cache->data + (size_t)b * cache->nb[1];
    }
    return same && find_consumers(p, fetching, &user, 1) == 1 &&
                   !is_written(p, cache, fetching, index)
               ? fetching
               : -1;
}

void take_delta_rule(plan *p, int index) {
    if (!is_rule(p->host, p->nodes[index]))
        return;
    const int saving = find_saving(p, index);
    const gg_tensor *cache = saving >= 0 ? p->nodes[saving] : NULL;
    const int fetching = cache ? find_fetching(p, index, cache) : -1;
    step *s = replace(p, index, run_rule);
    s->rule.state_out = cache;
    s->rule.state = fetching >= 0 ? cache : NULL;
    if (saving >= 0)
        skip(p, saving);
    if (fetching >= 0)
        skip(p, fetching);
    p->tally->attention++;
}
