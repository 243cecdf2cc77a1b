#include "kernels/portable/portable.h"

static float clean(float *logits, int64_t n) {
    float largest = -INFINITY;
    for (int64_t i = 0; i < n; i++) {
        logits[i] = isnan(logits[i]) ? -INFINITY : logits[i];
        largest = logits[i] > largest ? logits[i] : largest;
    }
    return largest;
}

static void softmax(float *logits, float largest, int64_t n) {
    double sum = 0;
    for (int64_t i = 0; i < n; i++) {
        logits[i] = expf(logits[i] - largest);
        sum += logits[i];
    }
    for (int64_t i = 0; i < n; i++)
        logits[i] /= (float)sum;
}

static void sigmoid(float *logits, int64_t n) {
    for (int64_t i = 0; i < n; i++) {
        float small = expf(-fabsf(logits[i]));
        logits[i] = (logits[i] < 0 ? small : 1) / (1 + small);
    }
}

static void make_keys(int32_t *keys, const float *values, const float *bias, int64_t n) {
    for (int64_t i = 0; i < n; i++)
        keys[i] = moe_key_of(values[i] + bias[i]);
}

static int64_t first_largest(int32_t *keys, int64_t n, int32_t *taken) {
    int32_t largest = MOE_KEY_ABSENT;
    for (int64_t i = 0; i < n; i++)
        largest = keys[i] > largest ? keys[i] : largest;
    int64_t first = 0;
    while (keys[first] != largest)
        first++;
    if (taken) {
        *taken = largest;
        keys[first] = MOE_KEY_ABSENT;
    }
    return first;
}

void moe_portable_install_route(moe_kernels *kernels) {
    kernels->route = (moe_route_kernels){clean, softmax, sigmoid, make_keys, first_largest};
}
