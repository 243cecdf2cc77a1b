/* IQ4_XS: an f16 factor, a 6-bit scale for each of eight groups, and 256 indices into a table. */
#define PACKING MOE_PACKING(NONLINEAR4_K)
#define BLOCK_INPUTS 256
#define BLOCK_BYTES 136
#include "kernels/simd/gguf/kernels.h"

MOE_INLINE void load_head(column_blocks from, block_head *head) {
    load_words(from, 0, head->words);
    head->scale = low_f16(head->words[0]);
}

MOE_INLINE void decode_block(column_blocks from, const block_head *head, int rows, sink *to) {
    vu tops = head->words[0] >> 16, nibbles = head->words[1];
    for (size_t unit = 0; unit < 8; unit++) {
        vu words[4], quads[8];
        load_words(from, 8 + 16 * (int64_t)unit, words);
        look_up_nibbles(PACKING->table, words, quads);
        vi multiplier = (take_field(&nibbles, 4) | take_field(&tops, 2) << 4) - 32;
        emit_group(rows, to, unit, 0, quads,
                   (group_terms){.scale = head->scale * vf_from_int(multiplier)});
    }
}

void INSTALL(moe_kernels *kernels) {
    install_blocks(kernels, MOE_LAYOUT_IQ4_XS);
}
