/* Two vectors of elements at a time. BF16 comes as the even elements and the odd ones, which takes
 * no shuffle, so this suits work that treats all elements alike. */
#ifndef MOE_KERNELS_SIMD_VECTOR_TWO_VECTORS_H
#define MOE_KERNELS_SIMD_VECTOR_TWO_VECTORS_H

#include "kernels/simd/vector/vector.h"

typedef struct two_vectors {
    vf first, second;
} two_vectors;

/* 2 * LANES elements from i on. */
MOE_INLINE two_vectors load_two(moe_dtype dtype, const void *from, int64_t i) {
    if (dtype != MOE_BF16)
        return (two_vectors){vf_load_as(dtype, from, i), vf_load_as(dtype, from, i + LANES)};
    vu both = (vu)vi_load((const uint16_t *)from + i);
    return (two_vectors){(vf)(both << 16), (vf)(both & 0xffff0000)};
}

/* Back to BF16. Any NaN must have a low half of zero, which cannot carry. That holds for those
 * that come from BF16, from NAN or from an invalid operation. */
MOE_INLINE vi narrow_two(two_vectors v) {
    vu even = (vu)v.first, odd = (vu)v.second;
    even += 0x7fff + (even >> 16 & 1);
    odd += 0x7fff + (odd >> 16 & 1);
    return (vi)vu_join(even >> 16, odd);
}

#endif
