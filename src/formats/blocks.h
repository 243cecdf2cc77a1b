/* What the GGUF formats share: each row of `data` is a run of self-contained blocks. */
#ifndef MOE_FORMATS_BLOCKS_H
#define MOE_FORMATS_BLOCKS_H

#include "formats/format.h"

#define MOE_MAX_BLOCK_BYTES 256

/* A format's `decode`, from a function that decodes one block. */
MOE_INLINE void moe_decode_blocks(void (*decode_block)(const uint8_t *block, float *out),
                                  const moe_matrix *matrix, moe_range columns, moe_range inputs,
                                  float *out, int64_t out_stride) {
    const moe_plane *data = &matrix->parts[MOE_PART_DATA];
    int64_t length = matrix->format->block_length, step = matrix->format->block_inputs;
    int64_t skipped = inputs.begin / step * length;
    uint8_t packed[MOE_MAX_BLOCK_BYTES] = {0};
    for (int64_t n = columns.begin; n < columns.end; n++, out += out_stride)
        for (int64_t i = 0, at = skipped; i < inputs.end - inputs.begin; i += step, at += length) {
            for (int64_t byte = 0; data->stride != 1 && byte < length; byte++)
                packed[byte] = *moe_plane_byte(data, n, at + byte);
            decode_block(data->stride == 1 ? moe_plane_byte(data, n, at) : packed, out + i);
        }
}

/* Blocks are little-endian, and not aligned. */
static inline float moe_block_f16(const uint8_t *bytes) {
    return moe_widen(MOE_MINIFLOAT_F16, bytes[0] | (uint32_t)bytes[1] << 8);
}

/* Blocks of an f16 scale and 32 integers from `least`, which is negative, to `most`. */
typedef struct moe_scaled_block {
    int least, most;
    int tries; /* scales to try on each side of the one that takes the largest value to `least` */
    void (*pack)(const int32_t integers[32], uint8_t *bytes); /* all that follows the scale */
} moe_scaled_block;

void moe_quantize_blocks(const moe_quantize_column *job, const moe_scaled_block *kind);

#endif
