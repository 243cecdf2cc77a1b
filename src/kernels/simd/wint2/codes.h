/* From WINT2's codes to quads, for the kernels in place and packed. */
#ifndef MOE_KERNELS_SIMD_WINT2_CODES_H
#define MOE_KERNELS_SIMD_WINT2_CODES_H

#include "kernels/simd/vector/vector.h"

/* What is known of some columns' codes. Each kind has a cheaper decoder than the one before. */
typedef enum code_kind {
    CODES_ANY,
    CODES_15_BITS,  /* in place: from 0 to 32767, as they are meant to be */
    CODES_ON_LINES, /* packed: each column has a moe_code_line */
    /* They have 15 bits, and 256 * code_scale and code_zp + 0.5 are whole numbers that fit in 16
     * bits, as moe_quantize makes them. The FMA then rounds nothing, and integers can stand in for
     * it. */
    CODES_IN_INTEGERS,
} code_kind;

/* What has held for every column so far, lane by lane. */
typedef struct code_survey {
    vi within, whole;
} code_survey;

#define NEW_SURVEY ((code_survey){vi_set(-1), vi_set(-1)})

/* `bias` is code_zp + 0.5. A code is monotonic in its byte, so bytes 0 and 255 bound the rest. */
MOE_INLINE void survey_codes(code_survey *survey, vf scale, vf bias) {
    vf last = vf_fma(vf_set(255), scale, bias), slope = scale * 256;
    survey->within &= (bias >= 0) & (bias < 32768) & (last >= 0) & (last < 32768);
    survey->whole &= (slope >= 0) & (vf_from_int(vi_trunc(slope)) == slope) &
                     (vf_from_int(vi_trunc(bias)) == bias);
}

MOE_INLINE code_kind kind_found(code_survey survey) {
    return vi_largest(survey.within + 1)  ? CODES_ANY
           : vi_largest(survey.whole + 1) ? CODES_15_BITS
                                          : CODES_IN_INTEGERS;
}

/* Rewrites a vector of parameters on the grid as 16-bit integers, in both halves of their lanes. */
MOE_INLINE void convert_to_grid(float *scale, float *bias) {
    vu slope = (vu)vi_trunc(vf_load(scale) * 256), first = (vu)vi_trunc(vf_load(bias));
    vf_store(scale, (vf)(slope | slope << 16));
    vf_store(bias, (vf)(first | first << 16));
}

/* Two codes for each lane, from bytes that are in the high bytes of its halves. */
MOE_INLINE vi integer_codes(vi bytes, vf scale, vf bias) {
    return (vi)(vu16_mul_high((vu16)bytes, (vu16)scale) + (vu16)bias);
}

MOE_INLINE bool are_integers(code_kind kind) {
    return kind >= CODES_ON_LINES;
}

/* Multiplying by a power of two changes no rounding, and puts a code in the high half of its lane
 * without a shift. */
#define HIGH_HALF 65536.0F

#ifdef HAS_BIT_FIELDS

#define INPUT_ORDER NULL

MOE_INLINE bool wants_high_half(code_kind kind) {
    (void)kind;
    return false;
}

/* From two FMAs' results to the codes that cut_windows takes. */
MOE_INLINE void round_codes(code_kind kind, vi values[2]) {
    (void)kind;
    values[0] = vi_floor((vf)values[0]);
    values[1] = vi_floor((vf)values[1]);
}

MOE_INLINE void cut_windows(code_kind kind, const vi codes[2], vi quads[2]) {
    const uint32_t starts = 0x00030609, next = are_integers(kind) ? 0x10101010 : 0;
    quads[0] = (vi)vu8_bit_fields((vu)codes[0], starts) & 0x3f3f3f3f;
    quads[1] = (vi)vu8_bit_fields((vu)codes[!are_integers(kind)], starts + next) & 0x3f3f3f3f;
}

#else

/* Two rows' codes share a lane, so that one 16-bit shift moves a window of both. That leaves the
 * eight weights in this order, and the activations are stored to match. */
static const uint8_t input_order[16] = {3, 0, 7, 4, 2, 1, 6, 5, 11, 8, 15, 12, 10, 9, 14, 13};
#define INPUT_ORDER input_order

/* Whether the second of two codes is to be multiplied by HIGH_HALF. */
MOE_INLINE bool wants_high_half(code_kind kind) {
    return kind == CODES_15_BITS;
}

/* From two FMAs' results to the codes that cut_windows takes. */
MOE_INLINE void round_codes(code_kind kind, vi values[2]) {
    if (kind == CODES_15_BITS)
        values[0] = (vi)vu_join((vu)vi_trunc((vf)values[0]), (vu)vi_trunc((vf)values[1]));
    else
        values[0] = (vi)vu_join((vu)vi_floor((vf)values[0]), (vu)vi_floor((vf)values[1]) << 16);
}

MOE_INLINE void cut_windows(code_kind kind, const vi codes[2], vi quads[2]) {
    vu16 both = (vu16)codes[0];
    /* The first way spares the busiest ports, but takes a register that float codes cannot. */
    quads[0] = (vi)(are_integers(kind) ? vu16_halve_high(both & 0x7e3f)
                                       : vu16_join(both, both >> 1) & 0x3f3f);
    quads[1] = (vi)(vu16_join(both >> 3, both << 2) & 0x3f3f);
}

#endif

#endif
