/* The kernels in simd/ are compiled once for each ISA, after its isa.h, with MOE_ISA naming
 * it. An isa.h defines:
 *
 *   vf_set, vi_set, vf_set_f16     one value in every lane
 *   vf_fma(a, b, c)                a * b + c, fused
 *   vf_accumulate(sum, a, b)       vf_fma in the register of its addend
 *   vf_min(a, b), vf_max           NaN where b is NaN
 *   vi_min, vi_max
 *   vi_round, vi_trunc, vi_floor   to integers; anything for values out of range
 *   vf_sum, vi_largest             across the lanes
 *   vi_sign_bits                   the top bit of each lane, the first lowest
 *   vf_evens(a, b)                 the even lanes of a, then those of b
 *   vf_swap_pairs                  lanes 1, 0, 3, 2, ...
 *   vi_load_u8, vi_load_i8, vi_load_u16, vf_load_f16   LANES contiguous elements, widened
 *   vi_store_u8, vi_store_u16, vf_store_f16   the reverse, for lanes that fit
 *   vu16_load_i8                   2 LANES signed bytes, widened to 16 bits; or in its place,
 *   vu16_alternate_bytes, with HAS_ALTERNATE_BYTES   the even or odd of 32 such, times 128
 *   vi_stream, stream_fence        an aligned store past the cache, and the wait for such stores
 *   vu16_join(low, high)           each 16-bit lane's low byte from one, its high from the other
 *   vu_join(low, high)             the same for the halves of 32-bit lanes
 *   vu16_halve_high                each 16-bit lane with its high byte, which is even, halved
 *   vu16_mul_high                  the high halves of the products
 *   vu16_load_high_bytes(a, b)     lane i is a[i] << 8 in its low half and b[i] << 8 in its high
 *   vu8_look_up(table, indices)    for each byte, an entry of a table of 16
 *   vu8_look_up_low                the same by the low nibbles of bytes that are below 128
 *   vu_gather(table, words, ...)   for each FIELD_OF LANES words in memory, a vector of its entries
 *   vu_load_parts(rows)            16 bytes, a part of the vector, from each of rows 0, 4, 8, ...
 *   vu_repeat_part(from)           the same 16 bytes in each part
 *   vu_zip_words(a, b, half)       in each part, that half's words from a and b in turn
 *   vu_zip_pairs                   the same for pairs of words
 *   gather_halves                  the first two bytes of each of LANES rows
 *   vf_store_sums(to, v)           four vectors' sums across their lanes, each by the same steps
 *   vu8_bit_fields, with HAS_BIT_FIELDS     optional: bytes from any bits of their lanes
 *   vu8_look_up_64, vu8_choose              with those: what looks a grid up in registers
 *   narrow_unit                    32 lanes to int8, in an order if one is given (int8_encode.h)
 *   vi_dot_int16, with HAS_INT16_DOT        optional: adds the products of each lane's two halves
 *   PANEL_VECTORS, FLOAT_VECTORS, FUSED_ROWS, DENSE_ROWS, DENSE_COLUMNS, EXACT_ROWS,
 *   FEW_QUERY_ROWS, QUERY_VECTORS  the sizes of register tiles
 *
 * It ends by including a dot.h, which has the integer dot product that tile/int8.h describes.
 *
 * This header builds the rest on those. */
#ifndef MOE_KERNELS_SIMD_VECTOR_VECTOR_H
#define MOE_KERNELS_SIMD_VECTOR_VECTOR_H

#include "kernels/simd/vector/names.h"

/* The last two tiles share their rows, since a tile of one row is slow. */
MOE_INLINE int64_t next_tile_rows(int64_t left, int64_t most) {
    return left >= 2 * most ? most : left > most ? (left + 1) / 2 : left;
}

MOE_INLINE vi vi_load(const void *from) {
    vi v;
    memcpy(&v, from, sizeof v);
    return v;
}

MOE_INLINE vf vf_load(const void *from) {
    vf v;
    memcpy(&v, from, sizeof v);
    return v;
}

MOE_INLINE void vf_store(void *to, vf v) {
    memcpy(to, &v, sizeof v);
}

MOE_INLINE vf vf_from_int(vi v) {
    return __builtin_convertvector(v, vf);
}

/* `mask` is a comparison's result. */
MOE_INLINE vi vi_select(vi mask, vi if_set, vi if_clear) {
    return (if_set & mask) | (if_clear & ~mask);
}

MOE_INLINE vf vf_select(vi mask, vf if_set, vf if_clear) {
    return (vf)vi_select(mask, (vi)if_set, (vi)if_clear);
}

/* Transposes the four by four words in each part. */
MOE_INLINE void turn_parts(vu v[4]) {
    const vu zipped[] = {vu_zip_words(v[0], v[1], 0), vu_zip_words(v[0], v[1], 1),
                         vu_zip_words(v[2], v[3], 0), vu_zip_words(v[2], v[3], 1)};
    UNROLL
    for (int i = 0; i < 4; i++)
        v[i] = vu_zip_pairs(zipped[i / 2], zipped[i / 2 + 2], i % 2);
}

/* 16 bytes of each of LANES rows, as four vectors of words with a row in each lane. */
MOE_INLINE void load_columns(const uint8_t *first, int64_t stride, vu words[4]) {
    const uint8_t *rows[LANES];
    UNROLL
    for (int64_t i = 0; i < LANES; i++)
        rows[i] = first + i * stride;
    UNROLL
    for (int i = 0; i < 4; i++)
        words[i] = vu_load_parts(rows + i);
    turn_parts(words);
}

/* 0, 1, 2, ... */
MOE_INLINE vi vi_lane_numbers(void) {
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return vi_load(numbers);
}

MOE_INLINE vi vi_magnitude(vf v) {
    return (vi)v & (int32_t)MOE_F32_MAGNITUDE;
}

/* Elements i to i + LANES - 1 of an array of F32, F16 or BF16. */
MOE_INLINE vf vf_load_as(moe_dtype dtype, const void *from, int64_t i) {
    if (dtype == MOE_F32)
        return vf_load((const float *)from + i);
    const uint16_t *narrow = (const uint16_t *)from + i;
    return dtype == MOE_F16 ? vf_load_f16(narrow) : (vf)((vu)vi_load_u16(narrow) << 16);
}

/* 2^(exponent - 128), for a byte. The two smallest are subnormal. */
MOE_INLINE vf vf_power_of_two(vu exponents) {
    return (vf)vi_max((vi)((exponents - 1) << 23), (vi)((exponents + 1) << 21));
}

/* MOE_FACTOR_E4M3, for a byte. Below the normal range, the second term is the less. */
MOE_INLINE vf vf_half_e4m3(vu bytes) {
    vf normal = (vf)(((bytes & 0x7f) << 20) + (119 << 23));
    return (vf)((vi)vf_min(normal, vf_fma(normal, vf_set(2), vf_set(-0x1p-7F))) & (bytes != 0x7f));
}

/* Shifted so that bit `from` becomes bit `to`. */
MOE_INLINE vu shift_bits(vu words, int from, int to) {
    return from < to ? words << (to - from) : words >> (from - to);
}

/* Bit `from` of each byte as bit `to`, alone. */
MOE_INLINE vu move_bit(vu words, int from, int to) {
    return shift_bits(words, from, to) & 0x01010101U << to;
}

/* Of words in the order of MOE_BITS_BY_QUAD, the bits of that quad, as bit `to` of each byte. */
MOE_INLINE vu quad_bits(vu by_quad, int quad, int to) {
    return move_bit(by_quad, quad % 2 * 4 + quad / 2, to);
}

/* The bytes of the nearest int8 values; NaN gives 0. */
MOE_INLINE vi vi_i8_codes(vf v) {
    vi rounded = vi_round(vf_min(vf_set(INT8_MAX), vf_max(vf_set(INT8_MIN), v)));
    return rounded & ~(vi_magnitude(v) > (int32_t)MOE_F32_INFINITY) & 0xff;
}

/* moe_narrow, for the fp8 types. */
MOE_INLINE vi vi_fp8_codes(moe_minifloat f, vf v) {
    int32_t cut = 23 - (int32_t)f.mantissa, least_normal = (128 - (int32_t)f.bias) << 23;
    vi bits = vi_min(vi_magnitude(v), (vi)vf_set(moe_widen(f, f.largest)));
    vi binade = vi_max(bits & (int32_t)MOE_F32_INFINITY, vi_set(least_normal));
    /* The anchor's f32 spacing is the format's step in this binade, so adding it rounds, and
     * leaves the number of steps in the low bits. */
    vi anchor = binade + (cut << 23);
    vi code = (vi)((vf)bits + (vf)anchor) - anchor + ((binade - least_normal) >> cut);
    vi nan = vi_magnitude(v) > (int32_t)MOE_F32_INFINITY;
    return vi_max(code, nan & (int32_t)f.nan) | ((vi)v >> 24 & 0x80);
}

/* Stores also take I8 and the fp8 types, which saturate. */
MOE_INLINE void vf_store_as(moe_dtype dtype, void *to, int64_t i, vf v) {
    if (dtype == MOE_F32) {
        vf_store((float *)to + i, v);
    } else if (dtype == MOE_I8) {
        vi_store_u8((uint8_t *)to + i, vi_i8_codes(v));
    } else if (dtype == MOE_F8_E4M3) {
        vi_store_u8((uint8_t *)to + i, vi_fp8_codes(MOE_MINIFLOAT_E4M3, v));
    } else if (dtype == MOE_F8_E5M2) {
        vi_store_u8((uint8_t *)to + i, vi_fp8_codes(MOE_MINIFLOAT_E5M2, v));
    } else if (dtype == MOE_F16) {
        vf_store_f16((uint16_t *)to + i, v);
    } else {
        vu bits = (vu)v, rounded = bits + 0x7fff + (bits >> 16 & 1);
        vi nan = vi_magnitude(v) > (int32_t)MOE_F32_INFINITY;
        vu chosen = (vu)vi_select(nan, (vi)(bits | 0x400000), (vi)rounded);
        vi_store_u16((uint16_t *)to + i, (vi)(chosen >> 16));
    }
}

/* The same for the first n elements, if there are fewer; other lanes load as zero. A tail goes
 * through the same arithmetic as the rest of its array, and so gets the same bits. */
MOE_INLINE vf vf_load_some(moe_dtype dtype, const void *from, int64_t i, int64_t n) {
    if (n >= LANES)
        return vf_load_as(dtype, from, i);
    vf padded = {0};
    int64_t size = moe_element_size(dtype);
    memcpy(&padded, (const char *)from + i * size, (size_t)(n * size));
    return vf_load_as(dtype, &padded, 0);
}

MOE_INLINE void vf_store_some(moe_dtype dtype, void *to, int64_t i, int64_t n, vf v) {
    if (n >= LANES) {
        vf_store_as(dtype, to, i, v);
        return;
    }
    vf padded;
    int64_t size = moe_element_size(dtype);
    vf_store_as(dtype, &padded, 0, v);
    memcpy((char *)to + i * size, &padded, (size_t)(n * size));
}

/* e^x to about one unit in the last place, over the whole range; NaN stays NaN. */
MOE_INLINE vf vf_exp(vf x) {
    x = vf_min(vf_set(89), vf_max(vf_set(-105), x));
    /* x = n ln 2 + r, with ln 2 in two parts so that the first product is exact. */
    vi n = vi_round(x * 1.44269504F);
    vf r = vf_fma(vf_from_int(n), vf_set(-0x1.62e4p-1F), x);
    r = vf_fma(vf_from_int(n), vf_set(-0x1.7f7d1cp-20F), r);
    /* Taylor's series; the first term left out is below 6e-9 for |r| <= ln 2 / 2. */
    static const float terms[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1, 1};
    vf sum = vf_set(1.0F / 5040);
    UNROLL
    for (int i = 0; i < MOE_COUNT_OF(terms); i++)
        sum = vf_fma(sum, r, vf_set(terms[i]));
    /* 2^n as two factors, since n may lie outside the exponent's range. */
    vu half = (vu)(n >> 1);
    return sum * (vf)((half + 127) << 23) * (vf)(((vu)n - half + 127) << 23);
}

#endif
