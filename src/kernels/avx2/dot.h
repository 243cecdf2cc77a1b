/* The integer dot product of simd/tile/int8.h, on vpmaddubsw.
 *
 * That leaves two 16-bit sums in a lane, and widening them costs as much again, so they are kept
 * narrow for a whole run. They may wrap on the way: they start from what undoes the zero, and so
 * end as sums of (q - zero) * a, which fit while max_weight * sum |a| <= 32767.
 *
 * Wide weights, which are whole bytes, allow a run of only two steps. A step itself then saturates
 * unless 255 * |a + a'| <= 32767 for each pair of activations. */
#ifndef MOE_KERNELS_AVX2_DOT_H
#define MOE_KERNELS_AVX2_DOT_H

#define SHORTEST_RUN 8
#define UPRIGHT_ROWS 4

typedef vu16 dot_sum;

MOE_INLINE bool is_wide(int8_format f) {
    return f.max_weight > 64;
}

/* Short enough that any activations can keep 63 steps. */
MOE_INLINE int dot_run(int8_format f) {
    return (int)moe_min(moe_min(f.group, MOE_UNIT), 1024 / f.max_weight);
}

/* Only the signed operand can come from memory. */
#define DOT_SWAP_LIMIT 64

/* Of sixteen unsigned 16-bit lanes. */
MOE_INLINE int32_t largest_half(__m256i v) {
    __m128i most = _mm_max_epu16(_mm256_castsi256_si128(v), _mm256_extracti128_si256(v, 1));
    return (uint16_t)~_mm_cvtsi128_si32(_mm_minpos_epu16(~most));
}

/* The steps that bring a sum of so many activations from `sum` down to `most`. Each of the two
 * roundings moves an activation by up to half a step. */
MOE_INLINE int32_t steps_within(int32_t sum, int32_t most, int32_t terms) {
    if (sum <= most)
        return 127;
    int32_t steps = 127 * (most - terms / 2) / (sum + terms / 2);
    return steps > most / terms ? steps : most / terms;
}

/* For a unit whose largest magnitude took 127 steps, the most that are sure to meet the limits. */
MOE_INLINE int32_t dot_safe_steps(int8_format f, const int8_t q[32]) {
    const int32_t terms = dot_run(f) / 2, most = INT16_MAX / f.max_weight;
    if (127 * terms <= most)
        return 127;
    __m256i bytes = _mm256_loadu_si256((const void *)q), ones = _mm256_set1_epi8(1);
    __m256i sums = _mm256_maddubs_epi16(ones, _mm256_abs_epi8(bytes));
    sums = _mm256_add_epi16(sums, _mm256_shuffle_epi32(sums, 0xb1));
    if (is_wide(f)) {
        int32_t pair = largest_half(_mm256_abs_epi16(_mm256_maddubs_epi16(ones, bytes)));
        return (int32_t)moe_min(steps_within(pair, INT16_MAX / 255, 2),
                                steps_within(largest_half(sums), most, terms));
    }
    sums = _mm256_add_epi16(sums, _mm256_shuffle_epi32(sums, 0x4e));
    if (dot_run(f) == MOE_UNIT)
        sums = _mm256_add_epi16(sums, _mm256_permute2x128_si256(sums, sums, 1));
    return steps_within(largest_half(sums), most, terms);
}

MOE_INLINE int32_t dot_start_word(int8_format f, int32_t low_sum, int32_t high_sum) {
    return (int32_t)((uint32_t)(-f.zero * high_sum) << 16 | (uint16_t)(-f.zero * low_sum));
}

MOE_INLINE vi dot_start(int8_format f, vi words) {
    return is_wide(f) ? words : (vi)((vu16)words << f.zero_shift);
}

MOE_INLINE vi dot_weights(int8_format f, vi quads) {
    (void)f;
    return quads;
}

MOE_INLINE dot_sum dot_step(dot_sum partial, vi weights, vi activations) {
    partial += (dot_sum)_mm256_maddubs_epi16((__m256i)weights, (__m256i)activations);
    /* Left free to reassociate, compilers put off the additions and run out of registers. */
    COMPUTE_HERE(partial);
    return partial;
}

MOE_INLINE vi dot_end(dot_sum partial) {
    return (vi)_mm256_madd_epi16((__m256i)partial, _mm256_set1_epi16(1));
}

/* Widening multiplies anyway, so it takes a multiplier for nothing. */
#define DOT_JOINS_PAIRS 1
MOE_INLINE vi dot_multiplier(vi multipliers) {
    const vu low_halves = (vu){0, 4, 8, 12, 0, 4, 8, 12} * 0x01010101 + 0x01000100;
    return (vi)_mm256_shuffle_epi8((__m256i)multipliers, (__m256i)low_halves);
}

MOE_INLINE vi dot_end_times(dot_sum partial, vi multiplier) {
    return (vi)_mm256_madd_epi16((__m256i)partial, (__m256i)multiplier);
}

#define HAS_INT16_DOT 1
MOE_INLINE vi vi_dot_int16(vi sum, vi a, vi b) {
    sum = (vi)((vu)sum + (vu)_mm256_madd_epi16((__m256i)a, (__m256i)b));
    COMPUTE_HERE(sum);
    return sum;
}

#endif
