/* GGUF's Q4_0: an f16 scale, then 16 bytes. Byte i holds inputs i and i + 16, each plus 8. */
#include "formats/blocks.h"

static void decode_block(const uint8_t *block, float *restrict out) {
    float scale = moe_block_f16(block);
    for (int i = 0; i < 16; i++) {
        out[i] = scale * (float)((block[2 + i] & 15) - 8);
        out[i + 16] = scale * (float)((block[2 + i] >> 4) - 8);
    }
}

static void decode(const moe_matrix *matrix, moe_range columns, moe_range inputs, float *out,
                   int64_t out_stride) {
    moe_decode_blocks(decode_block, matrix, columns, inputs, out, out_stride);
}

static void pack(const int32_t integers[32], uint8_t *bytes) {
    for (int i = 0; i < 16; i++)
        bytes[i] = (uint8_t)((integers[i] + 8) | (integers[i + 16] + 8) << 4);
}

static void quantize(const moe_quantize_column *job) {
    moe_quantize_blocks(job, &(moe_scaled_block){.least = -8, .most = 7, .tries = 2, .pack = pack});
}

const moe_format_info moe_q4_0_format = {
    .name = "Q4_0",
    .data_dtypes = MOE_ONLY(MOE_U8),
    .block_inputs = 32,
    .block_length = 18,
    .layouts = {[MOE_U8] = MOE_LAYOUT_Q4_0},
    .decode = decode,
    .quantize = quantize,
};
