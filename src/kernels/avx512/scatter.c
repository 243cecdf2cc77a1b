/* Elements of 1 and 2 bytes keep the AVX2 kernels, unless scatter_vbmi.c can run. */
#include "kernels/avx512/expand.h"

static inline void step_4(void *out, const void *x, const void *values, uint64_t bits) {
    _mm512_storeu_si512(
        out, _mm512_mask_expand_epi32(_mm512_loadu_si512(x), (__mmask16)bits, in_register(values)));
}

static inline void step_8(void *out, const void *x, const void *values, uint64_t bits) {
    _mm512_storeu_si512(
        out, _mm512_mask_expand_epi64(_mm512_loadu_si512(x), (__mmask8)bits, in_register(values)));
}

static inline uint64_t pack_word(const uint8_t *mask) {
    __m512i bytes = _mm512_loadu_si512(mask);
    return _mm512_test_epi8_mask(bytes, bytes);
}

static int64_t pack(uint64_t *bits, const uint8_t *mask, int64_t n) {
    return pack_with(pack_word, bits, mask, n);
}

static void expand_4(void *out, const void *x, const void *values, const uint64_t *bits,
                     int64_t n) {
    expand_with(step_4, 16, 4, out, x, values, bits, n);
}

static void expand_8(void *out, const void *x, const void *values, const uint64_t *bits,
                     int64_t n) {
    expand_with(step_8, 8, 8, out, x, values, bits, n);
}

void INSTALL(moe_kernels *kernels) {
    kernels->scatter.pack = pack;
    kernels->scatter.expand[4] = expand_4;
    kernels->scatter.expand[8] = expand_8;
}
