/* The indices, signs and extras of a packed grid, as kernels/grid.h lays them out. */
#ifndef MOE_KERNELS_SIMD_PACKED_GRID_H
#define MOE_KERNELS_SIMD_PACKED_GRID_H

#include "kernels/simd/gguf/grids/points.h"
#include "kernels/simd/packed/cursor.h"

/* Those of one unit. */
typedef struct band_indices {
    vu words[BAND_VECTORS][GRID_VECTORS];
} band_indices;

/* So many of a grid's extras, from `first` on, and perhaps more. */
MOE_INLINE vu load_extras(const moe_packing *p, packed_cursor at, int first, int count) {
    const moe_extras extras = moe_extras_of(p);
    vu bits = {0};
    if (first < extras.among_signs)
        bits = (vu)vi_load(word_at(at, moe_unit_points(&p->grid) / 4)) >> (28 + first);
    UNROLL
    for (int byte = 0; byte < extras.bytes; byte++) {
        const int start = extras.among_signs + 8 * byte;
        const size_t line = at.input / MOE_UNIT * (size_t)extras.bytes + (size_t)byte;
        if (start < first + count && first < start + 8)
            bits |= shift_bits((vu)vi_load_u8(line_at(at, at.lines.multipliers[0], line, 1)), first,
                               start);
    }
    return bits;
}

MOE_INLINE bool has_wide_indices(const moe_packing *p) {
    return p->kind == MOE_CODE_GRID && p->grid.high_bits > 0;
}

/* Indices go through memory, and take long to come back, so several units' are written before any
 * is looked up. */
MOE_INLINE void write_indices(const moe_packing *p, packed_cursor at, band_indices *to) {
    const moe_extras extras = moe_extras_of(p);
    UNROLL
    for (at.vector = 0; at.vector < BAND_VECTORS; at.vector++) {
        vu highs = load_extras(p, at, 0, extras.multipliers);
        UNROLL
        for (int64_t word = 0; word < moe_unit_points(&p->grid) / 4; word++)
            widen_indices(p, (vu)vi_load(word_at(at, word)),
                          highs >> (4 * (int)word * extras.point_bits),
                          to->words[at.vector] + 2 * word);
    }
}

MOE_INLINE grid_unit load_grid_unit(const moe_packing *p, packed_cursor at) {
    const moe_extras extras = moe_extras_of(p);
    grid_unit unit = {.indices = word_at(at, 0), .bytes_apart = (int64_t)4 * MOE_BAND};
    if (has_wide_indices(p))
        unit = (grid_unit){.indices = (const uint8_t *)at.indices->words[at.vector],
                           .bytes_apart = sizeof(vu)};
    unit.signs = moe_has_sign_word(&p->grid)
                     ? (vu)vi_load(word_at(at, moe_unit_points(&p->grid) / 4))
                     : load_extras(p, at, 0,
                                   p->grid.signs == MOE_SIGNS_BY_UNIT ? extras.unit_sign + 1
                                                                      : extras.multipliers);
    if (p->grid.signs == MOE_SIGNS_EVEN)
        unit.signs = complete_signs(unit.signs);
    return unit;
}

#endif
