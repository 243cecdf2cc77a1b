/* VBMI2 expands elements of 1 and 2 bytes. */
#include "kernels/avx512/expand.h"

static inline void step_1(void *out, const void *x, const void *values, uint64_t bits) {
    _mm512_storeu_si512(out,
                        _mm512_mask_expand_epi8(_mm512_loadu_si512(x), bits, in_register(values)));
}

static inline void step_2(void *out, const void *x, const void *values, uint64_t bits) {
    _mm512_storeu_si512(
        out, _mm512_mask_expand_epi16(_mm512_loadu_si512(x), (__mmask32)bits, in_register(values)));
}

static void expand_1(void *out, const void *x, const void *values, const uint64_t *bits,
                     int64_t n) {
    expand_with(step_1, 64, 1, out, x, values, bits, n);
}

static void expand_2(void *out, const void *x, const void *values, const uint64_t *bits,
                     int64_t n) {
    expand_with(step_2, 32, 2, out, x, values, bits, n);
}

void INSTALL(moe_kernels *kernels) {
    kernels->scatter.expand[1] = expand_1;
    kernels->scatter.expand[2] = expand_2;
}
