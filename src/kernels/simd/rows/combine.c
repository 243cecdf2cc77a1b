/* The weighted sum of a token's rows. It is bound by memory, which delivers most when it is asked
 * for several rows at once. */
#include "kernels/simd/vector/two_vectors.h"

/* Pairs of vectors that stay in registers while it goes through the rows. */
#define PAIRS 2
#define STEP (LANES * 2 * PAIRS)

#define PREFETCH_BYTES 512

/* Near its end, a row's prefetches go on into the upcoming one. */
MOE_INLINE void sum_step(moe_dtype dtype, const moe_weighted_rows *from, const float *weights,
                         int64_t i, int64_t n, two_vectors sums[PAIRS]) {
    const int64_t size = moe_element_size(dtype), ahead = i * size + PREFETCH_BYTES;
    const void *const *later = ahead < n * size ? from->rows : from->upcoming;
    const int64_t offset = ahead < n * size ? ahead : ahead - n * size;
    for (int64_t j = 0; j < from->count; j++) {
        UNROLL
        for (int64_t at = 0; at < STEP * size; at += MOE_CACHE_LINE)
            __builtin_prefetch(moe_hint_address(later[j], offset + at));
        UNROLL
        for (int64_t p = 0; p < PAIRS; p++) {
            const two_vectors row = load_two(dtype, from->rows[j], i + 2 * p * LANES);
            sums[p].first = vf_fma(row.first, vf_set(weights[j]), sums[p].first);
            sums[p].second = vf_fma(row.second, vf_set(weights[j]), sums[p].second);
        }
    }
}

MOE_INLINE void store_step(moe_dtype dtype, char *to, const two_vectors sums[PAIRS], bool streams) {
    vi stored[2 * PAIRS];
    UNROLL
    for (int64_t p = 0; p < PAIRS; p++) {
        if (dtype == MOE_BF16) {
            stored[p] = narrow_two(sums[p]);
        } else {
            vf_store_as(dtype, stored, 2 * p * LANES, sums[p].first);
            vf_store_as(dtype, stored, (2 * p + 1) * LANES, sums[p].second);
        }
    }
    UNROLL
    for (int64_t v = 0; v < STEP * moe_element_size(dtype) / VECTOR_BYTES; v++) {
        if (streams)
            vi_stream(to + v * VECTOR_BYTES, stored[v]);
        else
            vf_store(to + v * VECTOR_BYTES, (vf)stored[v]);
    }
}

MOE_INLINE void combine(moe_dtype dtype, void *to, const moe_weighted_rows *from, int64_t n) {
    const bool streams = from->streams && (uintptr_t)to % MOE_CACHE_LINE == 0;
    float weights[MOE_MAX_ADDED_ROWS];
    for (int64_t j = 0; j < from->count; j++)
        weights[j] = isnan(from->weights[j]) ? NAN : from->weights[j];
    int64_t i = 0;
    for (; i + STEP <= n; i += STEP) {
        two_vectors sums[PAIRS] = {0};
        sum_step(dtype, from, weights, i, n, sums);
        store_step(dtype, (char *)to + i * moe_element_size(dtype), sums, streams);
    }
    for (; i < n; i += LANES) {
        vf sum = {0};
        for (int64_t j = 0; j < from->count; j++)
            sum = vf_fma(vf_load_some(dtype, from->rows[j], i, n - i), vf_set(weights[j]), sum);
        vf_store_some(dtype, to, i, n - i, sum);
    }
    if (streams)
        stream_fence();
}

static void combine_f32(void *to, const moe_weighted_rows *rows, int64_t n) {
    combine(MOE_F32, to, rows, n);
}

static void combine_f16(void *to, const moe_weighted_rows *rows, int64_t n) {
    combine(MOE_F16, to, rows, n);
}

static void combine_bf16(void *to, const moe_weighted_rows *rows, int64_t n) {
    combine(MOE_BF16, to, rows, n);
}

void INSTALL(moe_kernels *kernels) {
    kernels->combine[MOE_F32] = combine_f32;
    kernels->combine[MOE_F16] = combine_f16;
    kernels->combine[MOE_BF16] = combine_bf16;
}
