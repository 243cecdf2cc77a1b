/* RMSNorm and RoPE. */
#include "kernels/simd/vector/two_vectors.h"

/* Independent sums, to cover the latency of an FMA. */
#define SUMS 4

MOE_INLINE float sum_squares_of(moe_dtype dtype, const void *x, int64_t n) {
    vf sums[SUMS] = {0};
    int64_t i = 0;
    for (; i + SUMS * LANES <= n; i += SUMS * LANES) {
        UNROLL
        for (int s = 0; s < SUMS; s += 2) {
            two_vectors v = load_two(dtype, x, i + s * LANES);
            sums[s] = vf_fma(v.first, v.first, sums[s]);
            sums[s + 1] = vf_fma(v.second, v.second, sums[s + 1]);
        }
    }
    vf sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    for (; i < n; i += LANES) {
        vf v = vf_load_some(dtype, x, i, n - i);
        sum = vf_fma(v, v, sum);
    }
    return vf_sum(sum);
}

static float sum_squares(moe_floats x, int64_t n) {
    if (x.dtype == MOE_BF16)
        return sum_squares_of(MOE_BF16, x.data, n);
    return x.dtype == MOE_F16 ? sum_squares_of(MOE_F16, x.data, n)
                              : sum_squares_of(MOE_F32, x.data, n);
}

MOE_INLINE void normalize_vector(moe_dtype dtype, void *y, moe_floats x, float factor,
                                 moe_floats gamma, int64_t i, int64_t lanes) {
    vf unit = vf_load_some(x.dtype, x.data, i, lanes) * factor;
    vf_store_some(dtype, y, i, lanes, unit * vf_load_some(gamma.dtype, gamma.data, i, lanes));
}

/* The loops below stop before the tail, and return where it starts. */
MOE_INLINE int64_t normalize_vectors(moe_dtype dtype, void *y, moe_floats x, float factor,
                                     moe_floats gamma, int64_t n) {
    int64_t i = 0;
    for (; i + LANES <= n; i += LANES)
        normalize_vector(dtype, y, x, factor, gamma, i, LANES);
    return i;
}

MOE_INLINE moe_floats known_as(moe_dtype dtype, moe_floats array) {
    return (moe_floats){array.data, dtype};
}

MOE_INLINE int64_t normalize_to_f32(void *y, moe_floats x, float factor, moe_floats gamma,
                                    int64_t n) {
    if (gamma.dtype == MOE_BF16)
        return normalize_vectors(MOE_F32, y, x, factor, known_as(MOE_BF16, gamma), n);
    if (gamma.dtype == MOE_F16)
        return normalize_vectors(MOE_F32, y, x, factor, known_as(MOE_F16, gamma), n);
    return normalize_vectors(MOE_F32, y, x, factor, known_as(MOE_F32, gamma), n);
}

MOE_INLINE int64_t normalize_bf16(uint16_t *y, const void *x, float factor, const void *gamma,
                                  int64_t n) {
    factor = isnan(factor) ? NAN : factor;
    int64_t i = 0;
#pragma GCC unroll 4
    for (; i + 2 * LANES <= n; i += 2 * LANES) {
        two_vectors values = load_two(MOE_BF16, x, i), gains = load_two(MOE_BF16, gamma, i);
        vf_store(y + i, (vf)narrow_two((two_vectors){values.first * factor * gains.first,
                                                     values.second * factor * gains.second}));
    }
    return i;
}

static void normalize(moe_dtype dtype, void *y, moe_floats x, float factor, moe_floats gamma,
                      int64_t n) {
    int64_t i;
    if (dtype == MOE_BF16)
        i = normalize_bf16(y, x.data, factor, gamma.data, n);
    else if (dtype == MOE_F16)
        i = normalize_vectors(MOE_F16, y, known_as(MOE_F16, x), factor, known_as(MOE_F16, gamma),
                              n);
    else if (x.dtype == MOE_BF16)
        i = normalize_to_f32(y, known_as(MOE_BF16, x), factor, gamma, n);
    else if (x.dtype == MOE_F16)
        i = normalize_to_f32(y, known_as(MOE_F16, x), factor, gamma, n);
    else
        i = normalize_to_f32(y, known_as(MOE_F32, x), factor, gamma, n);
    for (; i < n; i += LANES)
        normalize_vector(dtype, y, x, factor, gamma, i, n - i);
}

typedef struct rotation {
    void *y;
    const void *x, *cos, *sin;
    moe_dtype dtype, angles;
    int64_t half;
} rotation;

/* y = a * cos + b * sin, from element i on. */
MOE_INLINE void combine(rotation r, int64_t i, int64_t lanes, vf a, vf b) {
    vf sum = vf_fma(a, vf_load_some(r.angles, r.cos, i, lanes),
                    b * vf_load_some(r.angles, r.sin, i, lanes));
    vf_store_some(r.dtype, r.y, i, lanes, sum);
}

MOE_INLINE void rotate_neighbours(rotation r, int64_t i, int64_t lanes) {
    vf a = vf_load_some(r.dtype, r.x, i, lanes);
    vu even_signs = ~(vu)vi_lane_numbers() << 31;
    combine(r, i, lanes, a, (vf)((vu)vf_swap_pairs(a) ^ even_signs));
}

/* Pairs i to i + pairs - 1, at most LANES of them. */
MOE_INLINE void rotate_pairs(moe_rope_style style, rotation r, int64_t i, int64_t pairs) {
    int64_t beyond = 2 * pairs - LANES; /* the elements that one vector cannot hold */
    if (style == MOE_ROPE_PAIRS) {
        rotate_neighbours(r, 2 * i, 2 * pairs);
        if (beyond > 0)
            rotate_neighbours(r, 2 * i + LANES, beyond);
        return;
    }
    vf first, second;
    if (style == MOE_ROPE_HALF) {
        first = vf_load_some(r.dtype, r.x, i, pairs);
        second = vf_load_some(r.dtype, r.x, r.half + i, pairs);
    } else if (r.dtype == MOE_BF16 && pairs == LANES) {
        const two_vectors both = load_two(MOE_BF16, r.x, 2 * i);
        first = both.first;
        second = both.second;
    } else {
        vf low = vf_load_some(r.dtype, r.x, 2 * i, 2 * pairs);
        vf high = beyond > 0 ? vf_load_some(r.dtype, r.x, 2 * i + LANES, beyond) : low;
        first = vf_evens(low, high);
        second = vf_evens(vf_swap_pairs(low), vf_swap_pairs(high));
    }
    combine(r, i, pairs, first, -second);
    combine(r, r.half + i, pairs, second, first);
}

MOE_INLINE int64_t rotate_vectors(moe_rope_style style, rotation r, moe_dtype dtype,
                                  moe_dtype angles) {
    r.dtype = dtype;
    r.angles = angles;
    int64_t i = 0;
    for (; i + LANES <= r.half; i += LANES)
        rotate_pairs(style, r, i, LANES);
    return i;
}

static void rope(moe_rope_style style, void *y, moe_floats x, moe_floats cos, moe_floats sin,
                 int64_t n) {
    const rotation r = {y, x.data, cos.data, sin.data, x.dtype, cos.dtype, n / 2};
    int64_t i;
    if (x.dtype == MOE_F32)
        i = rotate_vectors(style, r, MOE_F32, MOE_F32);
    else if (cos.dtype == MOE_F32)
        i = x.dtype == MOE_BF16 ? rotate_vectors(style, r, MOE_BF16, MOE_F32)
                                : rotate_vectors(style, r, MOE_F16, MOE_F32);
    else
        i = x.dtype == MOE_BF16 ? rotate_vectors(style, r, MOE_BF16, MOE_BF16)
                                : rotate_vectors(style, r, MOE_F16, MOE_F16);
    if (i < r.half)
        rotate_pairs(style, r, i, r.half - i);
}

void INSTALL(moe_kernels *kernels) {
    kernels->kv.sum_squares = sum_squares;
    kernels->kv.normalize = normalize;
    kernels->kv.rope = rope;
}
