/* IQ1_S: an f16 factor, 32 low bytes of indices, and two bytes of extras for each unit. */
#define PACKING MOE_PACKING(IQ1_S)
#define BLOCK_INPUTS 256
#define BLOCK_BYTES 50
#include "kernels/simd/gguf/grids/kernels.h"

MOE_INLINE void load_head(column_blocks from, block_head *head) {
    head->scale = first_f16(from);
    load_words(from, BLOCK_BYTES - 16, head->words);
}

MOE_INLINE void decode_block(column_blocks from, const block_head *head, int rows, sink *to) {
    vu lows[8], extras[8], indices[8][2];
    load_many_words(from, 2, 32, lows);
    UNROLL
    for (int unit = 0; unit < 8; unit++)
        extras[unit] = head->words[unit / 2] >> unit % 2 * 16;
    for (size_t unit = 0; unit < 8; unit++)
        widen_indices(PACKING, lows[unit], extras[unit], indices[unit]);
    for (size_t unit = 0; unit < 8; unit++)
        emit_grid_unit(rows, to, unit, indices[unit], extras[unit], head->scale,
                       extras[unit] >> 12);
}

void INSTALL(moe_kernels *kernels) {
    install_blocks(kernels, MOE_LAYOUT_IQ1_S);
}
