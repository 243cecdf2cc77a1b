/* Unquantized weights, [N, K] at any strides. */
#include "formats/format.h"

/* The inner loop follows the shorter stride, so that a transposed view is read in order too. */
MOE_INLINE void decode_as(moe_dtype dtype, const moe_plane *data, moe_range columns,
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

static void decode(const moe_matrix *matrix, moe_range columns, moe_range inputs, float *out,
                   int64_t out_stride) {
    const moe_plane *data = &matrix->parts[MOE_PART_DATA];
    if (data->dtype == MOE_BF16)
        decode_as(MOE_BF16, data, columns, inputs, out, out_stride);
    else if (data->dtype == MOE_F16)
        decode_as(MOE_F16, data, columns, inputs, out, out_stride);
    else
        decode_as(MOE_F32, data, columns, inputs, out, out_stride);
}

const moe_format_info moe_dense_format = {
    .name = "DENSE",
    .data_dtypes = MOE_FLOATS,
    .block_inputs = 1,
    .block_length = 1,
    .layouts =
        {[MOE_F32] = MOE_LAYOUT_F32, [MOE_F16] = MOE_LAYOUT_F16, [MOE_BF16] = MOE_LAYOUT_BF16},
    .transposed_layout = MOE_LAYOUT_TRANSPOSED,
    .decode = decode,
};
