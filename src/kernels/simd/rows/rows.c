/* Element-wise kernels. */
#include "kernels/simd/vector/vector.h"

MOE_INLINE void convert(moe_dtype to_dtype, void *to, moe_dtype from_dtype, const void *from,
                        int64_t n) {
    int64_t i = 0;
    for (; i + LANES <= n; i += LANES)
        vf_store_as(to_dtype, to, i, vf_load_as(from_dtype, from, i));
    if (i < n)
        vf_store_some(to_dtype, to, i, n - i, vf_load_some(from_dtype, from, i, n - i));
}

MOE_INLINE void add_vector(moe_dtype dtype, float *sum, const void *row, float weight, int64_t i,
                           int64_t lanes) {
    vf sums = vf_load_some(MOE_F32, sum, i, lanes);
    sums = vf_fma(vf_load_some(dtype, row, i, lanes), vf_set(weight), sums);
    vf_store_some(MOE_F32, sum, i, lanes, sums);
}

MOE_INLINE void add(moe_dtype dtype, float *sum, const void *row, float weight, int64_t n) {
    int64_t i = 0;
#pragma GCC unroll 4
    for (; i + LANES <= n; i += LANES)
        add_vector(dtype, sum, row, weight, i, LANES);
    if (i < n)
        add_vector(dtype, sum, row, weight, i, n - i);
}

static void load_f32(float *to, const void *from, int64_t n) {
    convert(MOE_F32, to, MOE_F32, from, n);
}

static void store_f32(void *to, const float *from, int64_t n) {
    convert(MOE_F32, to, MOE_F32, from, n);
}

static void add_f32(float *sum, const void *row, float weight, int64_t n) {
    add(MOE_F32, sum, row, weight, n);
}

static void load_f16(float *to, const void *from, int64_t n) {
    convert(MOE_F32, to, MOE_F16, from, n);
}

static void store_f16(void *to, const float *from, int64_t n) {
    convert(MOE_F16, to, MOE_F32, from, n);
}

static void add_f16(float *sum, const void *row, float weight, int64_t n) {
    add(MOE_F16, sum, row, weight, n);
}

static void load_bf16(float *to, const void *from, int64_t n) {
    convert(MOE_F32, to, MOE_BF16, from, n);
}

static void store_bf16(void *to, const float *from, int64_t n) {
    convert(MOE_BF16, to, MOE_F32, from, n);
}

static void add_bf16(float *sum, const void *row, float weight, int64_t n) {
    add(MOE_BF16, sum, row, weight, n);
}

MOE_INLINE vf activate_gate(moe_activation_params params, vf g) {
    if (params.kind == MOE_ACT_REGLU)
        return vf_max(vf_set(0), g);
    vf slope = params.kind == MOE_ACT_GEGLU
                   ? vf_fma(g * g, vf_set(-MOE_GELU_CUBIC), vf_set(-MOE_GELU_LINEAR))
                   : vf_set(-params.alpha);
    /* Below e^-80 the sum with 1 is the same, and subnormals would be slow. */
    return g / (vf_exp(vf_max(vf_set(-80), slope * g)) + 1);
}

MOE_INLINE void activate_vector(moe_activation_params params, const float *gate, float *up,
                                int64_t i, int64_t lanes) {
    vf u = vf_load_some(MOE_F32, up, i, lanes);
    if (params.kind == MOE_ACT_RELU2) {
        u = vf_max(vf_set(0), u);
        vf_store_some(MOE_F32, up, i, lanes, u * u);
        return;
    }
    vf limit = vf_set(params.limit), g = vf_load_some(MOE_F32, gate, i, lanes);
    u = vf_min(limit, vf_max(-limit, u)) + params.up_offset;
    g = activate_gate(params, params.limit_after ? g : vf_min(limit, g));
    vf_store_some(MOE_F32, up, i, lanes, (params.limit_after ? vf_min(limit, g) : g) * u);
}

static void activate(const moe_activation_params *params, const float *gate, float *up, int64_t n) {
    moe_activation_params copy = *params;
    int64_t i = 0;
    for (; i + LANES <= n; i += LANES)
        activate_vector(copy, gate, up, i, LANES);
    if (i < n)
        activate_vector(copy, gate, up, i, n - i);
}

static void stream(void *const *to, int64_t count, const void *from, int64_t bytes) {
    const char *source = from;
    for (int64_t j = 0; j < count; j++) {
        /* Only whole cache lines are streamed: part of one would cost a read as well. */
        char *target = to[j];
        int64_t i = moe_min((int64_t)(-(uintptr_t)target % MOE_CACHE_LINE), bytes);
        memmove(target, source, (size_t)i);
        for (; i + MOE_CACHE_LINE <= bytes; i += MOE_CACHE_LINE) {
            UNROLL
            for (int64_t v = 0; v < MOE_CACHE_LINE; v += VECTOR_BYTES)
                vi_stream(target + i + v, vi_load(source + i + v));
        }
        memmove(target + i, source + i, (size_t)(bytes - i));
    }
    stream_fence();
}

void INSTALL(moe_kernels *kernels) {
    kernels->load[MOE_F32] = load_f32;
    kernels->load[MOE_F16] = load_f16;
    kernels->load[MOE_BF16] = load_bf16;
    kernels->store[MOE_F32] = store_f32;
    kernels->store[MOE_F16] = store_f16;
    kernels->store[MOE_BF16] = store_bf16;
    kernels->add[MOE_F32] = add_f32;
    kernels->add[MOE_F16] = add_f16;
    kernels->add[MOE_BF16] = add_bf16;
    kernels->activate = activate;
    kernels->stream = stream;
}
