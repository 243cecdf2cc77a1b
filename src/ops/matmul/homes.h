/* Which NUMA node has which columns of a packed weight. Each half of the columns is cut into a
 * stripe for each home, so that the gate and the up of a fused weight lie alike. */
#ifndef MOE_OPS_MATMUL_HOMES_H
#define MOE_OPS_MATMUL_HOMES_H

#include "formats/projection.h"
#include "runtime/context.h"

/* Of the projection's outputs. Stripe s is at home s % ctx->homes. */
static inline int64_t moe_stripe_count(const moe_context *ctx, const moe_projection *projection) {
    const bool is_half = projection->outputs.end - projection->outputs.begin < projection->first.n;
    return ctx->homes == 1 || is_half ? ctx->homes : 2 * ctx->homes;
}

static inline int64_t moe_stripe_start(int64_t columns, int64_t cut, int64_t stripes,
                                       int64_t stripe) {
    const int64_t nearest = (stripe * columns / stripes + cut / 2) / cut * cut;
    return stripe == stripes ? columns : moe_min(nearest, columns);
}

/* A task's columns, where the tasks take the stripes in turn and are a multiple of them. */
static inline moe_range moe_striped_columns(int64_t columns, int64_t cut, int64_t fine_cut,
                                            int64_t stripes, int64_t tasks, int64_t task) {
    const int64_t start = moe_stripe_start(columns, cut, stripes, task % stripes);
    const int64_t end = moe_stripe_start(columns, cut, stripes, task % stripes + 1);
    const moe_range part = moe_split_units(end - start, fine_cut, tasks / stripes, task / stripes);
    return (moe_range){start + part.begin, start + part.end};
}

static inline int32_t moe_home_of_column(int32_t homes, int64_t columns, int64_t column) {
    int32_t stripe = 0;
    while (moe_stripe_start(columns, MOE_STRIP, (int64_t)2 * homes, stripe + 1) <= column)
        stripe++;
    return stripe % homes;
}

#endif
