#include "kernels/simd/vector.h"

/* Independent sums, to cover the latency of an FMA. */
#define SUMS 4

MOE_INLINE float sum_squares_of(moe_dtype dtype, const void *x, int64_t n) {
    vf sums[SUMS] = {0};
    int64_t i = 0;
    for (; i + SUMS * LANES <= n; i += SUMS * LANES) {
        UNROLL
        for (int s = 0; s < SUMS; s++) {
            vf v = vf_load_as(dtype, x, i + s * LANES);
            sums[s] = vf_fma(v, v, sums[s]);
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

MOE_INLINE void normalize_vector(float *y, moe_floats x, float factor, moe_floats gamma, int64_t i,
                                 int64_t lanes) {
    vf unit = vf_load_some(x.dtype, x.data, i, lanes) * factor;
    vf_store_some(MOE_F32, y, i, lanes, unit * vf_load_some(gamma.dtype, gamma.data, i, lanes));
}

MOE_INLINE void normalize_vectors(float *y, moe_floats x, float factor, moe_floats gamma,
                                  int64_t n) {
    for (int64_t i = 0; i + LANES <= n; i += LANES)
        normalize_vector(y, x, factor, gamma, i, LANES);
}

MOE_INLINE void normalize_by_gamma(float *y, moe_floats x, float factor, moe_floats gamma,
                                   int64_t n) {
    if (gamma.dtype == MOE_BF16)
        normalize_vectors(y, x, factor, (moe_floats){gamma.data, MOE_BF16}, n);
    else if (gamma.dtype == MOE_F16)
        normalize_vectors(y, x, factor, (moe_floats){gamma.data, MOE_F16}, n);
    else
        normalize_vectors(y, x, factor, (moe_floats){gamma.data, MOE_F32}, n);
}

/* Each pair of dtypes gets a loop of its own, and they share the tail. */
static void normalize(float *y, moe_floats x, float factor, moe_floats gamma, int64_t n) {
    if (x.dtype == MOE_BF16)
        normalize_by_gamma(y, (moe_floats){x.data, MOE_BF16}, factor, gamma, n);
    else if (x.dtype == MOE_F16)
        normalize_by_gamma(y, (moe_floats){x.data, MOE_F16}, factor, gamma, n);
    else
        normalize_by_gamma(y, (moe_floats){x.data, MOE_F32}, factor, gamma, n);
    if (n % LANES != 0)
        normalize_vector(y, x, factor, gamma, n - n % LANES, n % LANES);
}

typedef struct rotation {
    float *y;
    const float *x, *cos, *sin;
    int64_t half;
} rotation;

/* y = a * cos + b * sin, from element i on. */
MOE_INLINE void combine(rotation r, int64_t i, int64_t lanes, vf a, vf b) {
    vf sum = vf_fma(a, vf_load_some(MOE_F32, r.cos, i, lanes),
                    b * vf_load_some(MOE_F32, r.sin, i, lanes));
    vf_store_some(MOE_F32, r.y, i, lanes, sum);
}

MOE_INLINE void rotate_neighbours(rotation r, int64_t i, int64_t lanes) {
    vf a = vf_load_some(MOE_F32, r.x, i, lanes);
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
        first = vf_load_some(MOE_F32, r.x, i, pairs);
        second = vf_load_some(MOE_F32, r.x, r.half + i, pairs);
    } else {
        vf low = vf_load_some(MOE_F32, r.x, 2 * i, 2 * pairs);
        vf high = beyond > 0 ? vf_load_some(MOE_F32, r.x, 2 * i + LANES, beyond) : low;
        first = vf_evens(low, high);
        second = vf_evens(vf_swap_pairs(low), vf_swap_pairs(high));
    }
    combine(r, i, pairs, first, -second);
    combine(r, r.half + i, pairs, second, first);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): y is written through the struct */
static void rope(moe_rope_style style, float *y, const float *x, const float *cos, const float *sin,
                 int64_t n) {
    rotation r = {y, x, cos, sin, n / 2};
    int64_t i = 0;
    for (; i + LANES <= r.half; i += LANES)
        rotate_pairs(style, r, i, LANES);
    if (i < r.half)
        rotate_pairs(style, r, i, r.half - i);
}

MOE_INLINE vf load_factors(moe_factors factors, int64_t i, int64_t lanes) {
    return factors.single ? vf_set(factors.values[0])
                          : vf_load_some(MOE_F32, factors.values, i, lanes);
}

MOE_INLINE void quantize_vector(moe_dtype dtype, void *to, const float *y, moe_factors scale,
                                moe_factors offset, int64_t i, int64_t lanes) {
    vf value = vf_fma(vf_load_some(MOE_F32, y, i, lanes), load_factors(scale, i, lanes),
                      load_factors(offset, i, lanes));
    vf_store_some(dtype, to, i, lanes, value);
}

MOE_INLINE void quantize_as(moe_dtype dtype, void *to, const float *y, moe_factors scale,
                            moe_factors offset, int64_t n) {
    int64_t i = 0;
    for (; i + LANES <= n; i += LANES)
        quantize_vector(dtype, to, y, scale, offset, i, LANES);
    if (i < n)
        quantize_vector(dtype, to, y, scale, offset, i, n - i);
}

static void quantize(moe_dtype dtype, void *to, const float *y, moe_factors scale,
                     moe_factors offset, int64_t n) {
    if (dtype == MOE_I8)
        quantize_as(MOE_I8, to, y, scale, offset, n);
    else if (dtype == MOE_F8_E4M3)
        quantize_as(MOE_F8_E4M3, to, y, scale, offset, n);
    else
        quantize_as(MOE_F8_E5M2, to, y, scale, offset, n);
}

static void store_e4m3(void *to, const float *from, int64_t n) {
    quantize(MOE_F8_E4M3, to, from, (moe_factors){&(float){1}, true}, moe_no_offset(), n);
}

static void store_e5m2(void *to, const float *from, int64_t n) {
    quantize(MOE_F8_E5M2, to, from, (moe_factors){&(float){1}, true}, moe_no_offset(), n);
}

void ISA_NAME(install_kv)(moe_kernels *kernels) {
    kernels->kv = (moe_kv_kernels){sum_squares, normalize, rope, quantize};
    kernels->store[MOE_F8_E4M3] = store_e4m3;
    kernels->store[MOE_F8_E5M2] = store_e5m2;
}
