/* IQ3_S: an f16 factor, 64 low bytes of indices and their ninth bits, 256 signs, and eight
 * multipliers. */
#define PACKING MOE_PACKING(IQ3_S)
#define BLOCK_INPUTS 256
#define BLOCK_BYTES 110
#include "kernels/simd/gguf/grids/kernels.h"

MOE_INLINE void load_head(column_blocks from, block_head *head) {
    head->scale = first_f16(from);
    load_words(from, BLOCK_BYTES - 16, head->words);
}

MOE_INLINE void decode_block(column_blocks from, const block_head *head, int rows, sink *to) {
    /* Sixteen words of low bytes, two of ninth bits, and eight of signs, the last of them in the
     * head. */
    vu words[26], indices[16][2], multipliers = head->words[3];
    load_many_words(from, 2, 96, words);
    words[24] = head->words[1];
    words[25] = head->words[2];
    for (size_t i = 0; i < 16; i++)
        widen_indices(PACKING, words[i], (vu)take_field(&words[16 + i / 8], 4), indices[i]);
    for (size_t unit = 0; unit < 8; unit++)
        emit_grid_unit(rows, to, unit, (const vu *)indices + 4 * unit,
                       bits_by_quad(words[18 + unit]), head->scale,
                       (vu)take_field(&multipliers, 4));
}

void INSTALL(moe_kernels *kernels) {
    install_blocks(kernels, MOE_LAYOUT_IQ3_S);
}
