/* The vu_gather of simd/vector/vector.h, for vectors of either width. */
#ifndef MOE_KERNELS_X86_GATHER_H
#define MOE_KERNELS_X86_GATHER_H

#include "kernels/x86/intrinsics.h"

#include "kernels/simd/vector/types.h"

/* The first lane starts a vector. */
MOE_INLINE __m128i with_lane(__m128i v, int lane, int32_t value) {
    if (lane == 0)
        return _mm_cvtsi32_si128(value);
    return lane == 1   ? _mm_insert_epi32(v, value, 1)
           : lane == 2 ? _mm_insert_epi32(v, value, 2)
                       : _mm_insert_epi32(v, value, 3);
}

MOE_INLINE vu join_fours(const __m128i fours[LANES / 4]) {
    __m256i low = _mm256_setr_m128i(fours[0], fours[1]);
#if VECTOR_BYTES == 32
    return (vu)low;
#else
    __m256i high = _mm256_setr_m128i(fours[2], fours[3]);
    return (vu)_mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
#endif
}

/* Lane by lane, since vpgatherdd is slower than that on AMD, and on Intel with some microcode.
 * Loads are the bound, so each word is loaded once. */
MOE_INLINE void vu_gather(const uint32_t *table, const uint8_t *words, int fields, vu *entries) {
    /* Or the compiler would take the words out of a register that it has just stored. */
    __asm__("" : "+r"(words) : "m"(*(const uint8_t(*)[VECTOR_BYTES])words));
    __m128i fours[4][LANES / 4] = {{{0}}};
    UNROLL
    for (int lane = 0; lane < LANES; lane++) {
        uint32_t loaded;
        memcpy(&loaded, words + sizeof loaded * (size_t)lane, sizeof loaded);
        size_t word = loaded;
        __asm__("" : "+r"(word)); /* or gcc would load each field */
        UNROLL
        for (int field = 0; field < fields; field++) {
            word >>= field == 2 ? 16 : 0;
            if (fields == 4 && field % 2 == 0) /* a register whose second byte has a name */
                __asm__ volatile("" : "+Q"(word));
            __m128i *four = &fours[field][lane / 4];
            size_t index =
                field == fields - 1 ? word >> 32 / fields : FIELD_OF(word, fields, field % 2);
            *four = with_lane(*four, lane % 4, (int32_t)table[index]);
            COMPUTE_HERE(*four);
        }
    }
    UNROLL
    for (int field = 0; field < fields; field++)
        entries[field] = join_fours(fours[field]);
}

#endif
