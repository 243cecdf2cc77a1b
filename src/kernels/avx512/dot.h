/* The integer dot product of simd/tile/int8.h, on vpdpbusd. It sums in 32 bits, so a run is a
 * group. */
#ifndef MOE_KERNELS_AVX512_DOT_H
#define MOE_KERNELS_AVX512_DOT_H

#include "kernels/simd/vector/dot32.h"

#define DOT_SWAP_LIMIT 0

MOE_INLINE int32_t dot_start_word(int8_format f, int32_t low_sum, int32_t high_sum) {
    return -f.zero * (low_sum + high_sum);
}

MOE_INLINE vi dot_start(int8_format f, vi words) {
    return (vi)((vu)words << (vu)vi_set(f.zero_shift));
}

MOE_INLINE vi dot_weights(int8_format f, vi quads) {
    (void)f;
    return quads;
}

MOE_INLINE dot_sum dot_step(dot_sum partial, vi weights, vi activations) {
#ifndef __AVX512VNNI__ /* under emulation; for avx512f, using this fails to compile */
    return (vi)_mm512_dpbusd_epi32((__m512i)partial, (__m512i)weights, (__m512i)activations);
#else
    /* Around the intrinsic, gcc copies the accumulator to another register and back. */
    __asm__("vpdpbusd %2, %1, %0" : "+v"(partial) : "v"(weights), "v"(activations));
    return partial;
#endif
}

#define HAS_INT16_DOT 1
MOE_INLINE vi vi_dot_int16(vi sum, vi a, vi b) {
#ifndef __AVX512VNNI__ /* also under emulation */
    return (vi)((vu)sum + (vu)_mm512_madd_epi16((__m512i)a, (__m512i)b));
#else
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#endif
}

#endif
