/* A panel is one chunk of decoded weights, as wide as a register tile, in the L1 cache. Every
 * quantized kernel with many rows, in place or packed, fills panels and hands them over here. */
#ifndef MOE_KERNELS_SIMD_TILE_PANEL_H
#define MOE_KERNELS_SIMD_TILE_PANEL_H

#include "kernels/simd/tile/int8.h"

#define PANEL_COLUMNS (PANEL_VECTORS * LANES)

/* As in an int8_unit, what belongs to a run or a group is at the half where that begins. A
 * joined pair has its scale at the second. */
typedef struct panel_unit {
    vi quads[MOE_UNIT / 4][PANEL_VECTORS];
    vf scales[2][PANEL_VECTORS], offsets[2][PANEL_VECTORS];
    vi multipliers[DOT_JOINS_PAIRS ? 2 : 0][PANEL_VECTORS];
    dot_sum starts[DOT_SWAP_LIMIT ? 2 : 0][PANEL_VECTORS]; /* the tile's own */
} panel_unit;

typedef struct int8_panel {
    panel_unit units[MOE_CHUNK / MOE_UNIT];
} int8_panel;

/* A quad as a panel holds it. */
MOE_INLINE vi panel_weights(int8_format f, vi quads) {
    return dot_swaps(f) ? (vi)((vu8)quads - (uint8_t)(f.zero << f.zero_shift))
                        : dot_weights(f, quads);
}

/* In these, `input` counts from the start of that unit. */
MOE_INLINE void put_quad(int8_format f, panel_unit *unit, int input, int64_t vector, vi quads) {
    unit[input / MOE_UNIT].quads[input % MOE_UNIT / 4][vector] = panel_weights(f, quads);
}

MOE_INLINE void put_terms(int8_format f, panel_unit *unit, int input, int64_t vector,
                          group_terms terms) {
    if (joins_pairs(f))
        unit->multipliers[input / 16][vector] = terms.multiplier;
    if (!joins_pairs(f) || input > 0)
        unit->scales[input / 16][vector] = terms.scale;
    if (f.has_offset)
        unit->offsets[input / 16][vector] = terms.offset;
}

MOE_INLINE group_terms panel_terms(int8_format f, const panel_unit *unit, int input,
                                   int64_t vector) {
    return (group_terms){.scale = unit->scales[input / 16][vector],
                         .offset = f.has_offset ? unit->offsets[input / 16][vector] : (vf){0}};
}

/* Where a panel lies in its job. */
typedef struct panel_place {
    moe_range inputs;
    int64_t column;
    /* Bytes to prefetch, a few at a time, while it is multiplied. */
    const void *upcoming;
    int64_t upcoming_bytes;
} panel_place;

/* The job's multiply_panel, for f32 rows. */
moe_panel_multiplier BASE_ISA_NAME(multiply_panel_exactly);

#endif
