/* Q2_0: an f16 scale, and 64 codes of two bits. */
#define PACKING MOE_PACKING(LINEAR2)
#define BLOCK_INPUTS 64
#define BLOCK_BYTES 18
#include "kernels/simd/gguf/kernels.h"

MOE_INLINE void load_head(column_blocks from, block_head *head) {
    head->scale = first_f16(from);
    load_words(from, 2, head->words);
}

/* A byte is a quad, so the sixteen codes of a word are transposed. */
MOE_INLINE void decode_block(column_blocks from, const block_head *head, int rows, sink *to) {
    (void)from;
    UNROLL
    for (size_t unit = 0; unit < 2; unit++) {
        vu quads[8];
        UNROLL
        for (size_t half = 0; half < 2; half++) {
            vu codes = head->words[2 * unit + half];
            MOE_SWAP_BITS(codes, 0x00cc00ccU, 6);
            MOE_SWAP_BITS(codes, 0x0000f0f0U, 12);
            UNROLL
            for (size_t i = 0; i < 4; i++)
                quads[4 * half + i] = take_bits(&codes, 2);
        }
        emit_group(rows, to, unit, 0, quads, (group_terms){.scale = head->scale});
    }
}

void INSTALL(moe_kernels *kernels) {
    install_blocks(kernels, MOE_LAYOUT_Q2_0);
}
