#include "formats/wint2.h"

enum {
    GROUP_BYTES = MOE_WINT2_GROUP / 4,
    CUTLASS_COLUMNS = 8
};

static float group_scale(const moe_matrix *matrix, int64_t group, int64_t column) {
    const moe_plane *super_scale = &matrix->parts[MOE_PART_SUPER_SCALE];
    uint8_t pair = *moe_plane_byte(&matrix->parts[MOE_PART_LOCAL_SCALE], group / 2, column);
    float nibble = (float)(group % 2 == 0 ? pair >> 4 : pair & 15);
    return super_scale->dtype == MOE_NONE ? nibble : nibble * moe_plane_float(super_scale, column);
}

MOE_INLINE void decode(bool cutlass, const moe_matrix *matrix, moe_range columns, moe_range inputs,
                       float *out, int64_t out_stride) {
    const moe_plane *data = &matrix->parts[MOE_PART_DATA];
    int64_t step = cutlass ? 1 : data->row_stride;
    for (int64_t first = inputs.begin; first < inputs.end; first += MOE_WINT2_GROUP) {
        for (int64_t n = columns.begin; n < columns.end; n++) {
            float code_scale = moe_plane_float(&matrix->parts[MOE_PART_CODE_SCALE], n);
            float code_zp = moe_plane_float(&matrix->parts[MOE_PART_CODE_ZP], n);
            float scale = group_scale(matrix, first / MOE_WINT2_GROUP, n);
            const uint8_t *bytes =
                cutlass ? moe_interleaved_block(matrix, CUTLASS_COLUMNS, MOE_WINT2_GROUP,
                                                GROUP_BYTES, n, first)
                        : moe_plane_byte(data, first / 4, n);
            float *to = out + (n - columns.begin) * out_stride + (first - inputs.begin);
            for (int i = 0; i < MOE_WINT2_GROUP; i += 4) {
                uint32_t code = moe_wint2_code(bytes[i / 4 * step], code_scale, code_zp);
                for (int window = 0; window < 4; window++)
                    to[i + window] = (float)moe_wint2_window(code, window) * scale;
            }
        }
    }
}

static void decode_plain(const moe_matrix *matrix, moe_range columns, moe_range inputs, float *out,
                         int64_t out_stride) {
    decode(false, matrix, columns, inputs, out, out_stride);
}

static void decode_cutlass(const moe_matrix *matrix, moe_range columns, moe_range inputs,
                           float *out, int64_t out_stride) {
    decode(true, matrix, columns, inputs, out, out_stride);
}

/* clang-format off */
#define WINT2_TENSORS                                                                              \
    .data_dtypes = MOE_ONLY(MOE_U8),                                                               \
    .k_major = true,                                                                               \
    .block_inputs = MOE_WINT2_GROUP,                                                               \
    .block_length = GROUP_BYTES,                                                                   \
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
    .decode = decode_plain,
    .quantize = moe_wint2_quantize,
};

const moe_format_info moe_wint2_cutlass_format = {
    .name = "WINT2_CUTLASS",
    WINT2_TENSORS,
    .interleaved_columns = CUTLASS_COLUMNS,
    .decode = decode_cutlass,
};
