/* Q4_1: an f16 scale and offset, and 32 nibbles. */
#define PACKING MOE_PACKING(LINEAR4_MINIMUM)
#define BLOCK_INPUTS 32
#define BLOCK_BYTES 20
#define HEAD_WORDS 5
#define BYTEWISE 1
#include "kernels/simd/gguf/kernels.h"

MOE_INLINE void load_head(column_blocks from, block_head *head) {
    vu first[4];
    load_words(from, 0, first);
    head->scale = low_f16(first[0]);
    head->words[4] = (vu)low_f16(first[0] >> 16);
    load_codes(from, 4, head->words);
}

MOE_INLINE void decode_block(column_blocks from, const block_head *head, int rows, sink *to) {
    (void)from;
    vu quads[8];
    split_nibbles(head->words, quads);
    emit_group(rows, to, 0, 0, quads,
               (group_terms){.scale = head->scale, .offset = (vf)head->words[4]});
}

void INSTALL(moe_kernels *kernels) {
    install_blocks(kernels, MOE_LAYOUT_Q4_1);
}
