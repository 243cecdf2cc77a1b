/* The tile of AVX-VNNI, which is one row. Its sums stay in registers. */
#include "kernels/simd/tile/one_row.h"

MOE_INLINE void tile_group(int8_format f, const panel_unit *units, const int8_unit *x, int group,
                           vf sums[PANEL_VECTORS]) {
    vi totals[PANEL_VECTORS];
    UNROLL
    for (int v = 0; v < PANEL_VECTORS; v++)
        totals[v] = units->starts[group / 16][v];
    UNROLL
    for (int input = group; input < group + f.group; input += 4) {
        const vi *quads = units[input / MOE_UNIT].quads[input % MOE_UNIT / 4];
        const vi activations = broadcast_word(x[input / MOE_UNIT].unsigned_q + input % MOE_UNIT);
        UNROLL
        for (int v = 0; v < PANEL_VECTORS; v++)
            // NOLINTNEXTLINE(readability-suspicious-call-argument): the swap is the point
            totals[v] = dot_step(totals[v], activations, quads[v]);
    }
    const row_terms row = terms_at(x, group);
    UNROLL
    for (int v = 0; v < PANEL_VECTORS; v++) {
        const group_terms weights = panel_terms(f, units, group, v);
        sums[v] = add_offset(f, add_scaled(sums[v], totals[v], weights, row), weights, row);
        COMPUTE_HERE(sums[v]);
    }
}

MOE_INLINE void tile_inputs(int8_format f, int inputs, const panel_unit *units, const int8_unit *x,
                            int64_t distance, vf sums[PANEL_VECTORS]) {
    prefetch_units(inputs, x, distance);
    UNROLL
    for (int group = 0; group < inputs; group += f.group)
        tile_group(f, units + group / MOE_UNIT, x + group / MOE_UNIT, group % MOE_UNIT, sums);
}

MOE_INLINE void tile(int8_format f, int rows, const panel_unit *units, const panel_unit *end,
                     const int8_unit **first, int64_t distance, float *out, int64_t out_stride) {
    (void)rows, (void)out_stride;
    const int8_unit *x = first[0];
    vf sums[PANEL_VECTORS];
    UNROLL
    for (int v = 0; v < PANEL_VECTORS; v++)
        sums[v] = vf_load(out + v * LANES);
    for (; units < end - 1; units += 2, x += 2)
        tile_inputs(f, 2 * MOE_UNIT, units, x, distance, sums);
    if (f.group <= MOE_UNIT && units < end)
        tile_inputs(f, MOE_UNIT, units, x, distance, sums);
    UNROLL
    for (int v = 0; v < PANEL_VECTORS; v++)
        vf_store(out + v * LANES, sums[v]);
}

void INSTALL(moe_kernels *kernels) {
    kernels->multiply_panel = multiply_panel;
}
