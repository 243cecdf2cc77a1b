/* Q5_K: the head of a Q4_K block, 256 fifth bits, and 256 nibbles. */
#define PACKING MOE_PACKING(LINEAR5_K)
#define BLOCK_INPUTS 256
#define BLOCK_BYTES 176
#define BYTEWISE 1
#include "kernels/simd/gguf/kernels.h"

MOE_INLINE void load_head(column_blocks from, block_head *head) {
    load_words(from, 0, head->words);
    head->scale = low_f16(head->words[0]);
}

MOE_INLINE void decode_block(column_blocks from, const block_head *head, int rows, sink *to) {
    const vf scale = head->scale, offset = -low_f16(head->words[0] >> 16);
    vu scales[2], minima[2], words[8], quads[8], tops[8];
    k_multipliers(head->words, scales, minima);
    load_codes(from, 16, tops);
    load_codes(from, 32, tops + 4);

    /* 32 bytes hold one group in their low nibbles, and the next in their high. */
    UNROLL
    for (int unit = 0; unit < 8; unit++) {
        UNROLL
        for (int i = 0; i < 8; i++) {
            if (unit % 2 == 0 && i % 4 == 0)
                load_codes(from, 48 + 16 * unit + 4 * i, words + i);
            quads[i] = (words[i] >> unit % 2 * 4 & LOW_NIBBLES) | bits_from(tops[i], unit, 1, 4);
        }
        emit_group(rows, to, (size_t)unit, 0, quads,
                   (group_terms){.scale = scale * vf_from_int(field_at(scales, 8, unit)),
                                 .offset = offset * vf_from_int(field_at(minima, 8, unit))});
    }
}

void INSTALL(moe_kernels *kernels) {
    install_blocks(kernels, MOE_LAYOUT_Q5_K);
}
