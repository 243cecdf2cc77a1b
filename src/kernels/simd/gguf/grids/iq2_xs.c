/* IQ2_XS: an f16 factor, 32 indices of nine bits with seven signs each, and sixteen multipliers. */
#define PACKING MOE_PACKING(IQ2_XS)
#define BLOCK_INPUTS 256
#define BLOCK_BYTES 74
#include "kernels/simd/gguf/grids/kernels.h"

MOE_INLINE void load_head(column_blocks from, block_head *head) {
    head->scale = first_f16(from);
    load_words(from, BLOCK_BYTES - 16, head->words);
}

MOE_INLINE void decode_block(column_blocks from, const block_head *head, int rows, sink *to) {
    vu words[16], signs[8], multipliers[2] = {head->words[2], head->words[3]};
    load_many_words(from, 2, 64, words);
    for (size_t unit = 0; unit < 8; unit++) {
        vu *pair = &words[2 * unit];
        vu even = vu_join(pair[0], pair[1] << 16), odd = vu_join(pair[0] >> 16, pair[1]);
        signs[unit] = even_signs((vu)((vu16)even >> 9) | (odd >> 1 & 0x7f007f00));
        pair[0] =
            has_planes(PACKING) ? (vu)vu16_join((vu16)even, (vu16)odd << 8) : even & 0x01ff01ff;
        pair[1] =
            has_planes(PACKING) ? (vu)vu16_join((vu16)even >> 8, (vu16)odd) : odd & 0x01ff01ff;
    }
    for (size_t unit = 0; unit < 8; unit++)
        emit_grid_unit(rows, to, unit, &words[2 * unit], signs[unit], head->scale,
                       (vu)take_field(&multipliers[unit / 4], 8));
}

void INSTALL(moe_kernels *kernels) {
    install_blocks(kernels, MOE_LAYOUT_IQ2_XS);
}
