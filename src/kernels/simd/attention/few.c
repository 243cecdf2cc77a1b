/* A few rows, with the channels in the lanes. They share each load of the cache, which is read
 * where it lies. A register tile is an even number of rows, by two keys or by two vectors of a
 * value. */
#include "kernels/simd/attention/common.h"

typedef struct row_tile {
    const float *queries;
    moe_row_sums sums;
    int64_t rows; /* If it is odd, one more is worked out, and dropped. */
    bool exact;
    vf scores[FEW_QUERY_ROWS][MOE_KEY_TILE / LANES];
    float keep[FEW_QUERY_ROWS]; /* what the sums so far are multiplied by */
    prefetcher keys_ahead, values_ahead;
} row_tile;

/* Prefetching keeps pace with the loads: this is what so many of them take, rounded up. */
MOE_INLINE int64_t lines_of(moe_cache_type type, int64_t loads) {
    return moe_ceil_div(loads * 2 * LANES * (type == MOE_CACHE_F32 ? 4 : 2), MOE_CACHE_LINE);
}

MOE_INLINE void score_keys(moe_cache_type type, int rows, const moe_cache_rows *keys, row_tile *t) {
    const int64_t length = keys->length, count = keys->count;
    const float *queries = t->queries;
    prefetcher ahead = t->keys_ahead;
    for (int64_t j = 0; j < count; j += 2) {
        const char *a = keys->starts[j] + keys->offset;
        const char *b = keys->starts[moe_min(j + 1, count - 1)] + keys->offset;
        vf sums[2 * FEW_QUERY_ROWS] = {0};
        for (int64_t i = 0; i < length; i += 2 * LANES) {
            vf of_a[2], of_b[2];
            prefetch_lines(&ahead, lines_of(type, 2));
            load_channels(type, a, (uint64_t)i, of_a);
            load_channels(type, b, (uint64_t)i, of_b);
            UNROLL
            for (int v = 0; v < 2; v++) {
                UNROLL
                for (int64_t r = 0; r < rows; r++) {
                    vf q = vf_load(queries + r * MOE_QUERY_STRIDE + i + v * LANES);
                    HOLD_IN_REGISTER(q);
                    sums[2 * r] = vf_accumulate(sums[2 * r], q, of_a[v]);
                    sums[2 * r + 1] = vf_accumulate(sums[2 * r + 1], q, of_b[v]);
                }
            }
        }
        UNROLL
        for (int64_t r = 0; r < rows; r += 2) {
            float four[4];
            vf_store_sums(four, sums + 2 * r);
            memcpy((float *)t->scores[r] + j, four, 2 * sizeof(float));
            memcpy((float *)t->scores[r + 1] + j, four + 2, 2 * sizeof(float));
        }
    }
    t->keys_ahead = ahead;
}

/* Floats in the order of their values, if neither is NaN. It is its own inverse. */
MOE_INLINE vi ordered(vi bits) {
    return bits ^ (vi)((vu)(bits >> 31) >> 1);
}

/* Turns a row's scores into weights. */
static void soften(const moe_few_job *job, row_tile *t, int64_t r) {
    moe_running_sum *sum = moe_sum_of(t->sums, r);
    const int64_t count = job->keys.count, vectors = moe_ceil_div(count, LANES);
    const float softcap = job->shape->softcap;
    if (sum->total == 0) {
        sum->top = -FLT_MAX;
        memset(sum->values, 0, (size_t)moe_sum_length(job->shape) * sizeof(float));
    }
    vf *scores = t->scores[r], top = vf_set(sum->top), total = {0};
    for (int64_t v = 0; v < vectors; v++) {
        vf s = scores[v] * job->shape->scale;
        if (softcap != 0)
            s = capped(s, softcap);
        if (job->bias)
            s += vf_load(job->bias + v * LANES);
        scores[v] =
            vf_select(vi_lane_numbers() < (int32_t)(count - v * LANES), s, vf_set(-INFINITY));
        top = vf_max(scores[v], top);
    }
    top = (vf)ordered(vi_set(vi_largest(ordered((vi)top))));
    for (int64_t v = 0; v < vectors; v++)
        total += scores[v] = weight_of(scores[v] - top, false);
    t->keep[r] = weight_of(sum->top - top, false)[0];
    sum->top = top[0];
    sum->total = sum->total * t->keep[r] + vf_sum(total);
}

MOE_INLINE void add_values(moe_cache_type type, int rows, const moe_cache_rows *values,
                           row_tile *t) {
    const int64_t length = values->length, count = values->count, offset = values->offset;
    const char *const *starts = values->starts;
    prefetcher ahead = t->values_ahead;
    for (int64_t i = 0; i < length; i += 2 * LANES) {
        vf sums[FEW_QUERY_ROWS][2] = {0};
        for (int64_t j = 0; j < count; j++) {
            vf two[2];
            prefetch_lines(&ahead, lines_of(type, 1));
            load_channels(type, starts[j] + offset, (uint64_t)i, two);
            UNROLL
            for (int r = 0; r < rows; r++) {
                const vf weight = vf_set(((const float *)t->scores[r])[j]);
                sums[r][0] = vf_accumulate(sums[r][0], weight, two[0]);
                sums[r][1] = vf_accumulate(sums[r][1], weight, two[1]);
            }
        }
        UNROLL
        for (int r = 0; r < rows; r++) {
            if (r == rows - 1 && r == t->rows)
                break;
            vf *to = (vf *)(moe_sum_of(t->sums, r)->values + i), *lost = to + length / LANES;
            UNROLL
            for (int v = 0; v < 2; v++)
                if (t->exact) {
                    to[v] *= t->keep[r];
                    lost[v] *= t->keep[r];
                    add_compensated(to + v, lost + v, sums[r][v]);
                } else {
                    to[v] = vf_fma(to[v], vf_set(t->keep[r]), sums[r][v]);
                }
        }
    }
    t->values_ahead = ahead;
}

MOE_INLINE void multiply(bool values, const moe_cache_rows *cache, row_tile *t) {
    UNROLL
    for (moe_cache_type type = MOE_CACHE_F32; type <= MOE_CACHE_Q4_0; type++) {
        UNROLL
        for (int rows = 2; rows <= FEW_QUERY_ROWS; rows += 2) {
            if (type != cache->type || rows != t->rows + t->rows % 2)
                continue;
            if (values)
                add_values(type, rows, cache, t);
            else
                score_keys(type, rows, cache, t);
        }
    }
}

/* Apart, each has all the registers to itself. */
__attribute__((noinline)) static void multiply_keys(const moe_cache_rows *keys, row_tile *t) {
    multiply(false, keys, t);
}

__attribute__((noinline)) static void multiply_values(const moe_cache_rows *values, row_tile *t) {
    multiply(true, values, t);
}

static void attend_few(const moe_few_job *job) {
    const int64_t tiles = moe_ceil_div(job->rows, FEW_QUERY_ROWS);
    row_tile t;
    t.exact = job->shape->exact;
    moe_rows_ahead keys_ahead = job->keys_ahead, values_ahead = job->values_ahead;
    t.keys_ahead = (prefetcher){.rows = &keys_ahead};
    t.values_ahead = (prefetcher){.rows = &values_ahead};
    for (int64_t tile = 0; tile < tiles; tile++) {
        const moe_range rows = moe_split_units(job->rows, 2, tiles, tile);
        t.queries = job->queries + rows.begin * MOE_QUERY_STRIDE;
        t.sums = (moe_row_sums){(char *)moe_sum_of(job->sums, rows.begin), job->sums.stride};
        t.rows = rows.end - rows.begin;
        for (int64_t r = 0; r < t.rows + t.rows % 2; r++)
            t.scores[r][(job->keys.count - 1) / LANES] = (vf){0};
        multiply_keys(&job->keys, &t);
        for (int64_t r = 0; r < t.rows; r++)
            soften(job, &t, r);
        multiply_values(&job->values, &t);
    }
}

void INSTALL(moe_kernels *kernels) {
    kernels->attention.attend_few = attend_few;
}
