/* AVX2's vectors, with the integer dot product of simd/tile/int8.h on vpdpbusd. That sums in 32
 * bits, so a run is a group, and activations always keep 127 steps. */
#ifndef MOE_KERNELS_AVXVNNI_ISA_H
#define MOE_KERNELS_AVXVNNI_ISA_H

#include "kernels/avx2/vectors.h"

#include "kernels/simd/vector/dot32.h"

#define DOT_SWAP_LIMIT 0

MOE_INLINE int32_t dot_start_word(int8_format f, int32_t low_sum, int32_t high_sum) {
    return -f.zero * (low_sum + high_sum);
}

MOE_INLINE vi dot_start(int8_format f, vi words) {
    return (vi)((vu)words << f.zero_shift);
}

MOE_INLINE vi dot_weights(int8_format f, vi quads) {
    (void)f;
    return quads;
}

/* Without the prefix, assemblers take the AVX-512 form. */
#ifndef MOE_VPDPBUSD
#define MOE_VPDPBUSD "%{vex%} vpdpbusd"
#endif

MOE_INLINE dot_sum dot_step(dot_sum partial, vi weights, vi activations) {
#if defined(MOE_EMULATED) || defined(__clang__)
    return (vi)_mm256_dpbusd_avx_epi32((__m256i)partial, (__m256i)weights, (__m256i)activations);
#else
    /* Around the intrinsic, gcc copies the accumulator to another register and back. */
    __asm__(MOE_VPDPBUSD " %2, %1, %0" : "+x"(partial) : "x"(weights), "xm"(activations));
    return partial;
#endif
}

#define HAS_INT16_DOT 1
MOE_INLINE vi vi_dot_int16(vi sum, vi a, vi b) {
#ifdef __AVXVNNI__
    __asm__("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
#else /* under emulation */
    return (vi)((vu)sum + (vu)_mm256_madd_epi16((__m256i)a, (__m256i)b));
#endif
}

#endif
