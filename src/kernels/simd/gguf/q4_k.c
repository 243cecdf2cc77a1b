/* Q4_K: two f16 factors, a 6-bit scale and minimum for each of eight groups, and 256 nibbles. */
#define PACKING MOE_PACKING(LINEAR4_K)
#define BLOCK_INPUTS 256
#define BLOCK_BYTES 144
#define BLOCK_FUSED_ROWS 4
#define BYTEWISE 1
#include "kernels/simd/gguf/kernels.h"

MOE_INLINE void load_head(column_blocks from, block_head *head) {
    load_words(from, 0, head->words);
    head->scale = low_f16(head->words[0]);
}

MOE_INLINE void decode_block(column_blocks from, const block_head *head, int rows, sink *to) {
    const vf scale = head->scale, offset = -low_f16(head->words[0] >> 16);
    vu scales[2], minima[2], words[8], quads[8];
    k_multipliers(head->words, scales, minima);

    /* 32 bytes hold one group in their low nibbles, and the next in their high. */
    UNROLL
    for (int unit = 0; unit < 8; unit++) {
        UNROLL
        for (int i = 0; i < 8; i++) {
            if (unit % 2 == 0 && i % 4 == 0)
                load_codes(from, 16 + 16 * unit + 4 * i, words + i);
            quads[i] = words[i] >> unit % 2 * 4 & LOW_NIBBLES;
        }
        emit_group(rows, to, (size_t)unit, 0, quads,
                   (group_terms){.scale = scale * vf_from_int(field_at(scales, 8, unit)),
                                 .offset = offset * vf_from_int(field_at(minima, 8, unit))});
    }
}

void INSTALL(moe_kernels *kernels) {
    install_blocks(kernels, MOE_LAYOUT_Q4_K);
}
