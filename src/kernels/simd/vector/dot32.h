/* The part of a dot.h that is the same wherever the dot product sums in 32 bits. Nothing can
 * overflow, so a run is a group, and activations keep 127 steps. */
#ifndef MOE_KERNELS_SIMD_VECTOR_DOT32_H
#define MOE_KERNELS_SIMD_VECTOR_DOT32_H

#include "kernels/simd/vector/types.h"

#define SHORTEST_RUN 16
#define UPRIGHT_ROWS 1
#define DOT_JOINS_PAIRS 0

typedef vi dot_sum;

MOE_INLINE int dot_run(int8_format f) {
    return f.group;
}

MOE_INLINE int32_t dot_safe_steps(int8_format f, const int8_t q[32]) {
    (void)f, (void)q;
    return 127;
}

MOE_INLINE vi dot_end(dot_sum partial) {
    return partial;
}

MOE_INLINE vi dot_multiplier(vi multipliers) {
    return multipliers;
}

MOE_INLINE vi dot_end_times(dot_sum partial, vi multiplier) {
    return partial * multiplier;
}

#endif
