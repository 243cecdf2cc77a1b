/* What the tiles of ISAs with DOT_SWAP_LIMIT share. They are one row. Swapped, the weights are
 * operands in memory, so a tile needs one broadcast for every four products, and no load. */
#ifndef MOE_KERNELS_SIMD_TILE_ONE_ROW_H
#define MOE_KERNELS_SIMD_TILE_ONE_ROW_H

#define TILE_ROWS 1
#include "kernels/simd/tile/loop.h"

/* What undoes the 128 that was added to each activation of a run. Weights are added as bytes while
 * they fit. */
MOE_INLINE dot_sum start_of(int8_format f, const panel_unit *units, int run, int v) {
    const int stretch = (int)moe_min(dot_run(f), 4 * 128 / f.max_weight);
    dot_sum sum = {0};
    vu8 bytes = {0};
    UNROLL
    for (int input = run; input < run + dot_run(f); input += 4) {
        bytes += (vu8)units[input / MOE_UNIT].quads[input % MOE_UNIT / 4][v];
        if ((input + 4) % stretch == 0) {
            sum = dot_step(sum, (vi)((vu8){0} + 128), (vi)bytes);
            bytes = (vu8){0};
        }
    }
    return -sum;
}

MOE_INLINE void prepare_panel(int8_format f, int8_panel *panel, int64_t inputs) {
    const int length = (int)moe_max(dot_run(f), MOE_UNIT);
    const panel_unit *end = panel->units + inputs / MOE_UNIT;
    for (panel_unit *unit = panel->units; dot_swaps(f) && unit < end; unit += length / MOE_UNIT) {
        UNROLL
        for (int i = 0; i < length / dot_run(f) * PANEL_VECTORS; i++) {
            const int v = i % PANEL_VECTORS, run = i / PANEL_VECTORS * dot_run(f);
            unit->starts[run / 16][v] = start_of(f, unit, run, v);
        }
    }
}

/* A row is soon over, so the next is prefetched, into the L1 cache: that many inputs, from the unit
 * that lies `distance` bytes after x. */
MOE_INLINE void prefetch_units(int inputs, const int8_unit *x, int64_t distance) {
    const int64_t bytes = inputs / MOE_UNIT * (int64_t)sizeof *x;
    UNROLL
    for (int64_t byte = 0; byte < bytes; byte += MOE_CACHE_LINE)
        __builtin_prefetch(moe_hint_address(x, distance + byte), 0, 3);
}

#endif
