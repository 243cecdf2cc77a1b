/* The steps of kv_rmsnorm_rope_cache. */
#ifndef MOE_KERNELS_KV_H
#define MOE_KERNELS_KV_H

#include <moeops/kv_cache.h>

#include "core/dtype.h"

/* A contiguous array of F32, F16 or BF16. */
typedef struct moe_floats {
    const void *data;
    moe_dtype dtype;
} moe_floats;

/* A value for each element, or a single one for them all. */
typedef struct moe_factors {
    const float *values;
    bool single;
} moe_factors;

typedef struct moe_kv_kernels {
    float (*sum_squares)(moe_floats x, int64_t n);

    /* y = x * factor * gamma, rounded once to `dtype`: F32, or the dtype of both x and gamma. */
    void (*normalize)(moe_dtype dtype, void *y, moe_floats x, float factor, moe_floats gamma,
                      int64_t n);

    /* y = rope(x), for an even n. y is apart from x, and of its dtype. cos and sin are both of that
     * dtype, or both F32. */
    void (*rope)(moe_rope_style style, void *y, moe_floats x, moe_floats cos, moe_floats sin,
                 int64_t n);

    /* to = y * scale + offset as I8 or fp8, to nearest even and saturated. NaN is 0 in I8. */
    void (*quantize)(moe_dtype dtype, void *to, const float *y, moe_factors scale,
                     moe_factors offset, int64_t n);
} moe_kv_kernels;

/* Adding it changes no value, not even the sign of a zero. */
static inline moe_factors moe_no_offset(void) {
    /* As long as a vector, or gcc warns of a load that `single` rules out. */
    static const float zero[16] = {-0.0F};
    return (moe_factors){zero, true};
}

#endif
