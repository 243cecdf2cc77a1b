/* AVX-512 F, BW, VL and DQ, with VNNI in dot.h, under the names that simd/vector/vector.h lists. */
#ifndef MOE_KERNELS_AVX512_ISA_H
#define MOE_KERNELS_AVX512_ISA_H

#include <immintrin.h>

#define VECTOR_BYTES 64
#define VECTOR_REGISTER "v"
#include "kernels/simd/vector/types.h"
#include "kernels/x86/gather.h"
#include "kernels/x86/halves.h"

/* For thirty-two registers. */
#define PANEL_VECTORS 4
#define FLOAT_VECTORS 4
#define FUSED_ROWS 4
#define DENSE_ROWS 6
#define DENSE_COLUMNS 4
#define EXACT_ROWS 4
#define FEW_QUERY_ROWS 10
#define QUERY_VECTORS 4

MOE_INLINE vf vf_set(float value) {
    return _mm512_set1_ps(value);
}

MOE_INLINE vi vi_set(int32_t value) {
    return (vi)_mm512_set1_epi32(value);
}

MOE_INLINE vf vf_set_f16(uint16_t bits) {
    return _mm512_cvtph_ps(_mm256_set1_epi16((short)bits));
}

MOE_INLINE vf vf_fma(vf a, vf b, vf c) {
    return _mm512_fmadd_ps(a, b, c);
}

/* gcc would move the sums from register to register. */
MOE_INLINE vf vf_accumulate(vf sum, vf a, vf b) {
#if defined(__clang__) || defined(MOE_EMULATED)
    return vf_fma(a, b, sum);
#else
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "vm"(b));
    return sum;
#endif
}

MOE_INLINE vf vf_min(vf a, vf b) {
    return _mm512_min_ps(a, b);
}

MOE_INLINE vf vf_max(vf a, vf b) {
    return _mm512_max_ps(a, b);
}

MOE_INLINE vi vi_min(vi a, vi b) {
    return (vi)_mm512_min_epi32((__m512i)a, (__m512i)b);
}

MOE_INLINE vi vi_max(vi a, vi b) {
    return (vi)_mm512_max_epi32((__m512i)a, (__m512i)b);
}

MOE_INLINE vi vi_round(vf v) {
    return (vi)_mm512_cvtps_epi32(v);
}

MOE_INLINE vi vi_trunc(vf v) {
    return (vi)_mm512_cvttps_epi32(v);
}

MOE_INLINE vi vi_floor(vf v) {
    return (vi)_mm512_cvt_roundps_epi32(v, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
}

MOE_INLINE float vf_sum(vf v) {
    return _mm512_reduce_add_ps(v);
}

MOE_INLINE int32_t vi_largest(vi v) {
    return _mm512_reduce_max_epi32((__m512i)v);
}

MOE_INLINE uint32_t vi_sign_bits(vi v) {
    return _mm512_movepi32_mask((__m512i)v);
}

MOE_INLINE vf vf_evens(vf a, vf b) {
    vi lanes = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    return _mm512_permutex2var_ps(a, (__m512i)lanes, b);
}

MOE_INLINE vf vf_swap_pairs(vf v) {
    return _mm512_permute_ps(v, 0xb1);
}

MOE_INLINE vi vi_load_u8(const void *from) {
    return (vi)_mm512_cvtepu8_epi32(_mm_loadu_si128(from));
}

MOE_INLINE vi vi_load_i8(const void *from) {
    return (vi)_mm512_cvtepi8_epi32(_mm_loadu_si128(from));
}

MOE_INLINE vu16 vu16_load_i8(const void *from) {
    return (vu16)_mm512_cvtepi8_epi16(_mm256_loadu_si256(from));
}

MOE_INLINE vi vi_load_u16(const void *from) {
    return (vi)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from));
}

MOE_INLINE vf vf_load_f16(const void *from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(from));
}

MOE_INLINE void vi_store_u8(void *to, vi v) {
    _mm_storeu_si128(to, _mm512_cvtepi32_epi8((__m512i)v));
}

MOE_INLINE void vi_store_u16(void *to, vi v) {
    _mm256_storeu_si256(to, _mm512_cvtepi32_epi16((__m512i)v));
}

MOE_INLINE void vf_store_f16(void *to, vf v) {
    _mm256_storeu_si256(to, _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

MOE_INLINE void vi_stream(void *to, vi v) {
    _mm512_stream_si512(to, (__m512i)v);
}

MOE_INLINE void stream_fence(void) {
    _mm_sfence();
}

MOE_INLINE vu16 vu16_join(vu16 low, vu16 high) {
    return (vu16)_mm512_mask_blend_epi8(0xaaaaaaaaaaaaaaaa, (__m512i)low, (__m512i)high);
}

MOE_INLINE vu16 vu16_halve_high(vu16 v) {
    return (vu16)_mm512_mask_avg_epu8((__m512i)v, 0xaaaaaaaaaaaaaaaa, (__m512i)v,
                                      _mm512_setzero_si512());
}

MOE_INLINE vu vu_join(vu low, vu high) {
    return (vu)_mm512_mask_blend_epi16(0xaaaaaaaa, (__m512i)low, (__m512i)high);
}

MOE_INLINE vu16 vu16_mul_high(vu16 a, vu16 b) {
    return (vu16)_mm512_mulhi_epu16((__m512i)a, (__m512i)b);
}

MOE_INLINE vu16 vu16_load_high_bytes(const void *first, const void *second) {
    /* Lane i takes byte i as its bytes 1 and 3, and zero as the others. */
    vu order = (vu){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 0x01000100 + 0x00800080;
    __m512i low =
        _mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128(first)), (__m512i)order);
    return (vu16)_mm512_mask_shuffle_epi8(
        low, 0x8888888888888888, _mm512_broadcast_i32x4(_mm_loadu_si128(second)), (__m512i)order);
}

MOE_INLINE vu vu_repeat_part(const void *from) {
    return (vu)_mm512_broadcast_i32x4(_mm_loadu_si128(from));
}

MOE_INLINE vu vu8_look_up(const uint8_t table[16], vu indices) {
    return (vu)_mm512_shuffle_epi8((__m512i)vu_repeat_part(table), (__m512i)indices);
}

MOE_INLINE vu vu8_look_up_low(const uint8_t table[16], vu bytes) {
    return vu8_look_up(table, bytes);
}

MOE_INLINE vu vu_load_parts(const uint8_t *const *rows) {
    __m512i v = _mm512_castsi128_si512(_mm_loadu_si128((const void *)rows[0]));
    v = _mm512_inserti32x4(v, _mm_loadu_si128((const void *)rows[4]), 1);
    v = _mm512_inserti32x4(v, _mm_loadu_si128((const void *)rows[8]), 2);
    return (vu)_mm512_inserti32x4(v, _mm_loadu_si128((const void *)rows[12]), 3);
}

MOE_INLINE vu vu_zip_words(vu a, vu b, int half) {
    return (vu)(half ? _mm512_unpackhi_epi32((__m512i)a, (__m512i)b)
                     : _mm512_unpacklo_epi32((__m512i)a, (__m512i)b));
}

MOE_INLINE vu vu_zip_pairs(vu a, vu b, int half) {
    return (vu)(half ? _mm512_unpackhi_epi64((__m512i)a, (__m512i)b)
                     : _mm512_unpacklo_epi64((__m512i)a, (__m512i)b));
}

MOE_INLINE void gather_halves(const uint8_t *const rows[16], uint16_t halves[16]) {
    _mm256_storeu_si256((void *)halves, _mm256_setr_m128i(gather_eight_halves(rows),
                                                          gather_eight_halves(rows + 8)));
}

MOE_INLINE void vf_store_sums(float *to, const vf v[4]) {
    __m512 first = _mm512_unpacklo_ps(v[0], v[1]) + _mm512_unpackhi_ps(v[0], v[1]);
    __m512 second = _mm512_unpacklo_ps(v[2], v[3]) + _mm512_unpackhi_ps(v[2], v[3]);
    __m512 sums = _mm512_shuffle_ps(first, second, 0x44) + _mm512_shuffle_ps(first, second, 0xee);
    __m256 half = _mm512_castps512_ps256(sums) + _mm512_extractf32x8_ps(sums, 1);
    _mm_storeu_ps(to, _mm256_castps256_ps128(half) + _mm256_extractf128_ps(half, 1));
}

MOE_INLINE void narrow_unit(int8_t *to, const vi *v, const uint8_t order[16]) {
    UNROLL
    for (int64_t half = 0; half < 2; half++) {
        __m128i bytes = _mm512_cvtsepi32_epi8((__m512i)v[half]);
        if (order)
            bytes = _mm_shuffle_epi8(bytes, _mm_loadu_si128((const void *)order));
        _mm_storeu_si128((void *)(to + 16 * half), bytes);
    }
}

#ifdef __AVX512BF16__

/* sum + the products of the two bf16 in each lane. */
#define HAS_BF16_DOT 1
MOE_INLINE vf vf_dot_bf16(vf sum, vf a, vf b) {
#ifdef MOE_EMULATED
    return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
#else
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#endif
}

#endif

#ifdef __AVX512VBMI__

/* Each byte of a lane is the eight bits of that lane from bit `starts` (a byte for each) up. */
#define HAS_BIT_FIELDS 1
MOE_INLINE vu vu8_bit_fields(vu words, uint32_t starts) {
    uint64_t both = starts | (uint64_t)(starts + 0x20202020) << 32;
    return (vu)_mm512_multishift_epi64_epi8(_mm512_set1_epi64((long long)both), (__m512i)words);
}

/* By the low six bits of each byte. */
MOE_INLINE vu vu8_look_up_64(vu table, vu bytes) {
    return (vu)_mm512_permutexvar_epi8((__m512i)bytes, (__m512i)table);
}

/* For each byte, by that bit of `bits`. */
MOE_INLINE vu vu8_choose(vu bits, int bit, vu if_clear, vu if_set) {
    return (vu)_mm512_mask_blend_epi8(
        _mm512_test_epi8_mask((__m512i)bits, _mm512_set1_epi8((char)(1 << bit))), (__m512i)if_clear,
        (__m512i)if_set);
}

#endif

#include "kernels/avx512/dot.h"

#endif
