/* Stores of f32 as int8 and fp8. */
#include "kernels/simd/vector/vector.h"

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

void INSTALL(moe_kernels *kernels) {
    kernels->kv.quantize = quantize;
    kernels->store[MOE_F8_E4M3] = store_e4m3;
    kernels->store[MOE_F8_E5M2] = store_e5m2;
}
