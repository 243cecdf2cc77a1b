/* The integer dot product of simd/tile/int8.h, on sdot. That takes signed bytes on both sides and
 * sums in 32 bits, so the weights give up their zero, and a run is a group. */
#ifndef MOE_KERNELS_NEON_DOT_H
#define MOE_KERNELS_NEON_DOT_H

#include "kernels/simd/vector/dot32.h"

#define DOT_SWAP_LIMIT 0

MOE_INLINE int32_t dot_start_word(int8_format f, int32_t low_sum, int32_t high_sum) {
    (void)f, (void)low_sum, (void)high_sum;
    return 0;
}

MOE_INLINE vi dot_start(int8_format f, vi words) {
    (void)f, (void)words;
    return (vi){0};
}

MOE_INLINE vi dot_weights(int8_format f, vi quads) {
    return (vi)((vu8)quads - (uint8_t)(f.zero << f.zero_shift));
}

MOE_INLINE dot_sum dot_step(dot_sum partial, vi weights, vi activations) {
    return vdotq_s32(partial, (int8x16_t)weights, (int8x16_t)activations);
}

#endif
