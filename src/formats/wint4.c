/* Paddle's weight_only_int4 for arch 75 and up: nibbles, each plus 8, and a scale for each column.
 * docs/wint4.md has the layout. */
#include "formats/format.h"

enum {
    GROUP = 64,
    GROUP_BYTES = GROUP / 2,
    COLUMNS = 4
};

/* 16-bit word j holds inputs j, j + 8, j + 16 and j + 24, from its lowest nibble up. */
static void decode_half(const uint8_t *bytes, float scale, float *restrict out) {
    for (int64_t j = 0; j < 8; j++) {
        int32_t word = bytes[2 * j] | bytes[2 * j + 1] << 8;
        out[j] = (float)((word & 15) - 8) * scale;
        out[j + 8] = (float)((word >> 4 & 15) - 8) * scale;
        out[j + 16] = (float)((word >> 8 & 15) - 8) * scale;
        out[j + 24] = (float)((word >> 12) - 8) * scale;
    }
}

static void decode(const moe_matrix *matrix, moe_range columns, moe_range inputs, float *out,
                   int64_t out_stride) {
    for (int64_t n = columns.begin; n < columns.end; n++, out += out_stride) {
        float scale = moe_plane_float(&matrix->parts[MOE_PART_SUPER_SCALE], n);
        for (int64_t first = inputs.begin; first < inputs.end; first += GROUP) {
            const uint8_t *bytes =
                moe_interleaved_block(matrix, COLUMNS, GROUP, GROUP_BYTES, n, first);
            float *to = out + (first - inputs.begin);
            decode_half(bytes, scale, to);
            decode_half(bytes + GROUP_BYTES / 2, scale, to + GROUP / 2);
        }
    }
}

const moe_format_info moe_wint4_format = {
    .name = "WINT4",
    .data_dtypes = MOE_ONLY(MOE_I8) | MOE_ONLY(MOE_U8),
    .block_inputs = GROUP,
    .block_length = GROUP,
    .scales = {[MOE_PART_SUPER_SCALE] = {MOE_FLOATS, 0}},
    .interleaved_columns = COLUMNS,
    .paired_columns = true,
    .decode = decode,
};
