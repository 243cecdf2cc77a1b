/* TQ2_0: 256 codes of two bits, and an f16 scale. */
#define PACKING MOE_PACKING(TERNARY)
#define BLOCK_INPUTS 256
#define BLOCK_BYTES 66
#include "kernels/simd/gguf/kernels.h"

MOE_INLINE void load_head(column_blocks from, block_head *head) {
    vu last[4];
    load_words(from, BLOCK_BYTES - 16, last);
    head->scale = low_f16(last[3] >> 16);
    load_words(from, 0, head->words);
}

/* 32 bytes hold four units, two bits at a time. */
MOE_INLINE void decode_block(column_blocks from, const block_head *head, int rows, sink *to) {
    UNROLL
    for (size_t half = 0; half < 2; half++) {
        vu words[8] = {head->words[0], head->words[1], head->words[2], head->words[3]};
        if (half > 0)
            load_words(from, 32, words);
        load_words(from, 16 + 32 * (int64_t)half, words + 4);
        for (size_t unit = 4 * half; unit < 4 * half + 4; unit++) {
            vu quads[8];
            UNROLL
            for (int i = 0; i < 8; i++)
                quads[i] = take_bits(&words[i], 2);
            emit_group(rows, to, unit, 0, quads, (group_terms){.scale = head->scale});
        }
    }
}

void INSTALL(moe_kernels *kernels) {
    install_blocks(kernels, MOE_LAYOUT_TQ2_0);
}
