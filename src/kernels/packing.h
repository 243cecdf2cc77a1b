/* Packings: what a quantized weight is made of, and where a packed one keeps each piece. Formats
 * that differ only in the order of their bits share a packing, and so its kernels.
 *
 * A packed matrix is a run of bands, each of MOE_BAND columns but the last, which has the rest. A
 * band is a run of chunks, each of MOE_CHUNK inputs but the last. A chunk is a run of lines, and a
 * line holds one element, of 1, 2 or 4 bytes, for each column of the band. So a vector load puts a
 * column in each lane, on any ISA, and nothing is padded. */
#ifndef MOE_KERNELS_PACKING_H
#define MOE_KERNELS_PACKING_H

#include "kernels/grid.h"

#define MOE_BAND 16

/* Every format's block divides this. */
#define MOE_CHUNK 256

/* How a code gives q. */
typedef enum moe_code_kind {
    MOE_CODE_LINEAR, /* it is q */
    MOE_CODE_TABLE,  /* it is an index into `table` */
    MOE_CODE_GRID,   /* the same, but it comes from a point of `grid` and a sign */
    MOE_CODE_WINT2,  /* it stands for four inputs; see formats/wint2.h */
} moe_code_kind;

typedef enum moe_factor_kind {
    MOE_FACTOR_COLUMN,   /* the column's super_scale, which is not in the chunks */
    MOE_FACTOR_F16,      /* two bytes a block */
    MOE_FACTOR_EXPONENT, /* a byte e a block, which means 2^(e - 128) */
    MOE_FACTOR_E4M3,     /* a byte a block: half of its magnitude as fp8, but 0 for 0x7f */
    MOE_FACTOR_TENSOR,   /* from `scales`, with a minimum from `zeros`: see groups.h */
} moe_factor_kind;

/* A weight is scale * (q - zero) - minimum. A group's scale is its block's factor, times its own
 * multiplier if it has one. Its minimum, if it has one, is made in the same way from others. */
typedef struct moe_packing {
    moe_code_kind kind;
    int bits; /* of a code */
    uint8_t table[16];
    moe_grid grid;
    int zero;
    moe_encoding encoding; /* which gives the group */
    moe_factor_kind factor;
    int block;           /* inputs that share a factor, if the chunks hold it */
    int multiplier_bits; /* 0: none; 8: signed; fewer: unsigned */
    float odd_unit;      /* of a grid, whose multiplier m means (2 m + 1) times this */
    bool has_minimum;
    bool times_column; /* A block's factor is multiplied by the column's super_scale. */
} moe_packing;

/* The values of GGUF's IQ4 types, as the `gguf` package gives them, each plus 128. */
/* clang-format off */
#define MOE_IQ4_TABLE {1, 24, 45, 63, 79, 93, 106, 118, 129, 141, 153, 166, 181, 197, 217, 241}

/* Four-bit floats, which are whole numbers when doubled, plus 16. */
#define MOE_E2M1_TABLE {16, 17, 18, 19, 20, 22, 24, 28, 16, 15, 14, 13, 12, 10, 8, 4}

/* What several grids have in common. IQ1's values are -1, 0 and 1, an eighth up or down, and its
 * table has eight times those. IQ2's are 8, 25 and 43. */
#define MOE_GRID_FIELDS .kind = MOE_CODE_GRID, .factor = MOE_FACTOR_F16, .block = 256
#define MOE_GRID_OF(name, ...) .grid = {moe_##name##_points, __VA_ARGS__, moe_##name##_planes}
#define MOE_IQ1_FIELDS MOE_GRID_FIELDS, .bits = 3, .table = {9, 17, 25, 16, 7, 15, 23, 16},        \
    .zero = 16, .multiplier_bits = 3, .odd_unit = 0.125F
#define MOE_IQ2_FIELDS MOE_GRID_FIELDS, .bits = 3, .table = {72, 89, 107, 64, 56, 39, 21, 64},     \
    .zero = 64, .multiplier_bits = 4, .odd_unit = 0.125F

/* One row for each packing: its name, and its fields. */
#define MOE_PLAIN_PACKINGS(ROW)                                                                    \
    ROW(LINEAR2_K, .bits = 2, .encoding = MOE_ENCODING_INT8_BY_16,                                 \
        .factor = MOE_FACTOR_F16, .block = 256, .multiplier_bits = 4, .has_minimum = true)         \
    ROW(LINEAR3_K, .bits = 3, .zero = 4, .encoding = MOE_ENCODING_INT8_BY_16,                      \
        .factor = MOE_FACTOR_F16, .block = 256, .multiplier_bits = 8)                              \
    ROW(LINEAR4, .bits = 4, .zero = 8, .encoding = MOE_ENCODING_INT8_BY_32,                        \
        .factor = MOE_FACTOR_F16, .block = 32)                                                     \
    ROW(LINEAR4_BY_COLUMN, .bits = 4, .zero = 8, .encoding = MOE_ENCODING_INT8_BY_32)              \
    ROW(GROUPED4, .bits = 4, .zero = 8, .encoding = MOE_ENCODING_INT8_BY_32,                       \
        .factor = MOE_FACTOR_TENSOR)                                                               \
    ROW(GROUPED4_ZEROS, .bits = 4, .encoding = MOE_ENCODING_INT8_BY_32,                            \
        .factor = MOE_FACTOR_TENSOR, .has_minimum = true)                                          \
    ROW(LINEAR4_MINIMUM, .bits = 4, .encoding = MOE_ENCODING_INT8_BY_32,                           \
        .factor = MOE_FACTOR_F16, .block = 32, .has_minimum = true)                                \
    ROW(LINEAR4_K, .bits = 4, .encoding = MOE_ENCODING_INT8_BY_32,                                 \
        .factor = MOE_FACTOR_F16, .block = 256, .multiplier_bits = 8, .has_minimum = true)         \
    ROW(LINEAR5, .bits = 5, .zero = 16, .encoding = MOE_ENCODING_INT8_BY_32,                       \
        .factor = MOE_FACTOR_F16, .block = 32)                                                     \
    ROW(LINEAR5_MINIMUM, .bits = 5, .encoding = MOE_ENCODING_INT8_FOR_5_BITS,                      \
        .factor = MOE_FACTOR_F16, .block = 32, .has_minimum = true)                                \
    ROW(LINEAR5_K, .bits = 5, .encoding = MOE_ENCODING_INT8_FOR_5_BITS,                            \
        .factor = MOE_FACTOR_F16, .block = 256, .multiplier_bits = 8, .has_minimum = true)         \
    ROW(LINEAR6_K, .bits = 6, .zero = 32, .encoding = MOE_ENCODING_INT8_BY_16,                     \
        .factor = MOE_FACTOR_F16, .block = 256, .multiplier_bits = 8)                              \
    ROW(LINEAR8, .bits = 8, .zero = 128, .encoding = MOE_ENCODING_INT8_FOR_BYTES,                  \
        .factor = MOE_FACTOR_F16, .block = 32)                                                     \
    ROW(NONLINEAR4, .kind = MOE_CODE_TABLE, .bits = 4, .table = MOE_IQ4_TABLE,                     \
        .zero = 128, .encoding = MOE_ENCODING_INT8_FOR_BYTES,                                      \
        .factor = MOE_FACTOR_F16, .block = 32)                                                     \
    ROW(NONLINEAR4_K, .kind = MOE_CODE_TABLE, .bits = 4, .table = MOE_IQ4_TABLE,                   \
        .zero = 128, .encoding = MOE_ENCODING_INT8_FOR_BYTES,                                      \
        .factor = MOE_FACTOR_F16, .block = 256, .multiplier_bits = 8)                              \
    ROW(E2M1, .kind = MOE_CODE_TABLE, .bits = 4, .table = MOE_E2M1_TABLE, .zero = 16,              \
        .encoding = MOE_ENCODING_INT8_BY_32, .factor = MOE_FACTOR_EXPONENT, .block = 32)           \
    ROW(E2M1_BY_16, .kind = MOE_CODE_TABLE, .bits = 4, .table = MOE_E2M1_TABLE, .zero = 16,        \
        .encoding = MOE_ENCODING_INT8_BY_16, .factor = MOE_FACTOR_E4M3, .block = 16)               \
    ROW(E2M1_BY_16_AND_COLUMN, .kind = MOE_CODE_TABLE, .bits = 4, .table = MOE_E2M1_TABLE,         \
        .zero = 16, .encoding = MOE_ENCODING_INT8_BY_16, .factor = MOE_FACTOR_E4M3, .block = 16,   \
        .times_column = true)                                                                      \
    ROW(GROUPED8, .bits = 8, .zero = 128, .encoding = MOE_ENCODING_INT8_FOR_BYTES,                 \
        .factor = MOE_FACTOR_TENSOR)                                                               \
    ROW(SIGN, .kind = MOE_CODE_TABLE, .bits = 1, .table = {0, 2}, .zero = 1,                       \
        .encoding = MOE_ENCODING_INT8_FOR_2_BITS, .factor = MOE_FACTOR_F16, .block = 128)          \
    ROW(LINEAR2, .bits = 2, .zero = 1, .encoding = MOE_ENCODING_INT8_FOR_2_BITS,                   \
        .factor = MOE_FACTOR_F16, .block = 64)                                                     \
    ROW(TERNARY, .bits = 2, .zero = 1, .encoding = MOE_ENCODING_INT8_FOR_2_BITS,                   \
        .factor = MOE_FACTOR_F16, .block = 256)

#define MOE_GRID_PACKINGS(ROW)                                                                     \
    ROW(IQ1_S, MOE_IQ1_FIELDS, .grid = {moe_iq1_points, 8, 3, MOE_SIGNS_BY_UNIT, NULL},            \
        .encoding = MOE_ENCODING_INT8_BY_32)                                                       \
    ROW(IQ1_M, MOE_IQ1_FIELDS, .grid = {moe_iq1_points, 8, 3, MOE_SIGNS_BY_POINT, NULL},           \
        .encoding = MOE_ENCODING_INT8_BY_16)                                                       \
    ROW(IQ2_XXS, MOE_IQ2_FIELDS, MOE_GRID_OF(iq2_xxs, 8, 0, MOE_SIGNS_EVEN),                       \
        .encoding = MOE_ENCODING_INT8_FOR_7_BITS)                                                  \
    ROW(IQ2_XS, MOE_IQ2_FIELDS, MOE_GRID_OF(iq2_xs, 8, 1, MOE_SIGNS_EVEN),                         \
        .encoding = MOE_ENCODING_INT8_FOR_7_BITS_BY_16)                                            \
    ROW(IQ2_S, MOE_IQ2_FIELDS, MOE_GRID_OF(iq2_s, 8, 2, MOE_SIGNS_BY_INPUT),                       \
        .encoding = MOE_ENCODING_INT8_FOR_7_BITS_BY_16)                                            \
    /* Half of 4, 12, ... 52 and 62 */                                                             \
    ROW(IQ3_XXS, MOE_GRID_FIELDS, MOE_GRID_OF(iq3_xxs, 4, 0, MOE_SIGNS_EVEN), .bits = 4,           \
        .table = {34, 38, 42, 46, 50, 54, 58, 63, 30, 26, 22, 18, 14, 10, 6, 1}, .zero = 32,       \
        .encoding = MOE_ENCODING_INT8_FOR_5_BITS, .multiplier_bits = 4, .odd_unit = 0.5F)          \
    /* 1, 3, ... 15 */                                                                             \
    ROW(IQ3_S, MOE_GRID_FIELDS, MOE_GRID_OF(iq3_s, 4, 1, MOE_SIGNS_BY_INPUT), .bits = 4,           \
        .table = {17, 19, 21, 23, 25, 27, 29, 31, 15, 13, 11, 9, 7, 5, 3, 1}, .zero = 16,          \
        .encoding = MOE_ENCODING_INT8_BY_32, .multiplier_bits = 4, .odd_unit = 1)

#define MOE_PACKINGS(ROW)                                                                          \
    MOE_PLAIN_PACKINGS(ROW)                                                                        \
    MOE_GRID_PACKINGS(ROW)                                                                         \
    ROW(WINT2, .kind = MOE_CODE_WINT2, .bits = 8, .zero = 32,                                      \
        .encoding = MOE_ENCODING_INT8_FOR_WINT2, .multiplier_bits = 4)
/* clang-format on */

#define MOE_PACKING_ID(name, ...) MOE_PACKING_##name,
typedef enum moe_packing_id {
    MOE_PACKINGS(MOE_PACKING_ID) MOE_PACKING_COUNT
} moe_packing_id;

/* In the header, so that code which is given a constant row is specialised for it. */
#define MOE_PACKING_FIELDS(name, ...) {__VA_ARGS__},
static const moe_packing moe_packings[MOE_PACKING_COUNT] = {MOE_PACKINGS(MOE_PACKING_FIELDS)};

#define MOE_PACKING(name) (&moe_packings[MOE_PACKING_##name])

MOE_INLINE int moe_group_of(const moe_packing *p) {
    return moe_int8_encodings[p->encoding].group;
}

MOE_INLINE int64_t moe_factor_bytes(const moe_packing *p) {
    return p->factor == MOE_FACTOR_F16 ? 2 : p->block != 0;
}

MOE_INLINE bool moe_has_table(const moe_packing *p) {
    return p->kind == MOE_CODE_TABLE || p->kind == MOE_CODE_GRID;
}

MOE_INLINE moe_extras moe_extras_of(const moe_packing *p) {
    return moe_extras_for(&p->grid, MOE_UNIT / moe_group_of(p) * p->multiplier_bits);
}

/* The bytes of one column's codes for so many inputs. */
MOE_INLINE int64_t moe_code_bytes(const moe_packing *p, int64_t inputs) {
    if (p->kind == MOE_CODE_GRID)
        return inputs / MOE_UNIT * (moe_unit_points(&p->grid) + 4 * moe_has_sign_word(&p->grid));
    return inputs / MOE_UNIT * (p->kind == MOE_CODE_WINT2 ? 1 : 4) * p->bits;
}

/* A WINT2 column's codes without floats: that of byte b is ((b + c) * slope >> 16) + z, modulo
 * 2^16. `start` has c in its low half and z in its high, and b + c fits in 16 bits. Packed, an
 * expert's slopes follow its code_scale, and its starts its code_zp. */
typedef struct moe_code_line {
    uint32_t slope, start;
} moe_code_line;

/* The start of a column whose codes lie on no such line, since the FMA rounds some of them. */
#define MOE_NO_LINE UINT32_MAX

/* The terms of a weight that have factors and multipliers. */
enum {
    MOE_SCALE,
    MOE_MINIMUM,
    MOE_TERMS
};

/* Where each kind of line starts in a chunk, in bytes for each column. The codes are in words of
 * four bytes; two multipliers of four bits share a byte, the first in its low half. A grid has its
 * units' extras where the multipliers would be. */
typedef struct moe_chunk_lines {
    int64_t factors[MOE_TERMS], multipliers[MOE_TERMS], words, end;
} moe_chunk_lines;

MOE_INLINE moe_chunk_lines moe_lines_of(const moe_packing *p, int64_t inputs) {
    int64_t factors = p->block ? inputs / p->block * moe_factor_bytes(p) : 0;
    int64_t multipliers = p->kind == MOE_CODE_GRID
                              ? inputs / MOE_UNIT * moe_extras_of(p).bytes
                              : (inputs / moe_group_of(p) * p->multiplier_bits + 7) / 8;
    int64_t terms = p->has_minimum ? 2 : 1, words = terms * (factors + multipliers);
    return (moe_chunk_lines){{0, factors},
                             {terms * factors, terms * factors + multipliers},
                             words,
                             words + moe_code_bytes(p, inputs)};
}

/* The bytes that a column's first `inputs` inputs take. */
MOE_INLINE int64_t moe_column_bytes(const moe_packing *p, int64_t inputs) {
    return inputs / MOE_CHUNK * moe_lines_of(p, MOE_CHUNK).end +
           moe_lines_of(p, inputs % MOE_CHUNK).end;
}

/* A quad is four consecutive codes, and code i of a quad lies in byte i of its words. A period is
 * the fewest quads that fill whole words. Its first quads lie whole in those, as many to a word as
 * fit, and the others are strung through the bits that are left over. */
MOE_INLINE int moe_period_quads(int bits) {
    return 8 / (bits & -bits);
}

MOE_INLINE int moe_period_words(int bits) {
    return bits / (bits & -bits);
}

/* Exchanges the bits of `mask` with those `distance` above them, in a word or a vector of words. */
#define MOE_SWAP_BITS(word, mask, distance)                                                        \
    do {                                                                                           \
        __typeof__(word) differences = ((word) ^ (word) >> (distance)) & (mask);                   \
        (word) ^= differences ^ differences << (distance);                                         \
    } while (0)

/* From a bit for each of a unit's inputs in order, to an order that suits quads, or back. There,
 * input i of quad q is bit 4 (q % 2) + q / 2 of byte i. */
#define MOE_BITS_BY_QUAD(word)                                                                     \
    do {                                                                                           \
        MOE_SWAP_BITS(word, 0x00aa00aaU, 7);                                                       \
        MOE_SWAP_BITS(word, 0x0000ccccU, 14);                                                      \
    } while (0)

/* The bits of a word's bytes from `shift` up are those of a quad's codes from `place` up. */
typedef struct moe_quad_bits {
    int shift, place;
    uint32_t mask; /* at `place`, in all four bytes; 0 if the word has none of that quad */
} moe_quad_bits;

/* Both count from the start of the period. */
MOE_INLINE moe_quad_bits moe_bits_of(int bits, int quad, int word) {
    int fit = 8 / bits, spare = 8 - fit * bits, strung = quad - fit * moe_period_words(bits);
    int shift = quad % fit * bits, place = 0, count = quad / fit == word ? bits : 0;
    if (strung >= 0) {
        int first = (int)moe_max((int64_t)word * spare, (int64_t)strung * bits);
        count = (int)moe_min((int64_t)(word + 1) * spare, (int64_t)(strung + 1) * bits) - first;
        shift = fit * bits + first - word * spare;
        place = first - strung * bits;
    }
    if (count <= 0)
        return (moe_quad_bits){0};
    return (moe_quad_bits){shift, place, (((1U << count) - 1) << place) * 0x01010101U};
}

#endif
