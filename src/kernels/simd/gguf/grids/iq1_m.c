/* IQ1_M: 32 low bytes of indices, a nibble more for each, and sixteen multipliers with the f16
 * factor spread among them. */
#define PACKING MOE_PACKING(IQ1_M)
#define BLOCK_INPUTS 256
#define BLOCK_BYTES 56
#define HEAD_WORDS 2
#include "kernels/simd/gguf/grids/kernels.h"

MOE_INLINE void load_head(column_blocks from, block_head *head) {
    vu last[4];
    load_words(from, BLOCK_BYTES - 16, last);
    head->words[0] = last[2];
    head->words[1] = last[3];
    vu nibbles = (last[2] >> 12 & 0x000f000f) | (last[3] >> 4 & 0x0f000f00);
    head->scale = low_f16(nibbles | nibbles >> 12);
}

MOE_INLINE void decode_block(column_blocks from, const block_head *head, int rows, sink *to) {
    vu words[12], extras[8], multipliers[8], indices[8][2];
    load_many_words(from, 0, 48, words);
    UNROLL
    for (int unit = 0; unit < 8; unit++) {
        extras[unit] = words[8 + unit / 2] >> unit % 2 * 16;
        multipliers[unit] = head->words[unit / 4] >> (unit % 4 / 2 * 16 + unit % 2 * 6);
    }
    for (size_t unit = 0; unit < 8; unit++)
        widen_indices(PACKING, words[unit], extras[unit], indices[unit]);
    for (size_t unit = 0; unit < 8; unit++)
        emit_grid_unit(rows, to, unit, indices[unit], extras[unit], head->scale, multipliers[unit]);
}

void INSTALL(moe_kernels *kernels) {
    install_blocks(kernels, MOE_LAYOUT_IQ1_M);
}
