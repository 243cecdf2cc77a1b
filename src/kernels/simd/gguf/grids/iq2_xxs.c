/* IQ2_XXS: an f16 factor, and for each unit a word of indices and one of signs and a multiplier. */
#define PACKING MOE_PACKING(IQ2_XXS)
#define BLOCK_INPUTS 256
#define BLOCK_BYTES 66
#include "kernels/simd/gguf/grids/kernels.h"

MOE_INLINE void load_head(column_blocks from, block_head *head) {
    head->scale = first_f16(from);
    load_words(from, 2, head->words);
}

MOE_INLINE void decode_block(column_blocks from, const block_head *head, int rows, sink *to) {
    vu words[16];
    memcpy(words, head->words, sizeof head->words);
    load_many_words(from, 18, 48, words + 4);
    for (size_t unit = 0; unit < 8; unit++) {
        vu rest = words[2 * unit + 1];
        emit_grid_unit(rows, to, unit, &words[2 * unit], xxs_signs(rest), head->scale, rest >> 28);
    }
}

void INSTALL(moe_kernels *kernels) {
    install_blocks(kernels, MOE_LAYOUT_IQ2_XXS);
}
