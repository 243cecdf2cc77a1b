/* GGUF's MXFP4: an exponent with bias 127, then 16 bytes. Byte i holds inputs i and i + 16, each a
 * float of one sign bit, two exponent bits and one mantissa bit. */
#include "formats/blocks.h"

/* Doubled values and half the scale, so that exponent 255 has a finite scale too. */
static void decode_block(const uint8_t *block, float *restrict out) {
    static const float doubled[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
    float half_scale = ldexpf(1, block[0] - 128);
    for (int i = 0; i < 16; i++) {
        out[i] = half_scale * doubled[block[1 + i] & 15];
        out[i + 16] = half_scale * doubled[block[1 + i] >> 4];
    }
}

static void decode(const moe_matrix *matrix, moe_range columns, moe_range inputs, float *out,
                   int64_t out_stride) {
    moe_decode_blocks(decode_block, matrix, columns, inputs, out, out_stride);
}

const moe_format_info moe_mxfp4_format = {
    .name = "MXFP4",
    .data_dtypes = MOE_ONLY(MOE_U8),
    .block_inputs = 32,
    .block_length = 17,
    .layouts = {[MOE_U8] = MOE_LAYOUT_MXFP4},
    .decode = decode,
};
