/* The intrinsics that SIMDe 0.7 lacks, or gives other results for, lane by lane. */
#ifndef MOE_TESTS_EMULATION_MISSING_H
#define MOE_TESTS_EMULATION_MISSING_H

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef union zmm {
    __m512i i;
    __m512 f;
    __m512bh bh;
    __m256i i256[2];
    __m256 f256[2];
    __m128i i128[4];
    float f32[16];
    int32_t i32[16];
    uint32_t u32[16];
    uint16_t u16[32];
    uint8_t u8[64];
} zmm;

/* Sets result.lanes[i] to a formula of i, for i below `count`, and gives result.whole. */
#define EACH_LANE(whole, lanes, count, ...)                                                        \
    zmm result = {0};                                                                              \
    for (int i = 0; i < (count); i++)                                                              \
        result.lanes[i] = (__VA_ARGS__);                                                           \
    return result.whole

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#undef _mm512_cvtepu8_epi32
#define _mm512_cvtepu8_epi32 emulated_cvtepu8_epi32
static inline __m512i emulated_cvtepu8_epi32(__m128i a) {
    zmm x = {.i128 = {a}};
    EACH_LANE(i, u32, 16, x.u8[i]);
}

#undef _mm512_cvtepi8_epi32
#define _mm512_cvtepi8_epi32 emulated_cvtepi8_epi32
static inline __m512i emulated_cvtepi8_epi32(__m128i a) {
    zmm x = {.i128 = {a}};
    EACH_LANE(i, i32, 16, (int8_t)x.u8[i]);
}

#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16

#undef _mm512_cvtepu16_epi32
#define _mm512_cvtepu16_epi32 emulated_cvtepu16_epi32
static inline __m512i emulated_cvtepu16_epi32(__m256i a) {
    zmm x = {.i256 = {a}};
    EACH_LANE(i, u32, 16, x.u16[i]);
}

#undef _mm512_cvtepi32_epi8
#define _mm512_cvtepi32_epi8 emulated_cvtepi32_epi8
static inline __m128i emulated_cvtepi32_epi8(__m512i a) {
    zmm x = {a};
    EACH_LANE(i128[0], u8, 16, (uint8_t)x.u32[i]);
}

#undef _mm512_cvtepi32_epi16
#define _mm512_cvtepi32_epi16 emulated_cvtepi32_epi16
static inline __m256i emulated_cvtepi32_epi16(__m512i a) {
    zmm x = {a};
    EACH_LANE(i256[0], u16, 16, (uint16_t)x.u32[i]);
}

#undef _mm512_cvtps_epi32
#define _mm512_cvtps_epi32 emulated_cvtps_epi32
static inline __m512i emulated_cvtps_epi32(__m512 a) {
    zmm x = {.f = a};
    EACH_LANE(i, i256, 2, _mm256_cvtps_epi32(x.f256[i]));
}

#undef _mm512_cvttps_epi32
#define _mm512_cvttps_epi32 emulated_cvttps_epi32
static inline __m512i emulated_cvttps_epi32(__m512 a) {
    zmm x = {.f = a};
    EACH_LANE(i, i256, 2, _mm256_cvttps_epi32(x.f256[i]));
}

#undef _mm512_cvt_roundps_epi32
#define _mm512_cvt_roundps_epi32 emulated_cvt_roundps_epi32
static inline __m512i emulated_cvt_roundps_epi32(__m512 a, int rounding) {
    if (rounding != (_MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC))
        abort();
    zmm x = {.f = a};
    EACH_LANE(i, i256, 2, _mm256_cvttps_epi32(_mm256_floor_ps(x.f256[i])));
}

#undef _mm512_cvtph_ps
#define _mm512_cvtph_ps emulated_cvtph_ps
static inline __m512 emulated_cvtph_ps(__m256i a) {
    zmm x = {.i256 = {a}};
    EACH_LANE(f, f256, 2, _mm256_cvtph_ps(x.i128[i]));
}

#undef _mm512_cvtps_ph
#define _mm512_cvtps_ph emulated_cvtps_ph
static inline __m256i emulated_cvtps_ph(__m512 a, int rounding) {
    if (rounding != _MM_FROUND_TO_NEAREST_INT)
        abort();
    zmm x = {.f = a};
    EACH_LANE(i256[0], i128, 2, _mm256_cvtps_ph(x.f256[i], _MM_FROUND_TO_NEAREST_INT));
}

#undef _mm512_mulhi_epu16
#define _mm512_mulhi_epu16 emulated_mulhi_epu16
static inline __m512i emulated_mulhi_epu16(__m512i a, __m512i b) {
    zmm x = {a}, y = {b};
    EACH_LANE(i, i256, 2, _mm256_mulhi_epu16(x.i256[i], y.i256[i]));
}

#undef _mm512_permute_ps
#define _mm512_permute_ps emulated_permute_ps
static inline __m512 emulated_permute_ps(__m512 a, int order) {
    zmm x = {.f = a};
    EACH_LANE(f, u32, 16, x.u32[i / 4 * 4 + (order >> i % 4 * 2 & 3)]);
}

#undef _mm512_extractf32x8_ps
#define _mm512_extractf32x8_ps(a, half) ((zmm){.f = (a)}.f256[half])

#undef _mm512_reduce_add_ps
#define _mm512_reduce_add_ps emulated_reduce_add_ps
static inline float emulated_reduce_add_ps(__m512 a) {
    for (int half = 8; half > 0; half /= 2)
        for (int i = 0; i < half; i++)
            a[i] += a[i + half];
    return a[0];
}

#undef _mm512_reduce_max_epi32
#define _mm512_reduce_max_epi32 emulated_reduce_max_epi32
static inline int32_t emulated_reduce_max_epi32(__m512i a) {
    zmm x = {a};
    int32_t largest = INT32_MIN;
    for (int i = 0; i < 16; i++)
        largest = x.i32[i] > largest ? x.i32[i] : largest;
    return largest;
}

/* The instruction faults on an address that is not aligned. */
#undef _mm512_stream_si512
#define _mm512_stream_si512 emulated_stream_si512
static inline void emulated_stream_si512(void *to, __m512i a) {
    if ((uintptr_t)to % sizeof a != 0)
        abort();
    memcpy(to, &a, sizeof a);
}

#undef _mm512_mask_expand_epi8
#undef _mm512_mask_expand_epi16
#undef _mm512_mask_expand_epi32
#undef _mm512_mask_expand_epi64
#define _mm512_mask_expand_epi8(...) emulated_mask_expand(1, __VA_ARGS__)
#define _mm512_mask_expand_epi16(...) emulated_mask_expand(2, __VA_ARGS__)
#define _mm512_mask_expand_epi32(...) emulated_mask_expand(4, __VA_ARGS__)
#define _mm512_mask_expand_epi64(...) emulated_mask_expand(8, __VA_ARGS__)
static inline __m512i emulated_mask_expand(size_t size, __m512i kept, uint64_t mask, __m512i a) {
    zmm result = {kept}, x = {a};
    for (size_t i = 0, next = 0; i < sizeof a / size; i++)
        if (mask >> i & 1)
            memcpy(result.u8 + i * size, x.u8 + next++ * size, size);
    return result.i;
}

static inline __m256 flush_subnormals(__m256 a) {
    __m256 sign = _mm256_set1_ps(-0.0F);
    __m256 tiny = _mm256_cmp_ps(_mm256_andnot_ps(sign, a), _mm256_set1_ps(0x1p-126F), _CMP_LT_OQ);
    return _mm256_blendv_ps(a, _mm256_and_ps(a, sign), tiny);
}

/* Adds the products of the bf16 that a shift to the left brings to the top of each lane. */
static inline __m256 add_bf16_products(__m256 sum, __m256i a, __m256i b, int shift) {
    __m256i top = _mm256_set1_epi32(-0x10000);
    __m256 x = flush_subnormals((__m256)(_mm256_slli_epi32(a, shift) & top));
    __m256 y = flush_subnormals((__m256)(_mm256_slli_epi32(b, shift) & top));
    return flush_subnormals(_mm256_fmadd_ps(x, y, flush_subnormals(sum)));
}

/* The instruction adds the odd product first, and takes subnormals as zero. */
#undef _mm512_dpbf16_ps
#define _mm512_dpbf16_ps emulated_dpbf16_ps
static inline __m512 emulated_dpbf16_ps(__m512 sum, __m512bh a, __m512bh b) {
    zmm s = {.f = sum}, x = {.bh = a}, y = {.bh = b};
    EACH_LANE(f, f256, 2,
              add_bf16_products(add_bf16_products(s.f256[i], x.i256[i], y.i256[i], 0), x.i256[i],
                                y.i256[i], 16));
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

#endif
