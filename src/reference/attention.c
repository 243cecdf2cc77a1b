#include "plans/attention.h"
#include "formats/format.h"
#include "plans/kv.h"
#include "reference/elements.h"
#include "reference/reference.h"

/* A key of a head of the cache. */
typedef struct slot {
    int64_t page, row, head;
} slot;

static void read_blocks(const moe_cache_side *side, int64_t position, double *row) {
    const moe_format_info *format = moe_format_at(side->format);
    const moe_matrix matrix = {
        format, format->packing, 1, side->length,
        .parts[MOE_PART_DATA] = {moe_element(&side->rows, position), MOE_U8, 0, 1}};
    float decoded[MOE_MAX_HEAD_SIZE];
    moe_decode(&matrix, (moe_range){0, 1}, (moe_range){0, side->length}, decoded, 0);
    for (int64_t i = 0; i < side->length; i++)
        row[i] = decoded[i];
}

static void read_row(const moe_attention_plan *plan, const moe_cache_side *side, slot at,
                     double *row) {
    const moe_tensor *cache = &side->rows;
    const int64_t rows = cache->shape[1], d = cache->shape[3];
    const int64_t d0 = MOE_KV_TILE_BYTES / moe_element_size(cache->dtype);
    const int64_t first = ((at.page * rows + at.row) * plan->heads + at.head) * d;
    if (side->format != MOE_FORMAT_DENSE) {
        read_blocks(side, first, row);
        return;
    }
    for (int64_t i = 0; i < d; i++) {
        const int64_t tile = (at.page * plan->heads + at.head) * (d / d0) + i / d0;
        const void *element =
            moe_element(cache, plan->tiled ? (tile * rows + at.row) * d0 + i % d0 : first + i);
        row[i] = cache->dtype == MOE_I8 ? *(const int8_t *)element
                                        : moe_decode_real(cache->dtype, element);
        if (moe_present(&side->offset))
            row[i] -= moe_get_real(&side->offset, at.head * d + i);
        if (moe_present(&side->scale))
            row[i] /= moe_get_real(&side->scale, at.head * d + i);
    }
}

static double score_of(const moe_attention_plan *plan, const double *query, slot at) {
    const moe_attention_args *args = plan->args;
    double key[MOE_MAX_HEAD_SIZE], product = 0;
    if (args->latent)
        read_row(plan, &plan->v, at, key);
    read_row(plan, &plan->k, at, key + (args->latent ? plan->v.length : 0));
    for (int64_t i = 0; i < args->q.shape[2]; i++)
        product += query[i] * key[i]; // NOLINT(clang-analyzer-core.*): the lengths add up
    product *= plan->scale;
    return args->softcap != 0 ? args->softcap * tanh(product / args->softcap) : product;
}

/* The weights are kept relative to the largest score so far. */
static void attend(const moe_attention_plan *plan, int64_t b, int64_t token, int64_t head) {
    const moe_attention_args *args = plan->args;
    const moe_sequence *s = &plan->sequences[b];
    const int64_t t = s->first_token + token, row = t * args->q.shape[1] + head;
    const int64_t page_rows = plan->k.rows.shape[1], last = s->keys - s->tokens + token;
    double query[MOE_MAX_HEAD_SIZE], value[MOE_MAX_HEAD_SIZE], sums[MOE_MAX_HEAD_SIZE] = {0};
    for (int64_t i = 0; i < args->q.shape[2]; i++)
        query[i] = moe_get_real(&args->q, row * args->q.shape[2] + i);
    double top = moe_present(&args->sinks) ? moe_get_real(&args->sinks, head) : -INFINITY;
    double total = top == -INFINITY ? 0 : 1;
    for (int64_t j = 0; j < s->keys; j++) {
        const slot at = {s->pages ? s->pages[j / page_rows] : b, j % page_rows, head / plan->group};
        const double added =
            moe_present(&args->mask) ? moe_get_real(&args->mask, t * args->mask.shape[1] + j) : 0;
        if (at.page < 0 || added == -INFINITY || (args->causal && j > last) ||
            (args->window > 0 && last - j >= args->window))
            continue;
        const double score = score_of(plan, query, at) + added, next = fmax(top, score);
        const double keep = exp(top - next), weight = exp(score - next);
        read_row(plan, &plan->v, at, value);
        for (int64_t i = 0; i < plan->v.length; i++)
            sums[i] = sums[i] * keep + weight * value[i]; // NOLINT(clang-analyzer-core.*): as above
        total = total * keep + weight;
        top = next;
    }
    for (int64_t i = 0; i < plan->v.length; i++)
        moe_set_real(&args->out, row * plan->v.length + i, total == 0 ? 0 : sums[i] / total);
}

bool moe_reference_attention(moe_call *call, const moe_attention_plan *plan) {
    (void)call;
    for (int64_t b = 0; b < plan->sequence_count; b++)
        for (int64_t token = 0; token < plan->sequences[b].tokens; token++)
            for (int64_t head = 0; head < plan->args->q.shape[1]; head++)
                attend(plan, b, token, head);
    return true;
}
