/* GGUF's Q4_K: f16 factors for the scales and for the minima, 12 bytes with a 6-bit scale and
 * minimum for each of eight groups of 32, then 128 bytes of nibbles. */
#include "formats/blocks.h"

/* `six` is the four bytes of the first groups' scales, or of their minima. A later group has its
 * low bits in a nibble of its own, and its top two bits above those of the group four before it. */
static int six_bits(const uint8_t six[4], int nibble, int group) {
    return group < 4 ? six[group] & 63 : six[group - 4] >> 6 << 4 | nibble;
}

static void decode_block(const uint8_t *block, float *restrict out) {
    for (int group = 0; group < 8; group++, out += 32) {
        uint8_t nibbles = block[12 + group % 4];
        float scale = moe_block_f16(block) * (float)six_bits(block + 4, nibbles & 15, group);
        float minimum = moe_block_f16(block + 2) * (float)six_bits(block + 8, nibbles >> 4, group);
        /* 32 bytes hold one group in their low nibbles, and the next in their high. */
        const uint8_t *bytes = &block[16 + group / 2 * 32];
        for (int i = 0; i < 32; i++)
            out[i] = scale * (float)(bytes[i] >> group % 2 * 4 & 15) - minimum;
    }
}

static void decode(const moe_matrix *matrix, moe_range columns, moe_range inputs, float *out,
                   int64_t out_stride) {
    moe_decode_blocks(decode_block, matrix, columns, inputs, out, out_stride);
}

const moe_format_info moe_q4_k_format = {
    .name = "Q4_K",
    .data_dtypes = MOE_ONLY(MOE_U8),
    .block_inputs = 256,
    .block_length = 144,
    .layouts = {[MOE_U8] = MOE_LAYOUT_Q4_K},
    .decode = decode,
};
