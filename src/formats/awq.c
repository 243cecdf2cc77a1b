/* AWQ's GEMM layout: a word holds one input of eight columns, the even ones first. */
#include "formats/groups.h"

/* It writes whole words. */
static void map(moe_way way, const moe_matrix *matrix, moe_range columns, moe_range inputs,
                moe_unpacked *pieces) {
    const moe_plane data = matrix->parts[MOE_PART_DATA];
    const int32_t *shifts = moe_nibble_shifts[MOE_NIBBLES_EVENS_FIRST];
    const int64_t count = inputs.end - inputs.begin;
    uint32_t words[MOE_CHUNK] = {0};
    for (int64_t n = columns.begin; n < columns.end; n++, pieces++) {
        const int64_t nibble = n % MOE_WORD_NIBBLES;
        const int32_t shift = shifts[nibble];
        uint32_t *stored = (uint32_t *)data.data + inputs.begin * data.row_stride +
                           n / MOE_WORD_NIBBLES * data.stride;
        if (way == MOE_UNPACK) {
            for (int64_t i = 0; (nibble == 0 || n == columns.begin) && i < count; i++)
                words[i] = stored[i * data.row_stride];
            for (int64_t i = 0; i < MOE_CHUNK; i++)
                pieces->codes[i] = words[i] >> shift & 15;
        } else {
            for (int64_t i = 0; i < count; i++)
                words[i] = (nibble ? words[i] : 0) | (uint32_t)pieces->codes[i] << shift;
            for (int64_t i = 0; nibble == MOE_WORD_NIBBLES - 1 && i < count; i++)
                stored[i * data.row_stride] = words[i];
        }
    }
}

const moe_format_info moe_awq_format = {
    .name = "AWQ",
    .data_dtypes = MOE_ONLY(MOE_I32),
    .k_major = true,
    .block_inputs = 1,
    .block_length = 1,
    .scales = {[MOE_PART_SCALES] = {MOE_FLOATS, 0}, [MOE_PART_ZEROS] = {MOE_ONLY(MOE_I32), 0}},
    .groups = {.inputs = 128, .outputs = 1, .nibbles = MOE_NIBBLES_EVENS_FIRST},
    .element_columns = MOE_WORD_NIBBLES,
    .layouts = {[MOE_I32] = MOE_LAYOUT_AWQ},
    .packing = MOE_PACKING_GROUPED4,
    .map = map,
};
