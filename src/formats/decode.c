/* Weights of any format as f32. This is what a packing means, so packing changes no bit of it. */
#include "formats/groups.h"
#include "formats/wint2.h"

/* The inner loop follows the shorter stride, so that a transposed view is read in order too. */
MOE_INLINE void decode_floats_as(moe_dtype dtype, const moe_plane *data, moe_range columns,
                                 moe_range inputs, float *out, int64_t out_stride) {
    int64_t width = columns.end - columns.begin, depth = inputs.end - inputs.begin;
    int64_t first = columns.begin * data->row_stride + inputs.begin * data->stride;
    if (data->stride <= data->row_stride) {
        for (int64_t n = 0; n < width; n++)
            for (int64_t i = 0; i < depth; i++)
                out[n * out_stride + i] = moe_load_float(
                    dtype, data->data, first + n * data->row_stride + i * data->stride);
    } else {
        for (int64_t i = 0; i < depth; i++)
            for (int64_t n = 0; n < width; n++)
                out[n * out_stride + i] = moe_load_float(
                    dtype, data->data, first + n * data->row_stride + i * data->stride);
    }
}

static void decode_floats(const moe_matrix *matrix, moe_range columns, moe_range inputs, float *out,
                          int64_t out_stride) {
    const moe_plane *data = &matrix->parts[MOE_PART_DATA];
    if (data->dtype == MOE_BF16)
        decode_floats_as(MOE_BF16, data, columns, inputs, out, out_stride);
    else if (data->dtype == MOE_F16)
        decode_floats_as(MOE_F16, data, columns, inputs, out, out_stride);
    else if (data->dtype == MOE_U8 || data->dtype == MOE_F8_E4M3)
        decode_floats_as(MOE_F8_E4M3, data, columns, inputs, out, out_stride);
    else
        decode_floats_as(MOE_F32, data, columns, inputs, out, out_stride);
}

MOE_INLINE float factor_of(const moe_packing *p, const moe_matrix *matrix, int64_t column,
                           const uint8_t *factors, int64_t block) {
    const moe_plane *super_scale = &matrix->parts[MOE_PART_SUPER_SCALE];
    if (p->factor == MOE_FACTOR_COLUMN)
        return super_scale->dtype == MOE_NONE ? 1 : moe_plane_float(super_scale, column);
    if (p->factor == MOE_FACTOR_F16)
        return moe_f16_at(factors + 2 * block);
    if (p->factor == MOE_FACTOR_E4M3) /* 0xff is the 480 that it would be, were it no NaN */
        return factors[block] == 0x7f   ? 0
               : factors[block] == 0xff ? 240
                                        : moe_widen(MOE_MINIFLOAT_E4M3, factors[block] & 0x7f) / 2;
    uint32_t exponent = factors[block]; /* the two smallest give subnormals */
    return moe_bits_float(exponent < 2 ? (exponent + 1) << 21 : (exponent - 1) << 23);
}

/* Puts each input's q in the place of the codes. */
static void expand_wint2(const moe_matrix *matrix, int64_t column, uint8_t *codes, int64_t inputs) {
    float code_scale = moe_plane_float(&matrix->parts[MOE_PART_CODE_SCALE], column);
    float code_zp = moe_plane_float(&matrix->parts[MOE_PART_CODE_ZP], column);
    for (int64_t i = inputs / 4 - 1; i >= 0; i--) {
        uint32_t code = moe_wint2_code(codes[i], code_scale, code_zp);
        for (int window = 0; window < 4; window++)
            codes[4 * i + window] = (uint8_t)(moe_wint2_window(code, window) + 32);
    }
}

/* The signs of that eight of the inputs, one bit each. */
MOE_INLINE uint32_t signs_of(const moe_grid *g, const moe_unpacked *pieces, int eight) {
    uint32_t signs = pieces->signs[g->signs == MOE_SIGNS_BY_UNIT ? eight / 4 : eight];
    if (g->signs == MOE_SIGNS_EVEN)
        return signs | (uint32_t)__builtin_parity(signs) << 7;
    return moe_has_sign_word(g) ? signs : signs * 255;
}

/* Puts each input's code, with its sign, in the place of the indices and signs. */
MOE_INLINE void expand_grid(const moe_packing *p, moe_unpacked *pieces) {
    const moe_grid *g = &p->grid;
    uint32_t quads[MOE_CHUNK / 4];
    for (int quad = 0; quad < MOE_CHUNK / 4; quad++) {
        const int point = 4 * quad / g->inputs;
        uint32_t codes =
            g->points[pieces->lows[point] | (g->high_bits ? pieces->highs[point] << 8 : 0)];
        uint32_t signs = signs_of(g, pieces, quad / 2) >> quad % 2 * 4 & 15;
        /* The product has bit i of the signs at the bottom of byte i. */
        quads[quad] = (codes >> 4 * quad % g->inputs & 0x0f0f0f0f) | (signs * 0x204081 & 0x01010101)
                                                                         << (p->bits - 1);
    }
    memcpy(pieces->codes, quads, sizeof quads);
}

MOE_INLINE float multiplier_of(const moe_packing *p, uint8_t stored) {
    if (p->kind == MOE_CODE_GRID)
        return (float)(2 * stored + 1) * p->odd_unit;
    return (float)(int8_t)stored;
}

MOE_INLINE void decode_group(const moe_packing *p, const uint8_t *codes, const float *terms,
                             float *restrict out) {
    float entries[16];
    for (int i = 0; moe_has_table(p) && i < 1 << p->bits; i++)
        entries[i] = terms[MOE_SCALE] * (float)(p->table[i] - p->zero);
    for (int i = 0; i < moe_group_of(p); i++) {
        float scaled = moe_has_table(p) ? entries[codes[i]]
                                        : terms[MOE_SCALE] * (float)(int8_t)(codes[i] - p->zero);
        out[i] = p->has_minimum ? scaled - terms[MOE_MINIMUM] : scaled;
    }
}

MOE_INLINE void decode_chunk(const moe_packing *p, const moe_matrix *matrix, int64_t column,
                             moe_unpacked *pieces, int64_t inputs, float *restrict out) {
    const int64_t group = moe_group_of(p), block = p->block ? p->block : MOE_CHUNK;
    float factors[MOE_TERMS] = {[MOE_SCALE] = 1}, terms[MOE_TERMS] = {0};
    if (p->kind == MOE_CODE_WINT2)
        expand_wint2(matrix, column, pieces->codes, inputs);
    if (p->kind == MOE_CODE_GRID)
        expand_grid(p, pieces);
    for (int64_t first = 0; first < inputs; first += group) {
        UNROLL
        for (int term = MOE_SCALE; term <= (p->has_minimum ? MOE_MINIMUM : MOE_SCALE); term++) {
            if (first % block == 0 && p->factor != MOE_FACTOR_TENSOR)
                factors[term] = factor_of(p, matrix, column, pieces->factors[term], first / block);
            if (first % block == 0 && p->times_column)
                factors[term] *= moe_plane_float(&matrix->parts[MOE_PART_SUPER_SCALE], column);
            terms[term] =
                p->multiplier_bits
                    ? factors[term] * multiplier_of(p, pieces->multipliers[term][first / group])
                    : factors[term];
        }
        decode_group(p, pieces->codes + first, terms, out + first);
    }
}

#define DEFINE_DECODER(name, ...)                                                                  \
    static void decode_##name(const moe_matrix *matrix, int64_t column, moe_unpacked *pieces,      \
                              int64_t inputs, float *restrict out) {                               \
        decode_chunk(MOE_PACKING(name), matrix, column, pieces, inputs, out);                      \
    }
MOE_PACKINGS(DEFINE_DECODER)

#define TABLE_ROW(name, ...) decode_##name,
static __typeof__(decode_WINT2) *const decoders[] = {MOE_PACKINGS(TABLE_ROW)};

/* At most a band's columns, and one chunk. */
static void decode_pieces(const moe_matrix *matrix, moe_range columns, moe_range inputs, float *out,
                          int64_t out_stride) {
    moe_unpacked pieces[MOE_BAND];
    matrix->format->map(MOE_UNPACK, matrix, columns, inputs, pieces);
    const int64_t count = inputs.end - inputs.begin;
    for (int64_t c = 0; c < columns.end - columns.begin; c++) {
        float whole[MOE_CHUNK], *values = count % MOE_UNIT ? whole : out + c * out_stride;
        memset(pieces[c].codes + count, 0, (size_t)(-count & (MOE_UNIT - 1)));
        decoders[matrix->packing](matrix, columns.begin + c, &pieces[c], count, values);
        if (values == whole)
            memcpy(out + c * out_stride, whole, (size_t)count * sizeof(float));
    }
}

void moe_decode(const moe_matrix *matrix, moe_range columns, moe_range inputs, float *out,
                int64_t out_stride) {
    const bool has_pieces = matrix->format->map != NULL;
    if (!has_pieces)
        decode_floats(matrix, columns, inputs, out, out_stride);
    for (int64_t n = columns.begin; has_pieces && n < columns.end; n += MOE_BAND)
        for (int64_t i = inputs.begin; i < inputs.end; i += MOE_CHUNK)
            decode_pieces(matrix, moe_first_of(n, MOE_BAND, columns.end),
                          moe_first_of(i, MOE_CHUNK, inputs.end),
                          out + (n - columns.begin) * out_stride + (i - inputs.begin), out_stride);
    for (int64_t n = columns.begin; moe_scales_apart(matrix) && n < columns.end; n++)
        moe_apply_groups(matrix, n, inputs, out + (n - columns.begin) * out_stride);
}
