/* Comes before each file of the avxvnni backend, and makes its one instruction out of AVX2's. */
#ifndef MOE_TESTS_EMULATION_AVXVNNI_H
#define MOE_TESTS_EMULATION_AVXVNNI_H

/* To count instructions, this names one of AVX2's instead. The results are then wrong. */
#ifndef MOE_VPDPBUSD

#define MOE_EMULATED 1

#include "kernels/x86/intrinsics.h"

/* Each lane of `sums` gains four products of unsigned bytes of a and signed bytes of b. Widened to
 * 16 bits, the even bytes give two of those, and the odd ones two. */
static inline __m256i emulated_dpbusd(__m256i sums, __m256i a, __m256i b) {
    __m256i even = _mm256_madd_epi16(_mm256_and_si256(a, _mm256_set1_epi16(0xff)),
                                     _mm256_srai_epi16(_mm256_slli_epi16(b, 8), 8));
    __m256i odd = _mm256_madd_epi16(_mm256_srli_epi16(a, 8), _mm256_srai_epi16(b, 8));
    return _mm256_add_epi32(sums, _mm256_add_epi32(even, odd));
}

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#define _mm256_dpbusd_avx_epi32 emulated_dpbusd

#endif
#endif
