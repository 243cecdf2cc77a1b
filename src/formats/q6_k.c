/* GGUF's Q6_K: 128 bytes of low nibbles, 64 of top bits, a signed scale for each of sixteen groups
 * of 16, then an f16 factor. The six bits are the weight plus 32. */
#include "formats/blocks.h"

/* Each half of the block has 64 bytes of nibbles, used first low and then high, and 32 bytes of top
 * bits, used two bits at a time. */
static void decode_block(const uint8_t *block, float *restrict out) {
    for (int group = 0; group < 16; group++, out += 16) {
        int half = group / 8, first = group % 8 * 16;
        const uint8_t *low = &block[64 * half + first % 64],
                      *top = &block[128 + 32 * half + first % 32];
        float scale = moe_block_f16(block + 208) * (float)(int8_t)block[192 + group];
        for (int i = 0; i < 16; i++)
            out[i] = scale * (float)(((low[i] >> first / 64 * 4 & 15) |
                                      (top[i] >> first / 32 * 2 & 3) << 4) -
                                     32);
    }
}

static void decode(const moe_matrix *matrix, moe_range columns, moe_range inputs, float *out,
                   int64_t out_stride) {
    moe_decode_blocks(decode_block, matrix, columns, inputs, out, out_stride);
}

const moe_format_info moe_q6_k_format = {
    .name = "Q6_K",
    .data_dtypes = MOE_ONLY(MOE_U8),
    .block_inputs = 256,
    .block_length = 210,
    .layouts = {[MOE_U8] = MOE_LAYOUT_Q6_K},
    .decode = decode,
};
