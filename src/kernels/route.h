/* The router's kernels. Their arrays are padded to a multiple of MOE_ROUTE_PADDING, logits with
 * minus infinity and keys with MOE_KEY_ABSENT. */
#ifndef MOE_KERNELS_ROUTE_H
#define MOE_KERNELS_ROUTE_H

#include "core/dtype.h"

#define MOE_ROUTE_PADDING 16

/* A key is an integer that orders as its float does, with both zeros equal. Below all those: */
#define MOE_KEY_NAN (INT32_MIN + 1)
#define MOE_KEY_ABSENT INT32_MIN

static inline int32_t moe_key_of(float value) {
    int32_t magnitude = (int32_t)(moe_float_bits(value) & MOE_F32_MAGNITUDE);
    return isnan(value) ? MOE_KEY_NAN : value < 0 ? -magnitude : magnitude;
}

static inline float moe_key_value(int32_t key) {
    if (key <= MOE_KEY_NAN)
        return NAN;
    return key < 0 ? -moe_bits_float((uint32_t)-key) : moe_bits_float((uint32_t)key);
}

typedef struct moe_route_kernels {
    /* Turns NaN into minus infinity, and returns the largest logit. */
    float (*clean)(float *logits, int64_t n);
    /* In place. `largest` is finite. */
    void (*softmax)(float *logits, float largest, int64_t n);
    void (*sigmoid)(float *logits, int64_t n);
    /* The keys of values + bias. */
    void (*keys)(int32_t *keys, const float *values, const float *bias, int64_t n);
    /* The first position of the largest key. With `taken`, moves that key there. */
    int64_t (*first_largest)(int32_t *keys, int64_t n, int32_t *taken);
} moe_route_kernels;

#endif
