/* AArch64 with the dot-product extension, under the names that simd/vector/vector.h lists. */
#ifndef MOE_KERNELS_NEON_ISA_H
#define MOE_KERNELS_NEON_ISA_H

#include <arm_neon.h>

#define VECTOR_BYTES 16
#define VECTOR_REGISTER "w"
#include "kernels/simd/vector/types.h"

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
    return vdupq_n_f32(value);
}

MOE_INLINE vi vi_set(int32_t value) {
    return vdupq_n_s32(value);
}

MOE_INLINE vf vf_set_f16(uint16_t bits) {
    return vcvt_f32_f16((float16x4_t)vdup_n_u16(bits));
}

MOE_INLINE vf vf_fma(vf a, vf b, vf c) {
    return vfmaq_f32(c, a, b);
}

MOE_INLINE vf vf_accumulate(vf sum, vf a, vf b) {
    return vf_fma(a, b, sum);
}

MOE_INLINE vf vf_min(vf a, vf b) {
    return vminq_f32(a, b);
}

MOE_INLINE vf vf_max(vf a, vf b) {
    return vmaxq_f32(a, b);
}

MOE_INLINE vi vi_min(vi a, vi b) {
    return vminq_s32(a, b);
}

MOE_INLINE vi vi_max(vi a, vi b) {
    return vmaxq_s32(a, b);
}

MOE_INLINE vi vi_round(vf v) {
    return vcvtnq_s32_f32(v);
}

MOE_INLINE vi vi_trunc(vf v) {
    return vcvtq_s32_f32(v);
}

MOE_INLINE vi vi_floor(vf v) {
    return vcvtmq_s32_f32(v);
}

MOE_INLINE float vf_sum(vf v) {
    return vaddvq_f32(v);
}

MOE_INLINE int32_t vi_largest(vi v) {
    return vmaxvq_s32(v);
}

MOE_INLINE uint32_t vi_sign_bits(vi v) {
    return vaddvq_u32((vu)(v >> 31) & (vu){1, 2, 4, 8});
}

MOE_INLINE vf vf_evens(vf a, vf b) {
    return vuzp1q_f32(a, b);
}

MOE_INLINE vf vf_swap_pairs(vf v) {
    return vrev64q_f32(v);
}

/* Four bytes, repeated. */
MOE_INLINE uint8x16_t load_word(const void *from) {
    uint32_t word;
    memcpy(&word, from, sizeof word);
    return (uint8x16_t)vdupq_n_u32(word);
}

MOE_INLINE vi vi_load_u8(const void *from) {
    return (vi)vqtbl1q_u8(load_word(from), (uint8x16_t)((vu){0, 1, 2, 3} | 0xffffff00));
}

MOE_INLINE vi vi_load_i8(const void *from) {
    return vmovl_s16(vget_low_s16(vmovl_s8((int8x8_t)vget_low_u8(load_word(from)))));
}

MOE_INLINE vu16 vu16_load_i8(const void *from) {
    return (vu16)vmovl_s8(vld1_s8(from));
}

MOE_INLINE vi vi_load_u16(const void *from) {
    return (vi)vmovl_u16((uint16x4_t)vld1_u8(from));
}

MOE_INLINE vf vf_load_f16(const void *from) {
    return vcvt_f32_f16((float16x4_t)vld1_u8(from));
}

MOE_INLINE void vi_store_u8(void *to, vi v) {
    uint16x4_t halves = vmovn_u32((uint32x4_t)v);
    uint8x8_t bytes = vmovn_u16(vcombine_u16(halves, halves));
    memcpy(to, &bytes, LANES);
}

MOE_INLINE void vi_store_u16(void *to, vi v) {
    vst1_u8(to, (uint8x8_t)vmovn_u32((uint32x4_t)v));
}

MOE_INLINE void vf_store_f16(void *to, vf v) {
    vst1_u8(to, (uint8x8_t)vcvt_f16_f32(v));
}

/* Arm's cores notice a stream of whole lines by themselves. */
MOE_INLINE void vi_stream(void *to, vi v) {
    vst1q_u8(to, (uint8x16_t)v);
}

MOE_INLINE void stream_fence(void) {}

MOE_INLINE vu16 vu16_join(vu16 low, vu16 high) {
    return vbslq_u16(vdupq_n_u16(0xff), low, high);
}

MOE_INLINE vu16 vu16_halve_high(vu16 v) {
    return (vu16)vshlq_u8((uint8x16_t)v, (int8x16_t)vdupq_n_s16(-256));
}

MOE_INLINE vu vu_join(vu low, vu high) {
    return vbslq_u32(vdupq_n_u32(0xffff), low, high);
}

MOE_INLINE vu16 vu16_mul_high(vu16 a, vu16 b) {
    return vuzp2q_u16((uint16x8_t)vmull_u16(vget_low_u16(a), vget_low_u16(b)),
                      (uint16x8_t)vmull_high_u16(a, b));
}

MOE_INLINE vu16 vu16_load_high_bytes(const void *first, const void *second) {
    return vshll_n_u8(vzip1_u8(vget_low_u8(load_word(first)), vget_low_u8(load_word(second))), 8);
}

MOE_INLINE vu vu_repeat_part(const void *from) {
    return (vu)vld1q_u8(from);
}

MOE_INLINE vu vu8_look_up(const uint8_t table[16], vu indices) {
    return (vu)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)indices);
}

MOE_INLINE vu vu8_look_up_low(const uint8_t table[16], vu bytes) {
    return vu8_look_up(table, bytes & 0x0f0f0f0f);
}

MOE_INLINE void vu_gather(const uint32_t *table, const uint8_t *words, int fields, vu *entries) {
    uint32_t lanes[LANES];
    memcpy(lanes, words, sizeof lanes);
    UNROLL
    for (int i = 0; i < fields; i++)
        entries[i] =
            (vu){table[FIELD_OF(lanes[0], fields, i)], table[FIELD_OF(lanes[1], fields, i)],
                 table[FIELD_OF(lanes[2], fields, i)], table[FIELD_OF(lanes[3], fields, i)]};
}

MOE_INLINE vu vu_load_parts(const uint8_t *const *rows) {
    return (vu)vld1q_u8(rows[0]);
}

MOE_INLINE vu vu_zip_words(vu a, vu b, int half) {
    return half ? vzip2q_u32(a, b) : vzip1q_u32(a, b);
}

MOE_INLINE vu vu_zip_pairs(vu a, vu b, int half) {
    return (vu)(half ? vzip2q_u64((uint64x2_t)a, (uint64x2_t)b)
                     : vzip1q_u64((uint64x2_t)a, (uint64x2_t)b));
}

MOE_INLINE void gather_halves(const uint8_t *const rows[4], uint16_t halves[4]) {
    UNROLL
    for (int i = 0; i < 4; i++)
        memcpy(&halves[i], rows[i], sizeof *halves);
}

MOE_INLINE void vf_store_sums(float *to, const vf v[4]) {
    vst1q_f32(to, vpaddq_f32(vpaddq_f32(v[0], v[1]), vpaddq_f32(v[2], v[3])));
}

MOE_INLINE void narrow_unit(int8_t *to, const vi *v, const uint8_t order[16]) {
    UNROLL
    for (int64_t half = 0; half < 2; half++, v += 4) {
        int16x8_t low = vqmovn_high_s32(vqmovn_s32(v[0]), v[1]);
        int16x8_t high = vqmovn_high_s32(vqmovn_s32(v[2]), v[3]);
        int8x16_t bytes = vqmovn_high_s16(vqmovn_s16(low), high);
        vst1q_s8(to + 16 * half, order ? vqtbl1q_s8(bytes, vld1q_u8(order)) : bytes);
    }
}

#include "kernels/neon/dot.h"

#endif
