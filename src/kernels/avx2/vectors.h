/* AVX2, FMA and F16C under the names that simd/vector/vector.h lists. */
#ifndef MOE_KERNELS_AVX2_VECTORS_H
#define MOE_KERNELS_AVX2_VECTORS_H

#include "kernels/x86/intrinsics.h"

#define VECTOR_BYTES 32
#define VECTOR_REGISTER "x"
#include "kernels/simd/vector/types.h"
#include "kernels/x86/gather.h"
#include "kernels/x86/halves.h"

/* For sixteen registers. */
#define PANEL_VECTORS 4
#define FLOAT_VECTORS 2
#define FUSED_ROWS 4
#define DENSE_ROWS 3
#define DENSE_COLUMNS 3
#define EXACT_ROWS 2
#define FEW_QUERY_ROWS 4
#define QUERY_VECTORS 2

MOE_INLINE vf vf_set(float value) {
    return _mm256_set1_ps(value);
}

MOE_INLINE vi vi_set(int32_t value) {
    return (vi)_mm256_set1_epi32(value);
}

MOE_INLINE vf vf_set_f16(uint16_t bits) {
    return _mm256_cvtph_ps(_mm_set1_epi16((short)bits));
}

MOE_INLINE vf vf_fma(vf a, vf b, vf c) {
    return _mm256_fmadd_ps(a, b, c);
}

/* gcc would move the sums from register to register, and spill when all sixteen are in use. */
MOE_INLINE vf vf_accumulate(vf sum, vf a, vf b) {
#ifdef __clang__ /* which takes "m" wherever it may */
    return vf_fma(a, b, sum);
#else
    __asm__("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "xm"(b));
    return sum;
#endif
}

MOE_INLINE vf vf_min(vf a, vf b) {
    return _mm256_min_ps(a, b);
}

MOE_INLINE vf vf_max(vf a, vf b) {
    return _mm256_max_ps(a, b);
}

MOE_INLINE vi vi_min(vi a, vi b) {
    return (vi)_mm256_min_epi32((__m256i)a, (__m256i)b);
}

MOE_INLINE vi vi_max(vi a, vi b) {
    return (vi)_mm256_max_epi32((__m256i)a, (__m256i)b);
}

MOE_INLINE vi vi_round(vf v) {
    return (vi)_mm256_cvtps_epi32(v);
}

MOE_INLINE vi vi_trunc(vf v) {
    return (vi)_mm256_cvttps_epi32(v);
}

MOE_INLINE vi vi_floor(vf v) {
    return vi_trunc(_mm256_floor_ps(v));
}

MOE_INLINE float vf_sum(vf v) {
    __m128 x = _mm_add_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
    x = _mm_add_ps(x, _mm_movehl_ps(x, x));
    return _mm_cvtss_f32(_mm_add_ss(x, _mm_movehdup_ps(x)));
}

MOE_INLINE int32_t vi_largest(vi v) {
    __m128i x =
        _mm_max_epi32(_mm256_castsi256_si128((__m256i)v), _mm256_extracti128_si256((__m256i)v, 1));
    x = _mm_max_epi32(x, _mm_shuffle_epi32(x, 0x4e));
    return _mm_cvtsi128_si32(_mm_max_epi32(x, _mm_shuffle_epi32(x, 0xb1)));
}

MOE_INLINE uint32_t vi_sign_bits(vi v) {
    return (uint32_t)_mm256_movemask_ps((__m256)v);
}

MOE_INLINE vf vf_evens(vf a, vf b) {
    return (vf)_mm256_permute4x64_pd((__m256d)_mm256_shuffle_ps(a, b, 0x88), 0xd8);
}

MOE_INLINE vf vf_swap_pairs(vf v) {
    return _mm256_permute_ps(v, 0xb1);
}

MOE_INLINE vi vi_load_u8(const void *from) {
    return (vi)_mm256_cvtepu8_epi32(_mm_loadu_si64(from));
}

MOE_INLINE vi vi_load_i8(const void *from) {
    return (vi)_mm256_cvtepi8_epi32(_mm_loadu_si64(from));
}

#define HAS_ALTERNATE_BYTES 1
MOE_INLINE vu16 vu16_alternate_bytes(const void *from, int64_t odd) {
    return (vu16)_mm256_maddubs_epi16(_mm256_set1_epi16(odd ? INT16_MIN : 128),
                                      _mm256_loadu_si256(from));
}

MOE_INLINE vi vi_load_u16(const void *from) {
    return (vi)_mm256_cvtepu16_epi32(_mm_loadu_si128(from));
}

MOE_INLINE vf vf_load_f16(const void *from) {
    return _mm256_cvtph_ps(_mm_loadu_si128(from));
}

MOE_INLINE __m128i narrow_to_u16(vi v) {
    return _mm_packus_epi32(_mm256_castsi256_si128((__m256i)v),
                            _mm256_extracti128_si256((__m256i)v, 1));
}

MOE_INLINE void vi_store_u8(void *to, vi v) {
    _mm_storeu_si64(to, _mm_packus_epi16(narrow_to_u16(v), narrow_to_u16(v)));
}

MOE_INLINE void vi_store_u16(void *to, vi v) {
    _mm_storeu_si128(to, narrow_to_u16(v));
}

MOE_INLINE void vf_store_f16(void *to, vf v) {
    _mm_storeu_si128(to, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

MOE_INLINE void vi_stream(void *to, vi v) {
    _mm256_stream_si256(to, (__m256i)v);
}

MOE_INLINE void stream_fence(void) {
    _mm_sfence();
}

/* Hidden from gcc, which would give it another register for each type that it is used as. */
MOE_INLINE __m256i high_bytes(void) {
    __m256i mask = _mm256_set1_epi16(-256);
    __asm__("" : "+x"(mask));
    return mask;
}

MOE_INLINE vu16 vu16_join(vu16 low, vu16 high) {
    return (vu16)_mm256_blendv_epi8((__m256i)low, (__m256i)high, high_bytes());
}

/* An average needs neither the shifter nor the blender, which are scarce. */
MOE_INLINE vu16 vu16_halve_high(vu16 v) {
    return (vu16)_mm256_avg_epu8((__m256i)v, _mm256_andnot_si256(high_bytes(), (__m256i)v));
}

MOE_INLINE vu vu_join(vu low, vu high) {
    return (vu)_mm256_blend_epi16((__m256i)low, (__m256i)high, 0xaa);
}

MOE_INLINE vu16 vu16_mul_high(vu16 a, vu16 b) {
    return (vu16)_mm256_mulhi_epu16((__m256i)a, (__m256i)b);
}

MOE_INLINE vu16 vu16_load_high_bytes(const void *first, const void *second) {
    double words[2];
    memcpy(&words[0], first, sizeof(double));
    memcpy(&words[1], second, sizeof(double));
    __m256d both = _mm256_blend_pd(_mm256_set1_pd(words[0]), _mm256_set1_pd(words[1]), 0xa);
    __m256i order = _mm256_setr_epi8(-1, 0, -1, 8, -1, 1, -1, 9, -1, 2, -1, 10, -1, 3, -1, 11, -1,
                                     4, -1, 12, -1, 5, -1, 13, -1, 6, -1, 14, -1, 7, -1, 15);
    COMPUTE_HERE(both);
    return (vu16)_mm256_shuffle_epi8((__m256i)both, order);
}

MOE_INLINE vu vu_repeat_part(const void *from) {
    return (vu)_mm256_broadcastsi128_si256(_mm_loadu_si128(from));
}

MOE_INLINE vu vu8_look_up(const uint8_t table[16], vu indices) {
    return (vu)_mm256_shuffle_epi8((__m256i)vu_repeat_part(table), (__m256i)indices);
}

MOE_INLINE vu vu8_look_up_low(const uint8_t table[16], vu bytes) {
    return vu8_look_up(table, bytes);
}

MOE_INLINE vu vu_load_parts(const uint8_t *const *rows) {
    return (vu)_mm256_loadu2_m128i((const void *)rows[4], (const void *)rows[0]);
}

MOE_INLINE vu vu_zip_words(vu a, vu b, int half) {
    return (vu)(half ? _mm256_unpackhi_epi32((__m256i)a, (__m256i)b)
                     : _mm256_unpacklo_epi32((__m256i)a, (__m256i)b));
}

MOE_INLINE vu vu_zip_pairs(vu a, vu b, int half) {
    return (vu)(half ? _mm256_unpackhi_epi64((__m256i)a, (__m256i)b)
                     : _mm256_unpacklo_epi64((__m256i)a, (__m256i)b));
}

MOE_INLINE void gather_halves(const uint8_t *const rows[8], uint16_t halves[8]) {
    _mm_storeu_si128((void *)halves, gather_eight_halves(rows));
}

MOE_INLINE void vf_store_sums(float *to, const vf v[4]) {
    __m256 first = _mm256_unpacklo_ps(v[0], v[1]) + _mm256_unpackhi_ps(v[0], v[1]);
    __m256 second = _mm256_unpacklo_ps(v[2], v[3]) + _mm256_unpackhi_ps(v[2], v[3]);
    __m256 sums = _mm256_shuffle_ps(first, second, 0x44) + _mm256_shuffle_ps(first, second, 0xee);
    _mm_storeu_ps(to, _mm256_castps256_ps128(sums) + _mm256_extractf128_ps(sums, 1));
}

MOE_INLINE void narrow_unit(int8_t *to, const vi *v, const uint8_t order[16]) {
    __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32((__m256i)v[0], (__m256i)v[1]),
                                       _mm256_packs_epi32((__m256i)v[2], (__m256i)v[3]));
    bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    if (order)
        bytes = _mm256_shuffle_epi8(
            bytes, _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)order)));
    _mm256_storeu_si256((void *)to, bytes);
}

#endif
