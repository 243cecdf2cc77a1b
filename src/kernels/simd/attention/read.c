/* Reading the cache and the mask. */
#include "kernels/simd/attention/common.h"

/* A magnitude's bits go to their place in an f32, as if the code were normal. For a subnormal one,
 * twice that less the least normal value is right, and is the smaller. */
MOE_INLINE vf widen_fp8(moe_minifloat f, vu codes) {
    const vu size = codes & 0x7f;
    const vf normal = (vf)((size << (23 - f.mantissa)) + ((127 - f.bias) << 23));
    const float least = moe_bits_float((128 - f.bias) << 23);
    const vf value = vf_min(normal, vf_fma(normal, vf_set(2), vf_set(-least)));
    return (vf)((vu)value | (codes >> 7 << 31) | (vu)((vi)size > (int32_t)f.largest));
}

MOE_INLINE vf load_bytes(moe_cache_type type, const char *bytes, int64_t lanes) {
    char padded[16] = {0};
    if (lanes < LANES)
        bytes = memcpy(padded, bytes, (size_t)lanes);
    if (type == MOE_CACHE_I8)
        return vf_from_int(vi_load_i8(bytes));
    return widen_fp8(type == MOE_CACHE_E4M3 ? MOE_MINIFLOAT_E4M3 : MOE_MINIFLOAT_E5M2,
                     (vu)vi_load_u8(bytes));
}

MOE_INLINE void widen_vector(moe_cache_type type, float *to, const char *row, const float *offsets,
                             const float *factors, int64_t i, int64_t lanes) {
    const vf v =
        type < MOE_CACHE_I8
            ? vf_load_some(dtype_of(type), row, i, lanes)
            : (load_bytes(type, row + i, lanes) - vf_load_some(MOE_F32, offsets, i, lanes)) *
                  vf_load_some(MOE_F32, factors, i, lanes);
    vf_store_some(MOE_F32, to, i, lanes, v);
}

MOE_INLINE void widen_row(moe_cache_type type, float *to, const char *row, const float *offsets,
                          const float *factors, int64_t n) {
    int64_t i = 0;
    for (; type < MOE_CACHE_I8 && i + 2 * LANES <= n; i += 2 * LANES) {
        vf two[2];
        load_channels(type, row, (uint64_t)i, two);
        vf_store(to + i, two[0]);
        vf_store(to + i + LANES, two[1]);
    }
    if (type == MOE_CACHE_Q8_0 || type == MOE_CACHE_Q4_0)
        return;
    for (; i + LANES <= n; i += LANES)
        widen_vector(type, to, row, offsets, factors, i, LANES);
    if (i < n)
        widen_vector(type, to, row, offsets, factors, i, n - i);
}

static void widen(float *to, int64_t stride, const moe_cache_rows *rows, const float *offsets,
                  const float *factors) {
    const moe_cache_rows r = *rows;
    UNROLL
    for (moe_cache_type type = MOE_CACHE_F32; type <= MOE_CACHE_E5M2; type++)
        for (int64_t j = 0; type == r.type && j < r.count; j++)
            if (r.starts[j])
                widen_row(type, to + j * stride, r.starts[j] + r.offset, offsets, factors,
                          r.length);
            else
                memset(to + j * stride, 0, (size_t)r.length * sizeof *to);
}

static moe_key_set find_seen(const float *mask, bool *adds) {
    moe_key_set seen = 0;
    vi others = {0};
    UNROLL
    for (int64_t j = 0; j < MOE_KEY_TILE; j += LANES) {
        const vf values = vf_load(mask + j);
        const vi shown = values != -INFINITY;
        seen |= (moe_key_set)vi_sign_bits(shown) << j;
        others |= shown & (values != 0);
    }
    *adds |= vi_sign_bits(others) != 0;
    return seen;
}

void INSTALL(moe_kernels *kernels) {
    kernels->attention.widen = widen;
    kernels->attention.find_seen = find_seen;
}
