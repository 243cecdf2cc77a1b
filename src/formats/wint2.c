#include "formats/wint2.h"

enum {
    GROUP_BYTES = MOE_WINT2_GROUP / 4,
    CUTLASS_COLUMNS = 8
};

/* A byte holds the nibbles of two groups, the first in its high half. */
static void map_nibbles(moe_way way, const moe_matrix *matrix, moe_range columns, moe_range inputs,
                        moe_unpacked *pieces) {
    const int64_t pair = (int64_t)2 * MOE_WINT2_GROUP;
    for (int64_t i = 0; i * pair < inputs.end - inputs.begin; i++)
        for (int64_t n = columns.begin; n < columns.end; n++) {
            uint8_t *byte =
                moe_plane_byte(&matrix->parts[MOE_PART_LOCAL_SCALE], inputs.begin / pair + i, n);
            uint8_t *nibbles = &pieces[n - columns.begin].multipliers[MOE_SCALE][2 * i];
            moe_map_bits(way, byte, 0, 4, nibbles + 1, 0, 1);
            moe_map_bits(way, byte, 4, 4, nibbles, 0, 1);
        }
}

/* Four rows at a time, in loops that compilers vectorise. The next chunk's rows are prefetched. */
static void unpack_band(const uint8_t *bytes, int64_t stride, int64_t rows, moe_unpacked *pieces) {
    for (int64_t row = 0; row < rows; row += 4) {
        uint8_t quads[MOE_BAND][4];
        for (int64_t c = 0; c < MOE_BAND; c++) {
            UNROLL
            for (int64_t i = 0; i < 4; i++)
                quads[c][i] = bytes[(row + i) * stride + c];
        }
        for (int64_t i = 0; i < 4; i++)
            moe_prefetch(bytes, moe_saturating_mul(row + i + MOE_CHUNK / 4, stride));
        for (int64_t c = 0; c < MOE_BAND; c++)
            memcpy(&pieces[c].codes[row], quads[c], 4);
    }
}

static void map_plain(moe_way way, const moe_matrix *matrix, moe_range columns, moe_range inputs,
                      moe_unpacked *pieces) {
    map_nibbles(way, matrix, columns, inputs, pieces);
    const moe_plane data = matrix->parts[MOE_PART_DATA];
    int64_t n = columns.begin, first = inputs.begin / 4, rows = (inputs.end - inputs.begin) / 4;
    for (; way == MOE_UNPACK && data.stride == 1 && n + MOE_BAND <= columns.end; n += MOE_BAND)
        unpack_band(moe_plane_byte(&data, first, n), data.row_stride, rows,
                    pieces + (n - columns.begin));
    for (; n < columns.end; n++)
        for (int64_t row = 0; row < rows; row++)
            moe_map_bytes(way, moe_plane_byte(&data, first + row, n),
                          &pieces[n - columns.begin].codes[row], 1);
}

static void map_cutlass(moe_way way, const moe_matrix *matrix, moe_range columns, moe_range inputs,
                        moe_unpacked *pieces) {
    map_nibbles(way, matrix, columns, inputs, pieces);
    for (int64_t n = columns.begin; n < columns.end; n++, pieces++)
        for (int64_t first = inputs.begin; first < inputs.end; first += MOE_WINT2_GROUP)
            moe_map_bytes(way,
                          moe_interleaved_block(matrix, CUTLASS_COLUMNS, MOE_WINT2_GROUP,
                                                GROUP_BYTES, n, first),
                          &pieces->codes[(first - inputs.begin) / 4], GROUP_BYTES);
}

/* clang-format off */
#define WINT2_TENSORS                                                                              \
    .data_dtypes = MOE_ONLY(MOE_U8),                                                               \
    .k_major = true,                                                                               \
    .block_inputs = MOE_WINT2_GROUP,                                                               \
    .block_length = GROUP_BYTES,                                                                   \
    .packing = MOE_PACKING_WINT2,                                                                  \
    .scales = {                                                                                    \
        [MOE_PART_LOCAL_SCALE] = {MOE_ONLY(MOE_U8), (int64_t)2 * MOE_WINT2_GROUP},                 \
        [MOE_PART_SUPER_SCALE] = {MOE_FLOATS | MOE_OPTIONAL, 0},                                   \
        [MOE_PART_CODE_SCALE] = {MOE_ONLY(MOE_F32), 0},                                            \
        [MOE_PART_CODE_ZP] = {MOE_ONLY(MOE_F32), 0},                                               \
    }
/* clang-format on */

const moe_format_info moe_wint2_format = {
    .name = "WINT2",
    WINT2_TENSORS,
    .layouts = {[MOE_U8] = MOE_LAYOUT_WINT2},
    .map = map_plain,
};

const moe_format_info moe_wint2_cutlass_format = {
    .name = "WINT2_CUTLASS",
    WINT2_TENSORS,
    .interleaved_columns = CUTLASS_COLUMNS,
    .map = map_cutlass,
};
