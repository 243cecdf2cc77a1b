/* IQ3_XXS: an f16 factor, 64 indices, and for each unit a word of signs and a multiplier. */
#define PACKING MOE_PACKING(IQ3_XXS)
#define BLOCK_INPUTS 256
#define BLOCK_BYTES 98
#include "kernels/simd/gguf/grids/kernels.h"

MOE_INLINE void load_head(column_blocks from, block_head *head) {
    head->scale = first_f16(from);
    load_words(from, 2, head->words);
}

MOE_INLINE void decode_block(column_blocks from, const block_head *head, int rows, sink *to) {
    vu words[24];
    memcpy(words, head->words, sizeof head->words);
    load_many_words(from, 18, 80, words + 4);
    for (size_t unit = 0; unit < 8; unit++) {
        vu rest = words[16 + unit];
        emit_grid_unit(rows, to, unit, &words[2 * unit], xxs_signs(rest), head->scale, rest >> 28);
    }
}

void INSTALL(moe_kernels *kernels) {
    install_blocks(kernels, MOE_LAYOUT_IQ3_XXS);
}
