#include "formats/wint2.h"

static float group_scale(const moe_matrix *matrix, int64_t group, int64_t column) {
    const moe_plane *super_scale = &matrix->parts[MOE_PART_SUPER_SCALE];
    uint8_t pair = *moe_plane_byte(&matrix->parts[MOE_PART_LOCAL_SCALE], group / 2, column);
    float nibble = (float)(group % 2 == 0 ? pair >> 4 : pair & 15);
    return super_scale->dtype == MOE_NONE ? nibble : nibble * moe_plane_float(super_scale, column);
}

/* The CUTLASS order takes eight columns at a time, and in them each group's 16 bytes a column. */
MOE_INLINE uint8_t byte_at(bool cutlass, const moe_matrix *matrix, int64_t row, int64_t n) {
    const moe_plane *data = &matrix->parts[MOE_PART_DATA];
    if (!cutlass)
        return *moe_plane_byte(data, row, n);
    int64_t tile = n / 8 * (matrix->k / MOE_WINT2_GROUP) + row / 16;
    return ((const uint8_t *)data->data)[(tile * 8 + n % 8) * 16 + row % 16];
}

MOE_INLINE void decode(bool cutlass, const moe_matrix *matrix, moe_range columns, moe_range inputs,
                       float *out, int64_t out_stride) {
    for (int64_t first = inputs.begin; first < inputs.end; first += MOE_WINT2_GROUP) {
        for (int64_t n = columns.begin; n < columns.end; n++) {
            float code_scale = moe_plane_float(&matrix->parts[MOE_PART_CODE_SCALE], n);
            float code_zp = moe_plane_float(&matrix->parts[MOE_PART_CODE_ZP], n);
            float scale = group_scale(matrix, first / MOE_WINT2_GROUP, n);
            float *to = out + (n - columns.begin) * out_stride + (first - inputs.begin);
            for (int i = 0; i < MOE_WINT2_GROUP; i += 4) {
                uint8_t byte = byte_at(cutlass, matrix, (first + i) / 4, n);
                uint32_t code = moe_wint2_code(byte, code_scale, code_zp);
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
    .block_length = MOE_WINT2_GROUP / 4,                                                           \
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
    .interleaved_columns = 8,
    .decode = decode_cutlass,
};
