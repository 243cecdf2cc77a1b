/* The arithmetic that every quantized format shares, against int8 activations.
 *
 * A lane is a column. The integer sum of a group is exact, in any order; groups are then scaled and
 * added in ascending order by add_group. So every kernel gives the same bits, fused or tiled.
 *
 * The ISA's dot.h sums a group in runs of dot_run inputs:
 *
 *   dot_start_word   what the encoder keeps for a run, from the sums of its activations
 *   dot_start        the sum to begin from, which undoes the weights' zero, from that word
 *   dot_weights      a quad as dot_step takes it
 *   dot_step         adds one quad's products
 *   dot_end          the run's sum in 32 bits
 *   dot_safe_steps   127, or fewer for activations whose sums would overflow
 *   dot_end_times    dot_end times what dot_multiplier made of an integer
 *   UPRIGHT_ROWS     up to so many rows, turning their sums costs less than turning the weights
 *   SHORTEST_RUN     the least dot_run
 *   DOT_SWAP_LIMIT   up to this max_weight, the tile gives dot_step activations plus 128 as its
 *                    weights, and weights less their zero as its activations
 *   DOT_JOINS_PAIRS  1 if a pair of groups is best joined in integers, and scaled as one */
#ifndef MOE_KERNELS_SIMD_TILE_INT8_H
#define MOE_KERNELS_SIMD_TILE_INT8_H

#include "kernels/simd/vector/vector.h"

/* 32 activations, each about step * q, with q from -127 to 127. */
typedef struct int8_unit {
    int8_t q[MOE_UNIT];
    float step;      /* in the first of the units that share it; NaN if they have a NaN */
    float totals[2]; /* step * the sum of q, of the groups that begin at q[0] and q[16] */
    int32_t starts[MOE_UNIT / SHORTEST_RUN];           /* dot_start_word, where a run begins */
    int32_t group_start[SHORTEST_RUN < 16];            /* what those of a group come to */
    uint8_t unsigned_q[DOT_SWAP_LIMIT ? MOE_UNIT : 0]; /* q + 128 */
} int8_unit;

MOE_INLINE bool dot_swaps(int8_format f) {
    return f.max_weight <= DOT_SWAP_LIMIT;
}

MOE_INLINE bool joins_pairs(int8_format f) {
    return DOT_JOINS_PAIRS && f.has_pairs;
}

/* The activations that share a step: a group, but at least a unit. */
MOE_INLINE int step_inputs(int8_format f) {
    return f.group > MOE_UNIT ? f.group : MOE_UNIT;
}

/* As a float, because Zen's load unit does that alone, while the integer form takes an ALU too. */
MOE_INLINE vi broadcast_word(const void *from) {
    float word;
    memcpy(&word, from, sizeof word);
    return (vi)vf_set(word);
}

/* In these, `input` counts from the first unit of a step, at x. */
MOE_INLINE vi run_start(int8_format f, const int8_unit *x, int input) {
    if (f.has_offset || input % dot_run(f) != 0)
        return (vi){0};
    return dot_start(f,
                     broadcast_word(&x[input / MOE_UNIT].starts[input % MOE_UNIT / SHORTEST_RUN]));
}

MOE_INLINE vi quad_at(const int8_unit *x, int input) {
    return broadcast_word(x[input / MOE_UNIT].q + input % MOE_UNIT);
}

/* What a group's weights have beside their q. */
typedef struct group_terms {
    vf scale, offset;
    vi multiplier; /* if pairs are joined; the scale is then without it */
} group_terms;

MOE_INLINE group_terms multiplied_terms(int8_format f, vf factor, vi multiplier, vf offset) {
    if (joins_pairs(f))
        return (group_terms){factor, offset, dot_multiplier(multiplier)};
    return (group_terms){.scale = factor * vf_from_int(multiplier), .offset = offset};
}

/* What its activations have beside theirs. */
typedef struct row_terms {
    vf step, total;
} row_terms;

MOE_INLINE row_terms terms_at(const int8_unit *x, int input) {
    return (row_terms){vf_set(x->step), vf_set(x->totals[input / 16])};
}

MOE_INLINE vf add_scaled(vf sum, vi total, group_terms weights, row_terms row) {
    return vf_fma(vf_from_int(total), weights.scale * row.step, sum);
}

MOE_INLINE vf add_offset(int8_format f, vf sum, group_terms weights, row_terms row) {
    return f.has_offset ? vf_fma(weights.offset, row.total, sum) : sum;
}

/* Of any register tile. */
#define MOST_ROWS 8

/* The sums of one vector of columns, fed with a group's quads in order. */
typedef struct group_sums {
    dot_sum partial[MOST_ROWS];
    vi total[MOST_ROWS], joined[MOST_ROWS];
} group_sums;

/* The weights have been through dot_weights. `start` matters only where a run begins. */
MOE_INLINE void feed_row(int8_format f, group_sums *sums, int r, int input, vi weights,
                         vi activations, vi start) {
    sums->partial[r] =
        dot_step(input % dot_run(f) == 0 ? (dot_sum)start : sums->partial[r], weights, activations);
    if ((input + 4) % dot_run(f) == 0) {
        vi run = dot_end(sums->partial[r]);
        sums->total[r] = input % f.group < dot_run(f) ? run : sums->total[r] + run;
        if (f.group > 2 * dot_run(f))
            COMPUTE_HERE(sums->total[r]);
    }
}

MOE_INLINE void feed_quad(int8_format f, int rows, group_sums *sums, const int8_unit *const *x,
                          int input, vi quads) {
    vi weights = dot_weights(f, quads);
    UNROLL
    for (int r = 0; r < rows; r++)
        feed_row(f, sums, r, input, weights, quad_at(x[r], input), run_start(f, x[r], input));
}

/* The same for a whole group of upright weights: four vectors for each 16 inputs, as load_codes has
 * them. Runs that are shorter than the group are widened at once. */
MOE_INLINE void feed_upright(int8_format f, group_sums *sums, int r, const int8_unit *x, int input,
                             const vu *weights) {
    const bool widens = dot_run(f) < f.group;
    vu v[4] = {{0}};
    UNROLL
    for (int first = 0; first < f.group; first += 16) {
        const vi activations = (vi)vu_repeat_part(x->q + input + first);
        UNROLL
        for (int i = 0; i < 4; i++) {
            const dot_sum sum = dot_step(widens ? (dot_sum){0} : (dot_sum)v[i],
                                         dot_weights(f, (vi)weights[first / 4 + i]), activations);
            v[i] = widens ? v[i] + (vu)dot_end(sum) : (vu)sum;
        }
    }
#define ADD(a, b) (widens ? (a) + (b) : (vu)((dot_sum)(a) + (dot_sum)(b)))
    const vu low = ADD(vu_zip_words(v[0], v[1], 0), vu_zip_words(v[0], v[1], 1));
    const vu high = ADD(vu_zip_words(v[2], v[3], 0), vu_zip_words(v[2], v[3], 1));
    const vu sum = ADD(ADD(vu_zip_pairs(low, high, 0), vu_zip_pairs(low, high, 1)),
                       (vu)(widens ? broadcast_word(x->group_start) : run_start(f, x, input)));
#undef ADD
    sums->partial[r] = (dot_sum)sum;
    sums->total[r] = widens ? (vi)sum : dot_end((dot_sum)sum);
}

/* Adds the group that has just been fed, which starts at that input, to a row's sum. */
MOE_INLINE vf add_group(int8_format f, vf sum, group_sums *sums, int r, int input,
                        group_terms weights, row_terms row) {
    if (joins_pairs(f)) {
        vi total = dot_end_times(sums->partial[r], weights.multiplier);
        sums->joined[r] = input == 0 ? total : sums->joined[r] + total;
        return add_offset(f, input == 0 ? sum : add_scaled(sum, sums->joined[r], weights, row),
                          weights, row);
    }
    return add_offset(f, add_scaled(sum, sums->total[r], weights, row), weights, row);
}

#endif
