/* What the two layers of AVX-512 scatter kernels share. */
#ifndef MOE_KERNELS_AVX512_EXPAND_H
#define MOE_KERNELS_AVX512_EXPAND_H

#include "kernels/avx512/isa.h"
#include "kernels/scatter_loops.h"
#include "kernels/simd/vector/vector.h"

/* A load that the compiler cannot fold into vpexpand, whose memory form is slow on some CPUs. */
MOE_INLINE __m512i in_register(const void *from) {
    vi words = vi_load(from);
    HOLD_IN_REGISTER(words);
    return (__m512i)words;
}

#endif
