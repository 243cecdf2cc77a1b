#include "plans/kv.h"
#include "reference/elements.h"
#include "reference/reference.h"

/* One head of one token. */
typedef struct head {
    const moe_kv_plan *plan;
    int64_t b, n, s;
    int64_t row; /* its position on the axes [B, N, S] */
    double rms;
} head;

static double element(const head *h, const moe_tensor *t, int64_t i) {
    return moe_get_real(t, h->row * t->shape[3] + i);
}

static double root_mean_square(const head *h) {
    double sum = 0;
    for (int64_t i = 0; i < h->plan->norm_length; i++)
        sum += element(h, &h->plan->args->kv, i) * element(h, &h->plan->args->kv, i);
    return sqrt(sum / (double)h->plan->norm_length + h->plan->args->epsilon);
}

static double normalized(const head *h, int64_t i) {
    double x = element(h, &h->plan->args->kv, i);
    return moe_present(&h->plan->gamma) ? x / h->rms * moe_get_real(&h->plan->gamma, i) : x;
}

static double unrotated(const head *h, int64_t i) {
    if (!h->plan->latent)
        return normalized(h, i);
    return element(h, &h->plan->args->kv, h->plan->norm_length + i);
}

/* The cosine or the sine for element i of the result. */
static double of_angle(const head *h, const moe_tensor *table, int64_t i) {
    const moe_kv_plan *plan = h->plan;
    if (!plan->positions)
        return element(h, table, i);
    int64_t half = plan->rope_length / 2, row = plan->positions[h->b * plan->steps + h->s];
    int64_t pair = plan->args->rope_style == MOE_ROPE_PAIRS ? i / 2 : i % half;
    return moe_get_real(table, row * half + pair);
}

static double rotated(const head *h, int64_t i) {
    int64_t half = h->plan->rope_length / 2;
    double a = unrotated(h, i), b;
    switch (h->plan->args->rope_style) {
    case MOE_ROPE_HALF:
        b = i < half ? -unrotated(h, i + half) : unrotated(h, i - half);
        break;
    case MOE_ROPE_PAIRS:
        b = i % 2 == 0 ? -unrotated(h, i + 1) : unrotated(h, i - 1);
        break;
    default:
        a = i < half ? unrotated(h, 2 * i) : unrotated(h, 2 * (i - half) + 1);
        b = i < half ? -unrotated(h, 2 * i + 1) : unrotated(h, 2 * (i - half));
    }
    return a * of_angle(h, &h->plan->cos, i) + b * of_angle(h, &h->plan->sin, i);
}

static int64_t index_of(const head *h) {
    const moe_kv_plan *plan = h->plan;
    if (!plan->index)
        return -1;
    if (!plan->by_block)
        return plan->index[h->b * plan->steps + h->s];
    return plan->index[h->b * moe_ceil_div(plan->steps, plan->page_rows) + h->s / plan->page_rows];
}

static int64_t cache_position(const head *h, const moe_kv_side *side, int64_t i) {
    const moe_kv_plan *plan = h->plan;
    int64_t index = index_of(h), rows = plan->page_rows, heads = plan->heads, d = side->length;
    if (!plan->paged)
        return ((h->b * heads + h->n) * rows + index) * d + i;
    int64_t page = index / rows, row = (plan->by_block ? h->s : index) % rows;
    if (!plan->tiled)
        return ((page * rows + row) * heads + h->n) * d + i;
    int64_t d0 = MOE_KV_TILE_BYTES / moe_element_size(side->cache->dtype);
    return (((page * heads + h->n) * (d / d0) + i / d0) * rows + row) * d0 + i % d0;
}

static void store(const head *h, const moe_kv_side *side, int64_t i, double value) {
    if (moe_present(side->out))
        moe_set_real(side->out, h->row * side->length + i, value);
    if (index_of(h) == -1)
        return;
    if (moe_present(&side->scale))
        value *= element(h, &side->scale, i);
    if (moe_present(&side->offset))
        value += element(h, &side->offset, i);
    void *place = moe_element(side->cache, cache_position(h, side, i));
    if (side->cache->dtype == MOE_I8)
        *(int8_t *)place = (int8_t)(isnan(value) ? 0 : fmin(fmax(nearbyint(value), -128), 127));
    else
        moe_encode_real(side->cache->dtype, place, value);
}

static void store_head(const head *h) {
    const moe_kv_plan *plan = h->plan;
    const moe_tensor *v = &plan->args->v;
    for (int64_t i = 0; i < plan->k.length; i++)
        store(h, &plan->k, i, i < plan->rope_length ? rotated(h, i) : normalized(h, i));
    for (int64_t i = 0; i < plan->v.length; i++)
        store(h, &plan->v, i, moe_present(v) ? element(h, v, i) : normalized(h, i));
}

bool moe_reference_kv(moe_call *call, const moe_kv_plan *plan) {
    (void)call;
    head h = {.plan = plan};
    for (h.b = 0; h.b < plan->batch; h.b++)
        for (h.n = 0; h.n < plan->heads; h.n++)
            for (h.s = 0; h.s < plan->steps; h.s++, h.row++) {
                h.rms = root_mean_square(&h);
                store_head(&h);
            }
    return true;
}
