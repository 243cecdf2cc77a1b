/* The tile of an ISA whose dot product takes one instruction: several rows share each load of the
 * weights, and their sums stay in memory. Its file defines TILE_ROWS. */
#ifndef MOE_KERNELS_SIMD_TILE_TALL_H
#define MOE_KERNELS_SIMD_TILE_TALL_H

#include "kernels/simd/tile/loop.h"

MOE_INLINE void prepare_panel(int8_format f, int8_panel *panel, int64_t inputs) {
    (void)f, (void)panel, (void)inputs;
}

MOE_INLINE void tile_group(int8_format f, int rows, const panel_unit *units,
                           const int8_unit *const *x, int group, float *out, int64_t out_stride) {
    group_sums sums[PANEL_VECTORS];
    UNROLL
    for (int input = group; input < group + f.group; input += 4) {
        const vi *quads = units[input / MOE_UNIT].quads[input % MOE_UNIT / 4];
        /* Whichever are fewer, rows or vectors, stay in registers. */
        UNROLL
        for (int i = 0; i < rows * PANEL_VECTORS; i++) {
            const int r = TILE_ROWS < PANEL_VECTORS ? i % rows : i / PANEL_VECTORS;
            const int v = TILE_ROWS < PANEL_VECTORS ? i / rows : i % PANEL_VECTORS;
            vi weights = quads[v];
            if (TILE_ROWS < PANEL_VECTORS)
                COMPUTE_HERE(weights);
            feed_row(f, &sums[v], r, input, weights, quad_at(x[r], input),
                     run_start(f, x[r], input));
        }
    }
    UNROLL
    for (int r = 0; r < rows; r++) {
        row_terms terms = terms_at(x[r], group);
        UNROLL
        for (int v = 0; v < PANEL_VECTORS; v++) {
            float *sum = out + r * out_stride + v * LANES;
            vf_store(sum, add_group(f, vf_load(sum), &sums[v], r, group,
                                    panel_terms(f, units, group, v), terms));
        }
    }
}

MOE_INLINE void tile(int8_format f, int rows, const panel_unit *units, const panel_unit *end,
                     const int8_unit **first, int64_t distance, float *out, int64_t out_stride) {
    (void)distance;
    const int count = step_inputs(f) / MOE_UNIT;
    do {
        UNROLL
        for (int group = 0; group < step_inputs(f); group += f.group)
            tile_group(f, rows, units, first, group, out, out_stride);
        UNROLL
        for (int r = 0; r < rows; r++)
            first[r] += count;
    } while ((units += count) < end);
}

#endif
