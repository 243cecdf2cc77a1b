/* Q5_1: an f16 scale and offset, 32 fifth bits, and 32 nibbles. */
#define PACKING MOE_PACKING(LINEAR5_MINIMUM)
#define BLOCK_INPUTS 32
#define BLOCK_BYTES 24
#define HEAD_WORDS 6
#include "kernels/simd/gguf/kernels.h"

MOE_INLINE void load_head(column_blocks from, block_head *head) {
    vu first[4];
    load_words(from, 0, first);
    head->scale = low_f16(first[0]);
    head->words[4] = bits_by_quad(first[1]);
    head->words[5] = (vu)low_f16(first[0] >> 16);
    load_words(from, 8, head->words);
}

MOE_INLINE void decode_block(column_blocks from, const block_head *head, int rows, sink *to) {
    (void)from;
    vu quads[8];
    split_nibbles(head->words, quads);
    UNROLL
    for (int i = 0; i < 8; i++)
        quads[i] |= quad_bits(head->words[4], i, 4);
    emit_group(rows, to, 0, 0, quads,
               (group_terms){.scale = head->scale, .offset = (vf)head->words[5]});
}

void INSTALL(moe_kernels *kernels) {
    install_blocks(kernels, MOE_LAYOUT_Q5_1);
}
