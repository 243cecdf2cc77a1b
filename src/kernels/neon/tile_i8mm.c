/* The tile of I8MM. smmla multiplies eight inputs of two rows by those of two columns, so a vector
 * of sums is a square: two columns of one row, then the same two of the next. Each lane goes
 * through the arithmetic of simd/tile/int8.h, and gets the bits that sdot gives. */
#define TILE_ROWS 4
#include "kernels/simd/tile/loop.h"

#define ROW_PAIRS (TILE_ROWS / 2)
#define SQUARES (2 * PANEL_VECTORS)

/* The first halves of two vectors, or the second. */
MOE_INLINE vi halves_of(vi a, vi b, int half) {
    return (vi)(half ? vzip2q_s64((int64x2_t)a, (int64x2_t)b)
                     : vzip1q_s64((int64x2_t)a, (int64x2_t)b));
}

/* Where the prepared panel has eight inputs of a square's columns. Sixteen are neighbours, which
 * one instruction loads. */
#define OCTET(units, input, square)                                                                \
    (units)[(input) / MOE_UNIT]                                                                    \
        .quads[(input) % MOE_UNIT / 16 * 4 + (square) / 2][(square) % 2 * 2 + (input) / 8 % 2]

MOE_INLINE void pair_quads(panel_unit *unit, int first) {
    vi quads[4][PANEL_VECTORS];
    UNROLL
    for (int i = 0; i < 4 * PANEL_VECTORS; i++)
        quads[i / PANEL_VECTORS][i % PANEL_VECTORS] =
            unit->quads[first / 4 + i / PANEL_VECTORS][i % PANEL_VECTORS];
    UNROLL
    for (int i = 0; i < 2 * SQUARES; i++) {
        const int square = i / 2, quad = i % 2 * 2;
        const vi a = quads[quad][square / 2], b = quads[quad + 1][square / 2];
        OCTET(unit, first + 4 * quad, square) = square % 2 ? vzip2q_s32(a, b) : vzip1q_s32(a, b);
    }
}

/* The scales or the offsets of a square's columns, for both its rows. */
MOE_INLINE vf repeated(const vf terms[PANEL_VECTORS], int square) {
    return (vf)halves_of((vi)terms[square / 2], (vi)terms[square / 2], square % 2);
}

/* A unit with one group has room to hold them so. */
MOE_INLINE void repeat_terms(vf terms[2][PANEL_VECTORS]) {
    UNROLL
    for (int square = SQUARES - 1; square >= 0; square--)
        terms[square / PANEL_VECTORS][square % PANEL_VECTORS] = repeated(terms[0], square);
}

MOE_INLINE vf square_terms(int8_format f, const vf terms[2][PANEL_VECTORS], int group, int square) {
    return f.group < MOE_UNIT ? repeated(terms[group / 16], square)
                              : terms[square / PANEL_VECTORS][square % PANEL_VECTORS];
}

MOE_INLINE void prepare_panel(int8_format f, int8_panel *panel, int64_t inputs) {
    const int length = step_inputs(f);
    const panel_unit *end = panel->units + inputs / MOE_UNIT;
    for (panel_unit *unit = panel->units; unit < end; unit += length / MOE_UNIT) {
        UNROLL
        for (int first = 0; first < length; first += 16)
            pair_quads(unit + first / MOE_UNIT, first % MOE_UNIT);
        if (f.group >= MOE_UNIT)
            repeat_terms(unit->scales);
        if (f.group >= MOE_UNIT && f.has_offset)
            repeat_terms(unit->offsets);
    }
}

MOE_INLINE vf for_both_columns(const float *first, const float *second) {
    return vcombine_f32(vld1_dup_f32(first), vld1_dup_f32(second));
}

typedef struct tile_sums {
    vf squares[ROW_PAIRS][SQUARES];
} tile_sums;

/* `x` has an even number of rows. */
MOE_INLINE void tile_group(int8_format f, int pairs, const panel_unit *units,
                           const int8_unit *const *x, int group, tile_sums *sums) {
    vi activations[ROW_PAIRS][64 / 8];
    row_terms rows[ROW_PAIRS];
    UNROLL
    for (int64_t p = 0; p < pairs; p++) {
        const int8_unit *a = x[2 * p], *b = x[2 * p + 1];
        UNROLL
        for (int i = 0; i < f.group / 8; i++) {
            const int input = group + i / 2 * 16, unit = input / MOE_UNIT;
            activations[p][i] = halves_of(vi_load(a[unit].q + input % MOE_UNIT),
                                          vi_load(b[unit].q + input % MOE_UNIT), i % 2);
        }
        rows[p] = (row_terms){for_both_columns(&a->step, &b->step),
                              for_both_columns(&a->totals[group / 16], &b->totals[group / 16])};
    }
    UNROLL
    for (int s = 0; s < SQUARES; s++) {
        vi totals[ROW_PAIRS] = {{0}};
        UNROLL
        for (int i = 0; i < f.group / 8; i += 2) {
            const vi weights[2] = {OCTET(units, group + 8 * i, s),
                                   OCTET(units, group + 8 * i + 8, s)};
            UNROLL
            for (int j = 0; j < 2 * pairs; j++)
                totals[j / 2] = vmmlaq_s32(totals[j / 2], (int8x16_t)activations[j / 2][i + j % 2],
                                           (int8x16_t)weights[j % 2]);
        }
        const group_terms terms = {
            .scale = square_terms(f, units->scales, group, s),
            .offset = f.has_offset ? square_terms(f, units->offsets, group, s) : (vf){0}};
        UNROLL
        for (int p = 0; p < pairs; p++) {
            vf *sum = &sums->squares[p][s];
            *sum = add_offset(f, add_scaled(*sum, totals[p], terms, rows[p]), terms, rows[p]);
            COMPUTE_HERE(*sum);
        }
    }
}

/* An odd row is paired with itself. */
MOE_INLINE void tile(int8_format f, int rows, const panel_unit *units, const panel_unit *end,
                     const int8_unit **first, int64_t distance, float *out, int64_t out_stride) {
    (void)distance;
    const int count = step_inputs(f) / MOE_UNIT, pairs = (rows + 1) / 2;
    const int8_unit *x[TILE_ROWS];
    float *outs[TILE_ROWS];
    UNROLL
    for (int r = 0; r < TILE_ROWS; r++) {
        x[r] = first[moe_min(r, rows - 1)];
        outs[r] = out + moe_min(r, rows - 1) * out_stride;
    }
    tile_sums sums;
    UNROLL
    for (int i = 0; i < pairs * SQUARES; i++) {
        const int pair = i / SQUARES, s = i % SQUARES;
        const int64_t p = pair, at = (int64_t)s / 2 * LANES;
        sums.squares[p][s] =
            (vf)halves_of(vi_load(outs[2 * p] + at), vi_load(outs[2 * p + 1] + at), s % 2);
    }
    do {
        UNROLL
        for (int group = 0; group < step_inputs(f); group += f.group)
            tile_group(f, pairs, units, x, group, &sums);
        UNROLL
        for (int r = 0; r < 2 * pairs; r++)
            x[r] += count;
    } while ((units += count) < end);
    UNROLL
    for (int64_t i = 0; i < (int64_t)rows * PANEL_VECTORS; i++) {
        const int64_t r = i / PANEL_VECTORS, v = i % PANEL_VECTORS;
        const vf *squares = &sums.squares[r / 2][2 * v];
        vf_store(outs[r] + v * LANES, (vf)halves_of((vi)squares[0], (vi)squares[1], (int)(r % 2)));
    }
}

void INSTALL(moe_kernels *kernels) {
    kernels->multiply_panel = multiply_panel;
}
