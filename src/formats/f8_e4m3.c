/* GGUF's F8_E4M3: each byte is a weight, as an fp8 float with no scale. */
#include "formats/format.h"

const moe_format_info moe_f8_e4m3_format = {
    .name = "F8_E4M3",
    .ggml_type = 43,
    .data_dtypes = MOE_ONLY(MOE_U8),
    .block_inputs = 1,
    .block_length = 1,
    .layouts = {[MOE_U8] = MOE_LAYOUT_FP8},
};
