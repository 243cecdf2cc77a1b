/* Bytes with a scale for each group, or each column. */
#include "core/tensor.h"
#include "formats/format.h"

static void map(moe_way way, const moe_matrix *matrix, moe_range columns, moe_range inputs,
                moe_unpacked *pieces) {
    const moe_plane *data = &matrix->parts[MOE_PART_DATA];
    const int count = (int)(inputs.end - inputs.begin), bias = data->dtype == MOE_I8 ? 128 : 0;
    for (int64_t n = columns.begin; n < columns.end; n++, pieces++) {
        uint8_t bytes[MOE_CHUNK], *row = moe_plane_byte(data, n, inputs.begin);
        if (way == MOE_UNPACK)
            moe_copy_strided(bytes, 1, row, data->stride, count, 1);
        moe_map_biased(way, bytes, bias, pieces->codes, count);
        if (way == MOE_WRITE)
            moe_copy_strided(row, data->stride, bytes, 1, count, 1);
    }
}

const moe_format_info moe_int8_format = {
    .name = "INT8",
    .data_dtypes = MOE_ONLY(MOE_I8) | MOE_ONLY(MOE_U8),
    .block_inputs = 1,
    .block_length = 1,
    .scales = {[MOE_PART_SCALES] = {MOE_FLOATS, 0}},
    .groups = {.inputs = 128, .outputs = 1},
    .packing = MOE_PACKING_GROUPED8,
    .map = map,
};
