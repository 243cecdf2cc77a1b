/* Q1_0: an f16 scale, and 128 signs. */
#define PACKING MOE_PACKING(SIGN)
#define BLOCK_INPUTS 128
#define BLOCK_BYTES 18
#include "kernels/simd/gguf/kernels.h"

MOE_INLINE void load_head(column_blocks from, block_head *head) {
    head->scale = first_f16(from);
    load_words(from, 2, head->words);
}

MOE_INLINE void decode_block(column_blocks from, const block_head *head, int rows, sink *to) {
    (void)from;
    UNROLL
    for (size_t unit = 0; unit < 4; unit++) {
        vu bits = bits_by_quad(head->words[unit]), quads[8];
        UNROLL
        for (int i = 0; i < 8; i++)
            quads[i] = quad_bits(bits, i, 1);
        emit_group(rows, to, unit, 0, quads, (group_terms){.scale = head->scale});
    }
}

void INSTALL(moe_kernels *kernels) {
    install_blocks(kernels, MOE_LAYOUT_Q1_0);
}
