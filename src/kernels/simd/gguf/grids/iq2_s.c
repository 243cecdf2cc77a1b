/* IQ2_S: an f16 factor, 32 low bytes of indices, 256 signs, two more bits of each index, and
 * sixteen multipliers. */
#define PACKING MOE_PACKING(IQ2_S)
#define BLOCK_INPUTS 256
#define BLOCK_BYTES 82
#include "kernels/simd/gguf/grids/kernels.h"

MOE_INLINE void load_head(column_blocks from, block_head *head) {
    head->scale = first_f16(from);
    load_words(from, BLOCK_BYTES - 16, head->words);
}

MOE_INLINE void decode_block(column_blocks from, const block_head *head, int rows, sink *to) {
    vu words[16], indices[8][2], rest[4];
    memcpy(rest, head->words, sizeof rest);
    load_many_words(from, 2, 64, words);
    for (size_t unit = 0; unit < 8; unit++)
        widen_indices(PACKING, words[unit], (vu)take_field(&rest[unit / 4], 8), indices[unit]);
    for (size_t unit = 0; unit < 8; unit++)
        emit_grid_unit(rows, to, unit, indices[unit], bits_by_quad(words[8 + unit]), head->scale,
                       (vu)take_field(&rest[2 + unit / 4], 8));
}

void INSTALL(moe_kernels *kernels) {
    install_blocks(kernels, MOE_LAYOUT_IQ2_S);
}
