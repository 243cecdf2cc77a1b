/* Element-wise kernels. */
#include "kernels/portable/portable.h"

MOE_INLINE void load(moe_dtype dtype, float *to, const void *from, int64_t n) {
    for (int64_t i = 0; i < n; i++)
        to[i] = moe_load_float(dtype, from, i);
}

MOE_INLINE void store(moe_dtype dtype, void *to, const float *from, int64_t n) {
    for (int64_t i = 0; i < n; i++)
        moe_store_float(dtype, to, i, from[i]);
}

MOE_INLINE void add(moe_dtype dtype, float *sum, const void *row, float weight, int64_t n) {
    for (int64_t i = 0; i < n; i++)
        sum[i] += weight * moe_load_float(dtype, row, i);
}

static void load_f32(float *to, const void *from, int64_t n) {
    load(MOE_F32, to, from, n);
}

static void store_f32(void *to, const float *from, int64_t n) {
    store(MOE_F32, to, from, n);
}

static void load_f16(float *to, const void *from, int64_t n) {
    load(MOE_F16, to, from, n);
}

static void store_f16(void *to, const float *from, int64_t n) {
    store(MOE_F16, to, from, n);
}

static void load_bf16(float *to, const void *from, int64_t n) {
    load(MOE_BF16, to, from, n);
}

static void store_bf16(void *to, const float *from, int64_t n) {
    store(MOE_BF16, to, from, n);
}

static void load_e4m3(float *to, const void *from, int64_t n) {
    load(MOE_F8_E4M3, to, from, n);
}

static void store_e4m3(void *to, const float *from, int64_t n) {
    store(MOE_F8_E4M3, to, from, n);
}

static void load_e5m2(float *to, const void *from, int64_t n) {
    load(MOE_F8_E5M2, to, from, n);
}

static void store_e5m2(void *to, const float *from, int64_t n) {
    store(MOE_F8_E5M2, to, from, n);
}

static void add_f32(float *sum, const void *row, float weight, int64_t n) {
    add(MOE_F32, sum, row, weight, n);
}

static void add_f16(float *sum, const void *row, float weight, int64_t n) {
    add(MOE_F16, sum, row, weight, n);
}

static void add_bf16(float *sum, const void *row, float weight, int64_t n) {
    add(MOE_BF16, sum, row, weight, n);
}

static float activate_gate(const moe_activation_params *params, float g) {
    if (params->kind == MOE_ACT_REGLU)
        return g < 0 ? 0 : g;
    float slope =
        params->kind == MOE_ACT_GEGLU ? MOE_GELU_LINEAR + MOE_GELU_CUBIC * g * g : params->alpha;
    return g / (1 + expf(-slope * g));
}

/* The comparisons are false for NaN, which therefore passes through. */
static void activate(const moe_activation_params *params, const float *gate, float *up, int64_t n) {
    float limit = params->limit;
    for (int64_t i = 0; i < n; i++) {
        if (params->kind == MOE_ACT_RELU2) {
            up[i] = up[i] < 0 ? 0 : up[i] * up[i];
            continue;
        }
        float g = activate_gate(params, gate[i] > limit && !params->limit_after ? limit : gate[i]);
        float u = fabsf(up[i]) > limit ? copysignf(limit, up[i]) : up[i];
        up[i] = (g > limit && params->limit_after ? limit : g) * (u + params->up_offset);
    }
}

static void stream(void *const *to, int64_t count, const void *from, int64_t bytes) {
    for (int64_t j = 0; j < count; j++)
        memmove(to[j], from, (size_t)bytes);
}

void moe_portable_install_rows(moe_kernels *kernels) {
    kernels->load[MOE_F32] = load_f32;
    kernels->load[MOE_F16] = load_f16;
    kernels->load[MOE_BF16] = load_bf16;
    kernels->load[MOE_F8_E4M3] = load_e4m3;
    kernels->load[MOE_F8_E5M2] = load_e5m2;
    kernels->store[MOE_F32] = store_f32;
    kernels->store[MOE_F16] = store_f16;
    kernels->store[MOE_BF16] = store_bf16;
    kernels->store[MOE_F8_E4M3] = store_e4m3;
    kernels->store[MOE_F8_E5M2] = store_e5m2;
    kernels->add[MOE_F32] = add_f32;
    kernels->add[MOE_F16] = add_f16;
    kernels->add[MOE_BF16] = add_bf16;
    kernels->activate = activate;
    kernels->stream = stream;
}
