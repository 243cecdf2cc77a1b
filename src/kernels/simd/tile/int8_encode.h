/* Rounds activations to int8 units. */
#ifndef MOE_KERNELS_SIMD_TILE_INT8_ENCODE_H
#define MOE_KERNELS_SIMD_TILE_INT8_ENCODE_H

#include "kernels/simd/tile/int8.h"

#define UNIT_VECTORS (MOE_UNIT / LANES)

/* sums[0] is that of the first two of each four activations of a run, and sums[1] of the others. */
MOE_INLINE void sum_run(int8_format f, const int8_unit *units, int run, int32_t sums[2]) {
    const uint64_t even = 0x00ff00ff00ff00ff;
    uint64_t pairs = 0;
    UNROLL
    for (int i = run; i < run + dot_run(f); i += 8) {
        uint64_t word;
        memcpy(&word, units[i / MOE_UNIT].q + i % MOE_UNIT, sizeof word);
        word ^= 0x8080808080808080;
        pairs += (word & even) + (word >> 8 & even);
    }
    pairs += pairs >> 32;
    sums[0] = (int32_t)(pairs & 0xffff) - dot_run(f) / 2 * 128;
    sums[1] = (int32_t)(pairs >> 16 & 0xffff) - dot_run(f) / 2 * 128;
}

/* The functions below take the activations that share one step. */

MOE_INLINE void sum_units(int8_format f, int8_unit *units, float step) {
    UNROLL
    for (int group = 0; group < step_inputs(f); group += f.group) {
        int32_t total = 0;
        UNROLL
        for (int run = group; run < group + f.group; run += dot_run(f)) {
            int32_t sums[2];
            sum_run(f, units, run, sums);
            units[run / MOE_UNIT].starts[run % MOE_UNIT / SHORTEST_RUN] =
                dot_start_word(f, sums[0], sums[1]);
            total += sums[0] + sums[1];
        }
        const int32_t start = -f.zero * total;
        memcpy(units->group_start, &start, sizeof units->group_start);
        units->totals[group / 16] = step * (float)total;
    }
    units->step = step;
    UNROLL
    for (int u = 0; u < (DOT_SWAP_LIMIT ? step_inputs(f) / MOE_UNIT : 0); u++)
        vf_store(units[u].unsigned_q, (vf)((vu8)vi_load(units[u].q) ^ 128));
}

/* Rounds them so that their largest magnitude becomes so many steps. */
MOE_INLINE void round_units(int8_format f, const uint8_t order[16], int8_unit *units,
                            const float *from, float largest, int32_t steps) {
    /* Values too small for their inverse step to be finite count as zero. */
    float inverse = largest > 0x1p-120F ? (float)steps / largest : 0;
    UNROLL
    for (int64_t u = 0; u < step_inputs(f) / MOE_UNIT; u++) {
        vi rounded[UNIT_VECTORS];
        UNROLL
        for (int64_t v = 0; v < UNIT_VECTORS; v++)
            rounded[v] = vi_round(vf_load(from + u * MOE_UNIT + v * LANES) * inverse);
        narrow_unit(units[u].q, rounded, order);
    }
}

/* Whether they have no magnitude between 0 and their largest. */
MOE_INLINE bool is_flat(int8_format f, const float *from, float largest) {
    vi between = {0};
    UNROLL
    for (int64_t i = 0; i < step_inputs(f); i += LANES) {
        vf magnitudes = (vf)vi_magnitude(vf_load(from + i));
        between |= (magnitudes > 0) & (magnitudes < largest);
    }
    return vi_largest(between & 1) == 0;
}

/* `order`, if not NULL, says which of each 16 activations goes where. */
MOE_INLINE void encode_int8(moe_encoding encoding, const uint8_t order[16], int8_unit *units,
                            const float *from, int64_t n) {
    const int8_format f = format_for(encoding, false, 0);
    const int64_t length = step_inputs(f);
    for (int64_t first = 0; first < n; first += length, units += length / MOE_UNIT) {
        /* As integers, a NaN is the largest of all. */
        vi magnitudes = {0};
        UNROLL
        for (int64_t i = 0; i < length; i += LANES)
            magnitudes = vi_max(magnitudes, vi_magnitude(vf_load(from + first + i)));
        float largest = moe_bits_float((uint32_t)vi_largest(magnitudes));
        int32_t steps = 127;
        round_units(f, order, units, from + first, largest, steps);
        UNROLL
        for (int64_t u = 0; u < length / MOE_UNIT; u++)
            steps = (int32_t)moe_min(steps, dot_safe_steps(f, units[u].q));
        if (steps < 127) {
            /* Any number holds flat values, and a power of two keeps their step exact too. */
            steps = is_flat(f, from + first, largest) ? 32 : steps;
            round_units(f, order, units, from + first, largest, steps);
        }
        sum_units(f, units, largest * (1 / (float)steps));
    }
}

#endif
