#include "kernels/simd/vector/vector.h"

/* Vectors whose exponentials are summed in f32, before that goes into a double. */
#define SUM_VECTORS 32

MOE_INLINE vi keys_of(vf values) {
    vi magnitude = vi_magnitude(values), negative = (vi)values >> 31;
    return vi_select(magnitude > (int32_t)MOE_F32_INFINITY, vi_set(MOE_KEY_NAN),
                     (magnitude ^ negative) - negative);
}

/* Padding and masked logits are common, and reaching their 0 by underflow is slow on some CPUs. */
MOE_INLINE vf exp_or_zero(vf x) {
    vi live = x > -104;
    return (vf)((vi)vf_exp((vf)((vi)x & live)) & live);
}

static float clean(float *logits, int64_t n) {
    vf lowest = vf_set(-INFINITY), largest = lowest;
    for (int64_t i = 0; i < n; i += LANES) {
        vf v = vf_load(logits + i);
        v = vf_select(v > lowest, v, lowest);
        vf_store(logits + i, v);
        largest = vf_max(largest, v);
    }
    return moe_key_value(vi_largest(keys_of(largest)));
}

static void softmax(float *logits, float largest, int64_t n) {
    double sum = 0;
    for (int64_t first = 0; first < n; first += SUM_VECTORS * LANES) {
        vf sums = {0};
        for (int64_t i = first; i < moe_min(first + SUM_VECTORS * LANES, n); i += LANES) {
            vf e = exp_or_zero(vf_load(logits + i) - largest);
            vf_store(logits + i, e);
            sums += e;
        }
        sum += vf_sum(sums);
    }
    for (int64_t i = 0; i < n; i += LANES)
        vf_store(logits + i, vf_load(logits + i) / (float)sum);
}

static void sigmoid(float *logits, int64_t n) {
    for (int64_t i = 0; i < n; i += LANES) {
        vf v = vf_load(logits + i), small = exp_or_zero(-(vf)vi_magnitude(v));
        vf_store(logits + i, vf_select(v < 0, small, vf_set(1)) / (small + 1));
    }
}

static void make_keys(int32_t *keys, const float *values, const float *bias, int64_t n) {
    for (int64_t i = 0; i < n; i += LANES)
        vf_store(keys + i, (vf)keys_of(vf_load(values + i) + vf_load(bias + i)));
}

/* No branch depends on the keys. */
static int64_t first_largest(int32_t *keys, int64_t n, int32_t *taken) {
    vi largest = vi_load(keys), starts = {0}, start = {0};
    for (int64_t i = LANES; i < n; i += LANES) {
        vi v = vi_load(keys + i);
        start += (int32_t)LANES;
        starts = vi_max(starts, (v > largest) & start);
        largest = vi_max(largest, v);
    }
    int32_t key = vi_largest(largest);
    int32_t first =
        -vi_largest(vi_select(largest == key, -(starts + vi_lane_numbers()), vi_set(INT32_MIN)));
    if (taken) {
        /* As a whole vector, or the next search would wait for the store. */
        int32_t lane = first & (int32_t)(LANES - 1), *vector = keys + (first - lane);
        vf_store(vector,
                 (vf)vi_select(vi_lane_numbers() == lane, vi_set(MOE_KEY_ABSENT), vi_load(vector)));
        *taken = key;
    }
    return first;
}

void INSTALL(moe_kernels *kernels) {
    kernels->route = (moe_route_kernels){clean, softmax, sigmoid, make_keys, first_largest};
}
