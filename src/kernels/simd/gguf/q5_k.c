/* Q5_K: the head of a Q4_K block, 256 fifth bits, and 256 nibbles. */
#define PACKING MOE_PACKING(LINEAR5_K)
#define BLOCK_INPUTS 256
#define BLOCK_BYTES 176
#include "kernels/simd/gguf/kernels.h"

MOE_INLINE void load_head(column_blocks from, block_head *head) {
    load_words(from, 0, head->words);
    head->scale = low_f16(head->words[0]);
}

MOE_INLINE void decode_block(column_blocks from, const block_head *head, int rows, sink *to) {
    vf scale = head->scale, offset = -low_f16(head->words[0] >> 16);
    vu scales[2], minima[2], tops[8];
    k_multipliers(head->words, scales, minima);
    load_words(from, 16, tops);
    load_words(from, 32, tops + 4);

    /* 32 bytes hold one group in their low nibbles, and the next in their high. */
    for (size_t pair = 0; pair < 4; pair++) {
        vu quads[2][8];
        UNROLL
        for (int i = 0; i < 8; i++) {
            if (i % 4 == 0)
                load_words(from, 48 + 32 * (int64_t)pair + 4 * (int64_t)i, &quads[0][i]);
            quads[1][i] = (quads[0][i] >> 4 & LOW_NIBBLES) | move_bit(tops[i], 1, 4);
            quads[0][i] = (quads[0][i] & LOW_NIBBLES) | move_bit(tops[i], 0, 4);
            tops[i] >>= 2;
        }
        UNROLL
        for (size_t high = 0; high < 2; high++)
            emit_group(
                rows, to, 2 * pair + high, 0, quads[high],
                (group_terms){.scale = scale * vf_from_int(take_field(&scales[pair / 2], 8)),
                              .offset = offset * vf_from_int(take_field(&minima[pair / 2], 8))});
    }
}

void INSTALL(moe_kernels *kernels) {
    install_blocks(kernels, MOE_LAYOUT_Q5_K);
}
