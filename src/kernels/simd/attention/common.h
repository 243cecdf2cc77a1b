/* What the attention kernels share. */
#ifndef MOE_KERNELS_SIMD_ATTENTION_COMMON_H
#define MOE_KERNELS_SIMD_ATTENTION_COMMON_H

#include "kernels/simd/vector/vector.h"

/* Adding this rounds a small float to an integer, which the low bits then hold. */
#define ROUNDER 0x1.8p23F

MOE_INLINE moe_dtype dtype_of(moe_cache_type type) {
    return type == MOE_CACHE_F32 ? MOE_F32 : type == MOE_CACHE_F16 ? MOE_F16 : MOE_BF16;
}

MOE_INLINE vf block_scale(const char *block) {
    uint16_t bits;
    memcpy(&bits, block, sizeof bits);
    return vf_set_f16(bits);
}

/* Two vectors of a row of floats or of blocks, from a multiple of their length on. */
MOE_INLINE void load_channels(moe_cache_type type, const char *row, uint64_t first, vf two[2]) {
    const uint64_t block = first / MOE_HEAD_UNIT;
    UNROLL
    for (int v = 0; v < 2; v++) {
        const uint64_t i = first % MOE_HEAD_UNIT / (2 * LANES) * 2 * LANES + (uint64_t)v * LANES;
        if (type == MOE_CACHE_Q8_0) {
            const char *bytes = row + block * 34;
            two[v] = vf_from_int(vi_load_i8(bytes + 2 + i)) * block_scale(bytes);
        } else if (type == MOE_CACHE_Q4_0) {
            const char *bytes = row + block * 18;
            const vi codes = vi_load_u8(bytes + 2 + i % 16) >> (int)(i / 16 * 4) & 15;
            two[v] = vf_from_int(codes - 8) * block_scale(bytes);
        } else {
            two[v] = vf_load_as(dtype_of(type), row, (int64_t)first + v * LANES);
        }
    }
}

MOE_INLINE void add_compensated(vf *sum, vf *lost, vf added) {
    const vf before = *sum;
    added += *lost;
    *sum = before + added;
    *lost = added - (*sum - before);
}

/* Goes through some rows a cache line at a time. */
typedef struct prefetcher {
    uintptr_t next, end;
    moe_rows_ahead *rows; /* those that it has not begun */
} prefetcher;

MOE_INLINE void prefetch_lines(prefetcher *p, int64_t lines) {
    if (__builtin_expect(p->next >= p->end, false)) {
        if (p->rows->count == 0)
            return;
        const uintptr_t start = (uintptr_t)*p->rows->starts++ + (uintptr_t)p->rows->offset;
        p->rows->count--;
        p->next = start - start % MOE_CACHE_LINE;
        p->end = start + (uintptr_t)p->rows->bytes;
    }
    for (int64_t i = 0; i < lines; i++, p->next += MOE_CACHE_LINE)
        moe_prefetch(NULL, (int64_t)p->next);
}

/* e^x for x below 80, to 2e-7, or if `rough` to 1e-4. It is exactly 0 from -88 down, and NaN stays
 * NaN. */
MOE_INLINE vf weight_of(vf x, bool rough) {
    const vf log2e = vf_set(1.44269504F);
    x = vf_max(vf_set(-88), x);
    const vf biased = vf_fma(x, log2e, vf_set(ROUNDER + 127));
    const vf f = vf_fma(x, log2e, ROUNDER + 127 - biased);
    /* 2^f for |f| <= 1/2, with the least relative error for which 2^0 is 1. */
    static const float fine[] = {0.0013264736F, 0.0096715158F, 0.055507338F,
                                 0.24022242F,   0.69314698F,   1};
    static const float coarse[] = {0.055008909F, 0.24221118F, 0.69328295F, 1};
    const float *terms = rough ? coarse : fine;
    const int count = rough ? MOE_COUNT_OF(coarse) : MOE_COUNT_OF(fine);
    vf sum = vf_set(terms[0]);
    UNROLL
    for (int i = 1; i < count; i++)
        sum = vf_fma(sum, f, vf_set(terms[i]));
    return sum * (vf)((vu)biased << 23);
}

/* cap * tanh(score / cap). Near 0 the exponential would cancel, and Lambert's fraction serves. */
MOE_INLINE vf capped(vf score, float cap) {
    const vf x = score / cap, size = (vf)vi_magnitude(x), square = x * x;
    const vf above = vf_fma(vf_fma(square + 378, square, vf_set(17325)), square, vf_set(135135));
    const vf below = vf_fma(vf_fma(vf_fma(square, vf_set(28), vf_set(3150)), square, vf_set(62370)),
                            square, vf_set(135135));
    const vf e = weight_of(-2 * size, false);
    const vf signed_cap = (vf)((vi)vf_set(cap) | ((vi)x & INT32_MIN));
    const vi near = size < 1;
    return vf_select(near, score, signed_cap) *
           (vf_select(near, above, 1 - e) / vf_select(near, below, 1 + e));
}

#endif
