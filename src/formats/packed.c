/* The bands of a packed weight, as kernels/packing.h lays them out. */
#include "formats/groups.h"

/* One column's elements in a chunk. */
typedef struct column_view {
    uint8_t *chunk;
    int64_t width, index; /* of the band, and of the column in it */
} column_view;

/* The element of that size that comes after `offset` of the column's bytes. */
MOE_INLINE uint8_t *element_at(column_view column, int64_t offset, int64_t size) {
    return column.chunk + offset * column.width + column.index * size;
}

MOE_INLINE void map_term(moe_way way, const moe_packing *p, column_view column, int64_t inputs,
                         int term, moe_unpacked *pieces) {
    const moe_chunk_lines lines = moe_lines_of(p, inputs);
    const int64_t size = moe_factor_bytes(p);
    for (int64_t i = 0; p->block && i < inputs / p->block; i++)
        moe_map_bytes(way, element_at(column, lines.factors[term] + i * size, size),
                      &pieces->factors[term][i * size], (size_t)size);
    if (p->kind == MOE_CODE_GRID) /* its multipliers are among its extras */
        return;
    for (int64_t i = 0; 8 * i < inputs / moe_group_of(p) * p->multiplier_bits; i++) {
        uint8_t *byte = element_at(column, lines.multipliers[term] + i, 1);
        if (p->multiplier_bits == 4)
            moe_map_nibbles(way, byte, &pieces->multipliers[term][2 * i], 1);
        else
            moe_map_bytes(way, byte, &pieces->multipliers[term][i], 1);
    }
}

/* WINT2's kernels decode a word's even bytes together, and then its odd ones. */
MOE_INLINE uint32_t in_word_order(const moe_packing *p, uint32_t quad) {
    return p->kind == MOE_CODE_WINT2
               ? (quad & 0xff0000ff) | (quad & 0xff00) << 8 | (quad >> 8 & 0xff00)
               : quad;
}

MOE_INLINE void map_period(moe_way way, const moe_packing *p, column_view column, int64_t offset,
                           uint8_t *codes) {
    const int quad_count = moe_period_quads(p->bits), word_count = moe_period_words(p->bits);
    uint32_t quads[8] = {0}, words[8] = {0};
    UNROLL
    for (int64_t w = 0; w < word_count; w++)
        if (way == MOE_UNPACK)
            memcpy(&words[w], element_at(column, offset + 4 * w, 4), 4);
    UNROLL
    for (int64_t q = 0; q < quad_count; q++) {
        if (way == MOE_WRITE)
            memcpy(&quads[q], codes + 4 * q, 4);
        UNROLL
        for (int w = 0; w < word_count; w++) {
            moe_quad_bits bits = moe_bits_of(p->bits, (int)q, w);
            if (way == MOE_WRITE)
                words[w] |= (in_word_order(p, quads[q]) & bits.mask) << (bits.shift - bits.place);
            else
                quads[q] |= in_word_order(p, words[w] >> (bits.shift - bits.place) & bits.mask);
        }
        if (way == MOE_UNPACK)
            memcpy(codes + 4 * q, &quads[q], 4);
    }
    UNROLL
    for (int64_t w = 0; w < word_count; w++)
        if (way == MOE_WRITE)
            memcpy(element_at(column, offset + 4 * w, 4), &words[w], 4);
}

/* Bits of a word, which is 0 before the first are written. */
MOE_INLINE void map_extra(moe_way way, uint32_t *extras, int first, int bits, uint8_t *value) {
    if (way == MOE_WRITE)
        *extras |= (uint32_t)*value << first;
    else
        *value = (uint8_t)(*extras >> first & ((1U << bits) - 1));
}

MOE_INLINE void map_extras(moe_way way, const moe_packing *p, uint32_t *bits, moe_unpacked *pieces,
                           int64_t unit) {
    const moe_extras extras = moe_extras_of(p);
    const int points = moe_unit_points(&p->grid), groups = MOE_UNIT / moe_group_of(p);
    UNROLL
    for (int i = 0; i < points; i++) {
        if (p->grid.high_bits > 0)
            map_extra(way, bits, i * extras.point_bits, p->grid.high_bits,
                      &pieces->highs[unit * points + i]);
        if (p->grid.signs == MOE_SIGNS_BY_POINT)
            map_extra(way, bits, (i + 1) * extras.point_bits - 1, 1, &pieces->signs[4 * unit + i]);
    }
    UNROLL
    for (int i = 0; i < groups; i++)
        map_extra(way, bits, extras.multipliers + i * p->multiplier_bits, p->multiplier_bits,
                  &pieces->multipliers[MOE_SCALE][unit * groups + i]);
    if (p->grid.signs == MOE_SIGNS_BY_UNIT)
        map_extra(way, bits, extras.unit_sign, 1, &pieces->signs[unit]);
}

MOE_INLINE void map_grid_unit(moe_way way, const moe_packing *p, column_view column,
                              moe_unpacked *pieces, int64_t unit) {
    const moe_chunk_lines lines = moe_lines_of(p, MOE_CHUNK);
    const moe_extras extras = moe_extras_of(p);
    const int64_t points = moe_unit_points(&p->grid),
                  line = lines.multipliers[0] + unit * extras.bytes;
    const int64_t first = lines.words + unit * moe_code_bytes(p, MOE_UNIT);
    const uint32_t among_signs = ~(UINT32_MAX >> extras.among_signs);
    uint32_t bits = 0, signs = 0;
    for (int64_t i = 0; i < points; i += 4)
        moe_map_bytes(way, element_at(column, first + i, 4), &pieces->lows[unit * points + i], 4);
    if (way == MOE_WRITE) {
        map_extras(way, p, &bits, pieces, unit);
        for (int i = 0; i < extras.bytes; i++)
            *element_at(column, line + i, 1) = (uint8_t)(bits >> (extras.among_signs + 8 * i));
        if (!moe_has_sign_word(&p->grid))
            return;
        memcpy(&signs, &pieces->signs[4 * unit], 4);
        MOE_BITS_BY_QUAD(signs);
        signs |= bits << 28 & among_signs;
        memcpy(element_at(column, first + points, 4), &signs, 4);
        return;
    }
    if (moe_has_sign_word(&p->grid)) {
        memcpy(&signs, element_at(column, first + points, 4), 4);
        bits = (signs & among_signs) >> 28;
        signs &= ~among_signs;
        MOE_BITS_BY_QUAD(signs);
        memcpy(&pieces->signs[4 * unit], &signs, 4);
    }
    for (int i = 0; i < extras.bytes; i++)
        bits |= (uint32_t)*element_at(column, line + i, 1) << (extras.among_signs + 8 * i);
    map_extras(way, p, &bits, pieces, unit);
}

MOE_INLINE void map_columns(moe_way way, const moe_packing *p, const moe_matrix *matrix,
                            moe_range columns, moe_range inputs, moe_unpacked *pieces) {
    const int64_t count = moe_round_up(inputs.end - inputs.begin, MOE_UNIT);
    const int64_t skipped = moe_column_bytes(p, inputs.begin);
    const moe_chunk_lines lines = moe_lines_of(p, count);
    for (int64_t n = columns.begin; n < columns.end; n++, pieces++) {
        int64_t first = n - n % MOE_BAND, width = moe_min(MOE_BAND, matrix->n - first);
        column_view column = {moe_plane_byte(&matrix->parts[MOE_PART_DATA], first, skipped * width),
                              width, n - first};
        map_term(way, p, column, count, MOE_SCALE, pieces);
        if (p->kind == MOE_CODE_GRID) {
            for (int64_t unit = 0; unit < MOE_CHUNK / MOE_UNIT; unit++)
                map_grid_unit(way, p, column, pieces, unit);
            continue;
        }
        if (p->has_minimum)
            map_term(way, p, column, count, MOE_MINIMUM, pieces);
        uint8_t *codes = pieces->codes;
        for (int64_t at = lines.words; at < lines.end;
             at += (int64_t)4 * moe_period_words(p->bits)) {
            map_period(way, p, column, at, codes);
            codes += (int64_t)4 * moe_period_quads(p->bits);
        }
    }
}

#define DEFINE_MAP(name, ...)                                                                      \
    static void map_##name(moe_way way, const moe_matrix *matrix, moe_range columns,               \
                           moe_range inputs, moe_unpacked *pieces) {                               \
        if (way == MOE_UNPACK)                                                                     \
            map_columns(MOE_UNPACK, MOE_PACKING(name), matrix, columns, inputs, pieces);           \
        else                                                                                       \
            map_columns(MOE_WRITE, MOE_PACKING(name), matrix, columns, inputs, pieces);            \
    }
MOE_PACKINGS(DEFINE_MAP)

/* Nibbles that have no other lines among them, each input's in a place of its own. */
static void map_reordered(moe_way way, const moe_matrix *matrix, moe_range columns,
                          moe_range inputs, moe_unpacked *pieces) {
    const int64_t count = moe_round_up(inputs.end - inputs.begin, MOE_UNIT);
    for (int64_t n = columns.begin, end; n < columns.end; pieces += end - n, n = end) {
        const int64_t first = n - n % MOE_BAND, width = moe_min(MOE_BAND, matrix->n - first);
        uint8_t *band = moe_plane_byte(&matrix->parts[MOE_PART_DATA], first, 4 * (n - first));
        end = moe_min(first + width, columns.end);
        for (int64_t i = 0; i < count; i++) {
            const int64_t input = inputs.begin + i;
            const int64_t place = input < matrix->k ? moe_place_of_input(matrix, input) : input;
            const int shift = (int)(place & 4);
            uint8_t *bytes = band + place / 8 * 4 * width + place % 4;
            for (int64_t c = 0; way == MOE_UNPACK && c < end - n; c++)
                pieces[c].codes[i] = bytes[4 * c] >> shift & 15;
            for (int64_t c = 0; way == MOE_WRITE && c < end - n; c++)
                bytes[4 * c] =
                    (uint8_t)((bytes[4 * c] & 0xf0 >> shift) | pieces[c].codes[i] << shift);
        }
    }
}

#define TABLE_ROW(name, ...) map_##name,

static void map(moe_way way, const moe_matrix *matrix, moe_range columns, moe_range inputs,
                moe_unpacked *pieces) {
    static __typeof__(map) *const table[] = {MOE_PACKINGS(TABLE_ROW)};
    (matrix->groups.reordered ? map_reordered : table[matrix->packing])(way, matrix, columns,
                                                                        inputs, pieces);
}

/* Its shape and its packing come from its header: see packed_weight.h. */
const moe_format_info moe_packed_format = {
    .name = "PACKED",
    .data_dtypes = MOE_ONLY(MOE_U8),
    .map = map,
};
