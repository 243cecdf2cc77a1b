/* GGUF's Q8_0: an f16 scale, then 32 signed bytes. */
#include "formats/blocks.h"

static void decode_block(const uint8_t *block, float *restrict out) {
    float scale = moe_block_f16(block);
    for (int i = 0; i < 32; i++)
        out[i] = scale * (float)(int8_t)block[2 + i];
}

static void decode(const moe_matrix *matrix, moe_range columns, moe_range inputs, float *out,
                   int64_t out_stride) {
    moe_decode_blocks(decode_block, matrix, columns, inputs, out, out_stride);
}

static void pack(const int32_t integers[32], uint8_t *bytes) {
    for (int i = 0; i < 32; i++)
        bytes[i] = (uint8_t)integers[i];
}

static void quantize(const moe_quantize_column *job) {
    moe_quantize_blocks(job, &(moe_scaled_block){.least = -127, .most = 127, .pack = pack});
}

const moe_format_info moe_q8_0_format = {
    .name = "Q8_0",
    .data_dtypes = MOE_ONLY(MOE_U8),
    .block_inputs = 32,
    .block_length = 34,
    .layouts = {[MOE_U8] = MOE_LAYOUT_Q8_0},
    .decode = decode,
    .quantize = quantize,
};
