/* An fp8 for each weight, and a scale for each block of inputs and outputs. */
#include "formats/format.h"

const moe_format_info moe_fp8_format = {
    .name = "FP8",
    .data_dtypes = MOE_ONLY(MOE_F8_E4M3) | MOE_ONLY(MOE_U8),
    .block_inputs = 1,
    .block_length = 1,
    .scales = {[MOE_PART_SCALES] = {MOE_FLOATS | MOE_ONLY(MOE_U8), 0}},
    .groups = {.inputs = 128, .outputs = 128},
    .layouts = {[MOE_F8_E4M3] = MOE_LAYOUT_FP8, [MOE_U8] = MOE_LAYOUT_FP8},
};
