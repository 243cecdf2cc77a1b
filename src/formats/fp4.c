/* MXFP4's and NVFP4's numbers, with the nibbles in the order of their inputs, and the scales apart.
 */
#include "core/tensor.h"
#include "formats/words.h"

enum {
    GROUP = 32,
    NV_GROUP = 16
};

static void map_codes(moe_way way, const moe_matrix *matrix, moe_range columns, moe_range inputs,
                      moe_unpacked *pieces) {
    const moe_plane *data = &matrix->parts[MOE_PART_DATA];
    const int64_t count = inputs.end - inputs.begin;
    for (int64_t n = columns.begin; n < columns.end; n++, pieces++) {
        uint8_t bytes[MOE_CHUNK / 2], *row = moe_plane_byte(data, n, inputs.begin / 2);
        if (way == MOE_UNPACK)
            moe_copy_strided(bytes, 1, row, data->stride, count / 2, 1);
        for (int64_t i = 0; i < count; i += 8)
            moe_map_word(way, bytes + i / 2, pieces->codes + i);
        if (way == MOE_WRITE)
            moe_copy_strided(row, data->stride, bytes, 1, count / 2, 1);
    }
}

static void map(moe_way way, const moe_matrix *matrix, moe_range columns, moe_range inputs,
                moe_unpacked *pieces) {
    map_codes(way, matrix, columns, inputs, pieces);
    for (int64_t n = columns.begin; n < columns.end; n++, pieces++)
        for (int64_t i = 0; i < (inputs.end - inputs.begin) / GROUP; i++)
            moe_map_bytes(
                way, moe_plane_byte(&matrix->parts[MOE_PART_SCALES], n, inputs.begin / GROUP + i),
                &pieces->factors[MOE_SCALE][i], 1);
}

static void map_planar(moe_way way, const moe_matrix *matrix, moe_range columns, moe_range inputs,
                       moe_unpacked *pieces) {
    const moe_plane *scales = &matrix->parts[MOE_PART_LOCAL_SCALE];
    map_codes(way, matrix, columns, inputs, pieces);
    for (int64_t n = columns.begin; n < columns.end; n++, pieces++)
        for (int64_t i = 0; i < (inputs.end - inputs.begin) / NV_GROUP; i++)
            moe_map_bytes(way, moe_plane_byte(scales, n, inputs.begin / NV_GROUP + i),
                          &pieces->factors[MOE_SCALE][i], 1);
}

const moe_format_info moe_fp4_format = {
    .name = "FP4",
    .data_dtypes = MOE_ONLY(MOE_U8) | MOE_ONLY(MOE_I8),
    .usual_dtype = MOE_U8,
    .block_inputs = GROUP,
    .block_length = GROUP / 2,
    .scales = {[MOE_PART_SCALES] = {MOE_ONLY(MOE_U8), GROUP}},
    .groups = {.inputs = GROUP, .outputs = 1},
    .layouts = {[MOE_U8] = MOE_LAYOUT_FP4, [MOE_I8] = MOE_LAYOUT_FP4},
    .packing = MOE_PACKING_E2M1,
    .map = map,
};

const moe_format_info moe_nvfp4_planar_format = {
    .name = "NVFP4_PLANAR",
    .data_dtypes = MOE_ONLY(MOE_U8),
    .block_inputs = MOE_UNIT,
    .block_length = MOE_UNIT / 2,
    .scales = {[MOE_PART_LOCAL_SCALE] = {MOE_ONLY(MOE_U8), NV_GROUP},
               [MOE_PART_SUPER_SCALE] = {MOE_FLOATS, 0}},
    .packing = MOE_PACKING_E2M1_BY_16_AND_COLUMN,
    .map = map_planar,
};
