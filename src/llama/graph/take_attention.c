/* FLASH_ATTN_EXT, as moe_attention. Its axes, from the innermost out, are a head's channels, tokens
 * or keys, heads, and sequences. */
#include <math.h>

#include "llama/graph/planner.h"

enum {
    QUERIES,
    KEYS,
    VALUES,
    MASK,
    SINKS,
    KEY_ROWS, /* I32 [L, sequences]: each sequence's rows of a cache that they share */
    KNOWN_SOURCES
};

enum {
    SCALE,
    ALIBI,
    SOFTCAP,
    KNOWN_PARAMS = 5 /* the last two are hints */
};

static bool is_cache(host *h, const gg_tensor *t) {
    const tensor_type type = type_of(h, t);
    return t->ne[0] <= MOE_MAX_HEAD_SIZE && !is_empty(t) &&
           (type.format == MOE_FORMAT_DENSE
                ? is_float(h, t)
                : type.format == MOE_FORMAT_Q8_0 || type.format == MOE_FORMAT_Q4_0);
}

static bool is_matched(host *h, const gg_tensor *node) {
    const gg_tensor *q = node->src[QUERIES], *k = node->src[KEYS], *v = node->src[VALUES];
    const gg_tensor *mask = node->src[MASK], *sinks = node->src[SINKS], *rows = node->src[KEY_ROWS];
    const float scale = float_param(node, SCALE), softcap = float_param(node, SOFTCAP);
    if (!has_only(node, KNOWN_SOURCES, KNOWN_PARAMS) || float_param(node, ALIBI) != 0 ||
        !isfinite(scale) || scale == 0 || !isfinite(softcap) || softcap < 0 ||
        !is_plain_result(h, node) || !is_float(h, q) || !is_cache(h, k) || !is_cache(h, v))
        return false;
    const int64_t keys = rows ? rows->ne[0] : k->ne[1];
    return v->ne[1] == k->ne[1] && v->ne[2] == k->ne[2] && v->ne[3] == k->ne[3] &&
           q->ne[2] % k->ne[2] == 0 && k->ne[3] == (rows ? 1 : q->ne[3]) &&
           (!mask || (is_float(h, mask) && mask->ne[0] >= keys && mask->ne[1] >= q->ne[1] &&
                      mask->ne[2] == 1)) &&
           (!sinks || (sinks->type == GG_F32 && has_shape(sinks, q->ne[2], 1, 1))) &&
           (!rows || (rows->type == GG_I32 && has_shape(rows, keys, q->ne[3], 1)));
}

/* Whether its sequences' tokens are evenly spaced. */
static bool has_even_tokens(const gg_tensor *t, const gg_tensor *q) {
    return !t ||
           (t->ne[3] == q->ne[3] && (q->ne[1] == 1 || t->nb[3] == (size_t)q->ne[1] * t->nb[1]));
}

static void *sequence_of(const gg_tensor *t, int axis, int64_t sequence) {
    return (char *)t->data + (size_t)(sequence % t->ne[axis]) * t->nb[axis];
}

/* With rows, each is a page. */
static moe_tensor cache_of(host *h, const gg_tensor *t, bool paged, int64_t first, int64_t count) {
    moe_tensor cache = paged ? VIEW(h, t, 1, 3, 2, 0) : VIEW(h, t, 3, 2, 1, 0);
    cache.data = sequence_of(t, 3, first);
    cache.shape[0] = paged ? cache.shape[0] : count;
    return cache;
}

static moe_status attend(const step *s, int64_t first, int64_t count) {
    host *h = s->resources->host;
    const gg_tensor *node = s->result, *q = node->src[QUERIES], *k = node->src[KEYS];
    const gg_tensor *mask = node->src[MASK], *rows = node->src[KEY_ROWS];
    const int64_t tokens = count * q->ne[1];
    const int token_axis = q->ne[1] == 1 ? 3 : 1;
    moe_attention_args args = {
        .q = VIEW(h, q, token_axis, 2, 0),
        .k = cache_of(h, k, rows, first, count),
        .v = cache_of(h, node->src[VALUES], rows, first, count),
        .scale = float_param(node, SCALE),
        .softcap = float_param(node, SOFTCAP),
        .out = MOE_TENSOR((float *)sequence_of(node, 3, first), tokens, node->ne[1], node->ne[0]),
        .k_format = type_of(h, k).format,
        .v_format = type_of(h, node->src[VALUES]).format};
    args.q.data = sequence_of(q, 3, first);
    args.q.shape[0] = tokens;
    if (mask) {
        args.mask = VIEW(h, mask, token_axis, 0);
        args.mask.data = sequence_of(mask, 3, first);
        args.mask.shape[0] = tokens;
        args.mask.shape[1] = rows ? rows->ne[0] : k->ne[1];
    }
    if (node->src[SINKS])
        args.sinks = VIEW(h, node->src[SINKS], 0);
    if (rows) {
        args.cache_mode = MOE_CACHE_PAGED;
        args.page_table = VIEW(h, rows, 1, 0);
        args.page_table.data = sequence_of(rows, 1, first);
        args.page_table.shape[0] = count;
    }
    return moe_attention(s->resources->ctx, &args);
}

static moe_status run_attention(const step *s) {
    const gg_tensor *q = s->result->src[QUERIES];
    if (has_even_tokens(q, q) && has_even_tokens(s->result->src[MASK], q))
        return attend(s, 0, q->ne[3]);
    moe_status status = MOE_OK;
    for (int64_t sequence = 0; sequence < q->ne[3] && !status; sequence++)
        status = attend(s, sequence, 1);
    return status;
}

void take_attention(plan *p, int index) {
    if (!is_matched(p->host, p->nodes[index]))
        return;
    replace(p, index, run_attention);
    p->tally->attention++;
}
