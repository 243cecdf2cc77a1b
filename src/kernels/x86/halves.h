/* The first two bytes of each of eight rows, without a shuffle. */
#ifndef MOE_KERNELS_X86_HALVES_H
#define MOE_KERNELS_X86_HALVES_H

#include "kernels/x86/intrinsics.h"

#include "runtime/util.h"

/* Row i is loaded from 2 i bytes earlier, which puts its first two in place for a blend. The rows
 * are at least 2 bytes apart, so nothing before the first row is read. */
MOE_INLINE __m128i gather_eight_halves(const uint8_t *const starts[8]) {
    __m128i rows[8];
    UNROLL
    for (int64_t i = 0; i < 8; i++)
        rows[i] = _mm_loadu_si128((const void *)(starts[i] - 2 * i));
    __m128i low = _mm_blend_epi16(rows[0], rows[1], 0x02);
    __m128i high = _mm_blend_epi16(rows[4], rows[5], 0x20);
    low = _mm_blend_epi16(_mm_blend_epi16(low, rows[2], 0x04), rows[3], 0x08);
    high = _mm_blend_epi16(_mm_blend_epi16(high, rows[6], 0x40), rows[7], 0x80);
    return _mm_blend_epi32(low, high, 0xc);
}

#endif
