/* From a grid's indices and signs to quads, in place or packed. */
#ifndef MOE_KERNELS_SIMD_GGUF_GRIDS_POINTS_H
#define MOE_KERNELS_SIMD_GGUF_GRIDS_POINTS_H

#include "kernels/simd/tile/int8.h"

typedef struct grid_unit {
    /* Without high bits, vectors of words with an index in each byte. With them, pairs of vectors
     * with one in each half: points 0 and 2, and then 1 and 3. */
    const uint8_t *indices;
    int64_t bytes_apart; /* of those vectors */
    vu signs;            /* as MOE_BITS_BY_QUAD has them; or the extras, if inputs share them */
    vu points[4];        /* the latest that were looked up, or the two planes of those */
} grid_unit;

#define GRID_VECTORS 4

#ifdef HAS_BIT_FIELDS

/* Such a grid is looked up in its planes, 64 indices at once. A pair of vectors then has the low
 * bytes of four indices, and their high ones. */
MOE_INLINE bool has_planes(const moe_packing *p) {
    return p->grid.planes != NULL;
}

/* The entries of a plane, of 64 << levels, with a tree of choices over its pieces. */
MOE_INLINE vu look_up_plane(const uint8_t *plane, int levels, vu lows, vu highs) {
    vu found[16];
    UNROLL
    for (int64_t i = 0; i < 1 << levels; i++)
        found[i] = vu8_look_up_64((vu)vi_load(plane + 64 * i), lows);
    UNROLL
    for (int level = 0; level < levels; level++) {
        UNROLL
        for (int64_t i = 0; i < 1 << (levels - 1 - level); i++)
            found[i] = vu8_choose(level < 2 ? lows : highs, (level + 6) % 8, found[2 * i],
                                  found[2 * i + 1]);
    }
    return found[0];
}

MOE_INLINE void planar_pair(const moe_packing *p, grid_unit *unit, int pair, vu quads[2]) {
    const int top = p->bits - 1, point = 8 * pair / p->grid.inputs, wide = p->grid.high_bits > 0;
    if (point % 4 == 0) {
        const uint8_t *lows = unit->indices + (point / 4 << wide) * unit->bytes_apart;
        UNROLL
        for (int i = 0; i < 2; i++)
            unit->points[i] = look_up_plane(p->grid.planes + (i * 256 << p->grid.high_bits),
                                            2 + p->grid.high_bits, (vu)vi_load(lows),
                                            (vu)vi_load(lows + wide * unit->bytes_apart));
    }
    uint8_t table[16]; /* whatever lies above a sign */
    UNROLL
    for (int i = 0; i < 16; i++)
        table[i] = p->table[i % (2 << top)];
    UNROLL
    for (int i = 0; i < 2; i++) {
        const int quad = 2 * pair + i;
        const uint32_t byte = (uint32_t)(4 * quad / p->grid.inputs % 4) * 0x08080808;
        const uint32_t mask = ((1U << top) - 1) * 0x01010101;
        const vu codes = p->grid.inputs == 8
                             ? vu8_bit_fields(unit->points[i], byte + 0x06040200)
                             : vu8_choose((vu)vi_set(0x01010000), 0,
                                          vu8_bit_fields(unit->points[0], byte + 0x04000400),
                                          vu8_bit_fields(unit->points[1], byte + 0x04000400));
        const vu signs = shift_bits(unit->signs, quad % 2 * 4 + quad / 2, top);
        quads[i] = vu8_look_up_64(vu_repeat_part(table), (codes & mask) | (signs & ~mask));
    }
}

#else
#define has_planes(p) false
#define planar_pair(p, unit, pair, quads) (void)0
#endif

/* Writes the indices of four points. `highs` starts with the high bits of the first. */
MOE_INLINE void widen_indices(const moe_packing *p, vu lows, vu highs, vu to[2]) {
    const int apart = moe_extras_of(p).point_bits;
#ifdef HAS_BIT_FIELDS
    if (has_planes(p)) {
        to[0] = lows;
        to[1] = vu8_bit_fields(highs, 0x03020100U * (uint32_t)apart);
        return;
    }
#endif
    const uint32_t mask = ((1U << p->grid.high_bits) - 1) * 0x01000100;
    vu both = vu_join(highs, highs << (16 - 2 * apart));
    to[0] = (lows & 0x00ff00ff) | (both << 8 & mask);
    to[1] = (vu)((vu16)lows >> 8) | (both << (8 - apart) & mask);
}

/* Puts the eighth signs, which make each number of them even, in the top four bits. */
MOE_INLINE vu complete_signs(vu signs) {
    vu sums = signs ^ signs << 16;
    sums ^= sums << 8;
    return signs ^ ((sums ^ sums << 4) & 0xf0000000);
}

/* Four points of the unit, from that one on. */
MOE_INLINE void look_up_points(const moe_packing *p, grid_unit *unit, int first) {
    if (p->grid.high_bits == 0) {
        vu_gather(p->grid.points, unit->indices + first / 4 * unit->bytes_apart, 4, unit->points);
        return;
    }
    UNROLL
    for (int i = 0; i < 2; i++) {
        vu pair[2];
        vu_gather(p->grid.points, unit->indices + (first / 2 + i) * unit->bytes_apart, 2, pair);
        unit->points[i] = pair[0];
        unit->points[i + 2] = pair[1];
    }
}

/* The quads of that eight of the unit's inputs. They are taken in order. */
MOE_INLINE void grid_pair(const moe_packing *p, grid_unit *unit, int pair, vu quads[2]) {
    const int top = p->bits - 1, point = 8 * pair / p->grid.inputs;
    if (has_planes(p)) {
        planar_pair(p, unit, pair, quads);
        return;
    }
    if (point % 4 == 0)
        look_up_points(p, unit, point);
    if (p->grid.inputs == 4) {
        UNROLL
        for (int i = 0; i < 2; i++)
            quads[i] = vu8_look_up(p->table, unit->points[point % 4 + i] |
                                                 quad_bits(unit->signs, 2 * pair + i, top));
        return;
    }
    const moe_extras extras = moe_extras_of(p);
    const int shared =
        p->grid.signs == MOE_SIGNS_BY_UNIT ? extras.unit_sign : (pair + 1) * extras.point_bits - 1;
    vu signs = moe_has_sign_word(&p->grid) ? shift_bits(unit->signs, pair, top)
                                           : (vu)((vi)(unit->signs << (31 - shared)) >> 31);
    vu codes = unit->points[point] | (signs & 0x11111111U << top);
    quads[0] = vu8_look_up_low(p->table, codes);
    quads[1] = vu8_look_up_low(p->table, codes >> 4);
}

/* `bits` starts with those of the group's multiplier. */
MOE_INLINE group_terms grid_terms(const moe_packing *p, vf factor, vu bits) {
    vi multiplier = (vi)(bits & ((1U << p->multiplier_bits) - 1));
    if (joins_pairs(format_of(p)))
        return multiplied_terms(format_of(p), factor * p->odd_unit, 2 * multiplier + 1, (vf){0});
    return (group_terms){.scale = factor * vf_fma(vf_from_int(multiplier), vf_set(2 * p->odd_unit),
                                                  vf_set(p->odd_unit))};
}

#endif
