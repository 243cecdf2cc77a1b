/* kernels.h, and what the formats with a grid share beside it. A block's words are all turned on
 * their side first, since the indices are looked up from memory. */
#ifndef MOE_KERNELS_SIMD_GGUF_GRIDS_KERNELS_H
#define MOE_KERNELS_SIMD_GGUF_GRIDS_KERNELS_H

#include "kernels/simd/gguf/grids/points.h"
#include "kernels/simd/gguf/kernels.h"

/* `indices` and `signs` are those of a grid_unit. `multipliers` starts with the first group's. */
MOE_INLINE void emit_grid_unit(int rows, sink *to, size_t unit, const vu *indices, vu signs,
                               vf factor, vu multipliers) {
    grid_unit points = {
        .indices = (const uint8_t *)indices, .bytes_apart = sizeof *indices, .signs = signs};
    UNROLL
    for (int half = 0; half < MOE_UNIT; half += FORMAT.group) {
        vu quads[8];
        UNROLL
        for (int input = 0; input < FORMAT.group; input += 8)
            grid_pair(PACKING, &points, (half + input) / 8, quads + input / 4);
        emit_group(
            rows, to, unit, half, quads,
            grid_terms(PACKING, factor, multipliers >> half / 16 * PACKING->multiplier_bits));
    }
}

/* From the low seven bits of each byte, whose eighth is clear. */
MOE_INLINE vu even_signs(vu bytes) {
    return complete_signs(bits_by_quad(bytes));
}

/* From four runs of seven bits. Adding the bits above a run to themselves opens a gap there. */
MOE_INLINE vu xxs_signs(vu word) {
    word &= 0x0fffffff;
    UNROLL
    for (int gap = 7; gap < 24; gap += 8)
        word += word & UINT32_MAX << gap;
    return even_signs(word);
}

#endif
