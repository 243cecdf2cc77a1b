/* INT4, of compressed-tensors, and GPTQ, whose tensors are the transposes of those. */
#include "formats/words.h"

static void map(moe_way way, const moe_matrix *matrix, moe_range columns, moe_range inputs,
                moe_unpacked *pieces) {
    const moe_plane *data = &matrix->parts[MOE_PART_DATA];
    const int64_t across = matrix->format->k_major ? data->stride : data->row_stride;
    const int64_t along = matrix->format->k_major ? data->row_stride : data->stride;
    const int64_t first = inputs.begin / 8, count = (inputs.end - inputs.begin) / 8;
    for (int64_t n = columns.begin; n < columns.end; n++, pieces++) {
        uint32_t *words = (uint32_t *)data->data + n * across + first * along;
        for (int64_t i = 0; i < count; i++)
            moe_map_word(way, words + i * along, pieces->codes + 8 * i);
    }
}

/* clang-format off */
#define WORDS_ALONG_K(zeros)                                                                       \
    .data_dtypes = MOE_ONLY(MOE_I32),                                                              \
    .block_inputs = 8,                                                                             \
    .block_length = 1,                                                                             \
    .scales = {                                                                                    \
        [MOE_PART_SCALES] = {MOE_FLOATS, 0},                                                       \
        [MOE_PART_ZEROS] = {zeros, 0},                                                             \
        [MOE_PART_INPUT_GROUPS] = {MOE_INDICES | MOE_OPTIONAL, 0},                                 \
    },                                                                                             \
    .packing = MOE_PACKING_GROUPED4,                                                               \
    .map = map
/* clang-format on */

const moe_format_info moe_int4_format = {
    .name = "INT4",
    WORDS_ALONG_K(MOE_ONLY(MOE_I32) | MOE_OPTIONAL),
    .groups = {.inputs = 32, .outputs = 1},
    .layouts = {[MOE_I32] = MOE_LAYOUT_INT4},
};

/* GPTQModel takes 1 from each zero by subtracting from the whole word, so a zero of 0 borrows from
 * its neighbour, and only adding to the whole word undoes that. */
const moe_format_info moe_gptq_format = {
    .name = "GPTQ",
    WORDS_ALONG_K(MOE_ONLY(MOE_I32)),
    .k_major = true,
    .groups = {.inputs = 128, .outputs = 1, .zero_bias = 0x11111111},
    .layouts = {[MOE_I32] = MOE_LAYOUT_GPTQ},
};
