/* Grids, the codebooks of GGUF's IQ1, IQ2 and IQ3 types. An index picks a point, which gives four
 * or eight inputs a code each. A sign is then set above each code, and the two pick a table's
 * entry.
 */
#ifndef MOE_KERNELS_GRID_H
#define MOE_KERNELS_GRID_H

#include "kernels/encoding.h"

/* Which inputs share a sign. */
typedef enum moe_signs {
    MOE_SIGNS_BY_INPUT,
    MOE_SIGNS_EVEN, /* likewise, but of eight only seven are kept: an even number of them are set */
    MOE_SIGNS_BY_POINT,
    MOE_SIGNS_BY_UNIT,
} moe_signs;

typedef struct moe_grid {
    /* A point has its first four codes in the low nibbles of its bytes, and any others above. */
    const uint32_t *points;
    int inputs;    /* of a point */
    int high_bits; /* of an index, above its low eight */
    moe_signs signs;
    /* Optional: a byte for the first half of each point's codes, and then one for the second. */
    const uint8_t *planes;
} moe_grid;

extern const uint32_t moe_iq1_points[2048], moe_iq2_xxs_points[256], moe_iq2_xs_points[512],
    moe_iq2_s_points[1024], moe_iq3_xxs_points[256], moe_iq3_s_points[512];

extern uint8_t moe_iq2_xxs_planes[2 * 256], moe_iq2_xs_planes[2 * 512], moe_iq2_s_planes[2 * 1024],
    moe_iq3_xxs_planes[2 * 256], moe_iq3_s_planes[2 * 512];

/* Works those out, once. */
void moe_fill_planes(void);

MOE_INLINE int moe_unit_points(const moe_grid *g) {
    return MOE_UNIT / g->inputs;
}

MOE_INLINE bool moe_has_sign_word(const moe_grid *g) {
    return g->signs == MOE_SIGNS_BY_INPUT || g->signs == MOE_SIGNS_EVEN;
}

/* Packed, a unit's words are the low bytes of its indices and then any word of signs, in the order
 * of MOE_BITS_BY_QUAD. The rest are its extras, a string of bits: the high bits of each index, with
 * any sign of that point after them; the multipliers; and any sign of the unit. The first four take
 * the place of the eighth signs, if those are not kept, and the others fill bytes. */
typedef struct moe_extras {
    int point_bits;             /* from one point's to the next */
    int multipliers, unit_sign; /* where these start */
    int among_signs, bytes;
} moe_extras;

MOE_INLINE moe_extras moe_extras_for(const moe_grid *g, int multiplier_bits) {
    int point_bits = g->high_bits + (g->signs == MOE_SIGNS_BY_POINT);
    int multipliers = point_bits * moe_unit_points(g), unit_sign = multipliers + multiplier_bits;
    int among_signs = g->signs == MOE_SIGNS_EVEN ? 4 : 0;
    return (moe_extras){point_bits, multipliers, unit_sign, among_signs,
                        (unit_sign + (g->signs == MOE_SIGNS_BY_UNIT) - among_signs + 7) / 8};
}

#endif
